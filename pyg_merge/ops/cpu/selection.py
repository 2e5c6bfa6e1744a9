"""Choosing edges by their scores."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .sorting import sort
from .threads import SHARED, each, in_parallel, spans


def select_edges(
    score: Tensor, pairs: Tensor, size: Tensor, threshold: float, by_smaller: bool
) -> Tensor:
    per_edge, sizes = (array(score), *array(pairs)), array(size)
    chosen, parts = np.empty(score.shape, bool), spans(score.size(0), 2, SHARED)

    def find(start: int, stop: int) -> tuple[Array, int, int]:
        best = np.zeros(len(sizes), np.float32)
        low, high = _raise_best(*(a[start:stop] for a in per_edge), best)
        return best, low, high

    (best, _, _), *others = each(find, parts)
    for other, low, high in others:
        np.maximum(best[low:high], other[low:high], out=best[low:high])
    rule = best, sizes, np.float32(threshold), by_smaller
    each(lambda i, j: _keep_best(*(a[i:j] for a in per_edge), *rule, chosen[i:j]), parts)
    return torch.from_numpy(chosen)


def ranking(score: Tensor) -> Tensor:
    # Non-negative floats order as their bits do.
    keys, bits = np.empty(score.shape, np.int64), array(score).view(np.int32)
    in_parallel(lambda i, j: _make_keys(bits[i:j], i, keys[i:j]), len(keys), 1)
    sort(keys)
    keys &= 0xFFFFFFFF
    return torch.from_numpy(keys)


@kernel
def _raise_best(score: Array, u: Array, v: Array, best: Array) -> tuple[int, int]:
    """Raise each node's entry to its edges' scores, and return the span of those nodes."""
    low, high = len(best), 0
    for e in range(len(score)):
        i, j = np.uint64(u[e]), np.uint64(v[e])
        best[i] = max(best[i], score[e])
        best[j] = max(best[j], score[e])
        low, high = min(low, min(u[e], v[e])), max(high, max(u[e], v[e]))
    return low, high + 1


@kernel
def _keep_best(
    score: Array,
    u: Array,
    v: Array,
    best: Array,
    size: Array,
    threshold: np.float32,
    by_smaller: bool,
    chosen: Array,
) -> None:
    for e in range(len(score)):
        i, j = np.uint64(u[e]), np.uint64(v[e])
        excess = size[i] - size[j] if by_smaller else 0
        for_i, for_j = (score[e] == best[i]) & (excess <= 0), (score[e] == best[j]) & (excess >= 0)
        chosen[e] = (score[e] > threshold) & (for_i | for_j)


@kernel
def _make_keys(bits: Array, first: int, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = np.int64(~bits[i] & 0x7FFFFFFF) << 32 | first + i
