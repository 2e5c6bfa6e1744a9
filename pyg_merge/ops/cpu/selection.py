"""Choosing edges by their scores.

A node's highest value is kept as an even integer, plus 1 once a second edge has reached it.
"""

import numpy as np
import torch
from torch import Tensor

from ..reference.selection import ALIKE
from .runtime import Array, array, kernel
from .sorting import sort
from .threads import SHARED, each, in_parallel, spans

_TIED = 2  # the mark of an edge that is left to the tie-break; 1 is chosen


def select_edges(
    score: Tensor,
    pairs: Tensor,
    x: Tensor,
    size: Tensor | None,
    threshold: float,
    abstain: bool,
) -> Tensor:
    scores, (u, v) = array(score), array(pairs)
    per_edge, limit = (scores, scores.view(np.uint32), u, v), np.float32(threshold)
    sizes = np.empty(0, np.int64) if size is None else array(size)
    marks, parts = np.empty(len(u), np.uint8), spans(len(u), 2, SHARED)

    def find(start: int, stop: int) -> tuple[Array, int, int]:
        best = np.zeros(x.size(0), np.uint32)
        low, high = _raise_best(*(a[start:stop] for a in per_edge), limit, best)
        return best, low, high

    (best, _, _), *others = each(find, parts)
    for other, low, high in others:
        _combine(best[low:high], other[low:high])
    rule = limit, best, sizes
    if any(each(lambda i, j: _mark(*(a[i:j] for a in per_edge), *rule, marks[i:j]), parts)):
        edges, rows = np.flatnonzero(marks == _TIED), array(x)
        keys, top = np.empty(len(edges), np.int64), np.zeros(len(best), np.int64)
        cost = 4 + x.size(1)
        in_parallel(lambda i, j: _tie_keys(rows, u, v, edges[i:j], keys[i:j]), len(edges), cost)
        _break_ties(*per_edge[1:], edges, keys, best, top, sizes, abstain, marks)
    return torch.from_numpy(marks.view(bool))


def ranking(score: Tensor) -> Tensor:
    # Non-negative floats order as their bits do.
    keys, bits = np.empty(score.shape, np.int64), array(score).view(np.int32)
    in_parallel(lambda i, j: _make_keys(bits[i:j], i, keys[i:j]), len(keys), 1)
    keys = sort(keys, skipped=32)
    keys &= 0xFFFFFFFF
    return torch.from_numpy(keys)


@kernel
def _level(bits: np.uint32) -> np.int64:
    return (np.int64(bits & 0x3FFFFFFF) + 1) << 1  # a score's top two bits are 0


@kernel
def _raised(old: int, new: int) -> int:
    return max(old, new) | ((old | 1) == (new | 1))


@kernel
def _raise_best(
    score: Array, bits: Array, u: Array, v: Array, threshold: np.float32, best: Array
) -> tuple[int, int]:
    """Raise each node's entry to its edges' scores, and return the span of those nodes."""
    low, high = len(best), 0
    for e in range(len(score)):
        i, j, level = np.uint64(u[e]), np.uint64(v[e]), _level(bits[e]) * (score[e] > threshold)
        best[i] = _raised(np.int64(best[i]), level)
        best[j] = _raised(np.int64(best[j]), level)
        low, high = min(low, min(u[e], v[e])), max(high, max(u[e], v[e]))
    return low, high + 1


@kernel
def _combine(best: Array, other: Array) -> None:
    for i in range(len(best)):
        best[i] = _raised(np.int64(best[i]), np.int64(other[i]))


@kernel
def _mark(
    score: Array,
    bits: Array,
    u: Array,
    v: Array,
    threshold: np.float32,
    best: Array,
    size: Array,
    marks: Array,
) -> bool:
    """Returns whether any edge is tied."""
    any_tied = False
    for e in range(len(score)):
        i, j, level = np.uint64(u[e]), np.uint64(v[e]), _level(bits[e])
        live, excess = score[e] > threshold, size[i] - size[j] if len(size) else 0
        chosen = live & ((best[i] == level) & (excess <= 0) | (best[j] == level) & (excess >= 0))
        tied = live & ((best[i] == level + 1) | (best[j] == level + 1))
        marks[e] = max(np.uint8(chosen), np.uint8(_TIED * tied))
        any_tied |= tied
    return any_tied


@kernel
def _tie_keys(x: Array, u: Array, v: Array, edges: Array, keys: Array) -> None:
    for place in range(len(edges)):
        i, j = np.uint64(u[edges[place]]), np.uint64(v[edges[place]])
        differs = False
        for k in range(x.shape[1]):
            differs |= x[i, k] != x[j, k]
        square, bits = 0.0, np.int64(0)
        for k in range(x.shape[1] * differs):
            square += np.float64(x[i, k] - x[j, k]) ** 2
            bits += np.float32(x[i, k] + x[j, k] + np.float32(0)).view(np.int32) * (2 * k + 1)
        for factor in (0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35):
            bits = (bits ^ bits >> 23) * factor
        nearness = ALIKE - np.float32(np.sqrt(square)).view(np.int32)
        keys[place] = nearness << 32 | bits >> 32 & 0x7FFFFFFE


@kernel
def _break_ties(
    bits: Array,
    u: Array,
    v: Array,
    edges: Array,
    keys: Array,
    best: Array,
    top: Array,
    size: Array,
    abstain: bool,
    marks: Array,
) -> None:
    for e, key in zip(edges, keys):  # noqa: B905
        for node in (u[e], v[e]):
            if best[node] >> 1 == _level(bits[e]) >> 1:
                top[node] = _raised(top[node], key)
    for e, key in zip(edges, keys):  # noqa: B905
        marks[e], shared = 0, not abstain or key >> 32 == ALIKE
        for node, other in ((u[e], v[e]), (v[e], u[e])):
            at_top = best[node] >> 1 == _level(bits[e]) >> 1
            if at_top and (top[node] == key or (shared and top[node] == key + 1)):
                marks[e] |= len(size) == 0 or size[node] <= size[other]


@kernel
def _make_keys(bits: Array, first: int, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = np.int64(~bits[i] & 0x7FFFFFFF) << 32 | first + i
