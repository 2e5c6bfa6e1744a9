"""Edge selection: passes that find each node's best score, break its ties, and mark the winners.

A node's highest value is kept as an even integer, plus 1 once a second edge has reached it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import selection
from .runtime import any_of, ends, launch_over, span

_EDGES, _DEPTH = 256, 8
_ALIKE = tl.constexpr(selection.ALIKE)


def select_edges(
    score: Tensor,
    pairs: Tensor,
    x: Tensor,
    size: Tensor | None,
    threshold: float,
    abstain: bool,
) -> Tensor:
    count, (best, top) = score.size(0), pairs.new_zeros(2, x.size(0))
    key, chosen = pairs.new_empty(count), score.new_empty(count, dtype=torch.bool)
    shared = score, pairs, best, float(threshold)
    launch_over(count, _EDGES, _raise_best, *shared)
    launch_over(count, _EDGES, _raise_keys, *shared, top, key, x, x.size(1), _DEPTH)
    launch_over(count, _EDGES, _keep_best, *shared, top, key, size, chosen, abstain)
    return chosen


@triton.jit(do_not_specialize=["threshold", "count"])
def _raise_best(
    score: tl.tensor,
    pairs: tl.tensor,
    best: tl.tensor,
    threshold: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    live, level, u, v = _candidates(score, pairs, threshold, count, EDGES)
    _offer(best + u, level, live)
    _offer(best + v, level, live)


@triton.jit(do_not_specialize=["threshold", "count"])
def _raise_keys(
    score: tl.tensor,
    pairs: tl.tensor,
    best: tl.tensor,
    threshold: tl.tensor,
    top: tl.tensor,
    keys: tl.tensor,
    x: tl.tensor,
    channels: tl.tensor,
    DEPTH: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    live, level, u, v = _candidates(score, pairs, threshold, count, EDGES)
    at_u, at_v = live & (tl.load(best + u) == level + 1), live & (tl.load(best + v) == level + 1)
    if any_of(at_u | at_v):
        square, bits = tl.zeros([EDGES], tl.float64), tl.zeros([EDGES], tl.int64)
        for start in range(0, channels, DEPTH):
            k = start + tl.arange(0, DEPTH)[None, :]
            inside = (at_u | at_v)[:, None] & (k < channels)
            a = tl.load(x + u[:, None] * channels + k, inside, other=0)
            b = tl.load(x + v[:, None] * channels + k, inside, other=0)
            difference = (a - b).to(tl.float64)
            square += tl.sum(difference * difference, 1)
            word = tl.where(a + b == 0, 0, (a + b).to(tl.int32, bitcast=True))
            bits += tl.sum(word.to(tl.int64) * (2 * k + 1), 1)
        bits = tl.where(square > 0, bits, 0)
        bits = (bits ^ (bits >> 23)) * 0x3C79AC492BA7B653
        bits = (bits ^ (bits >> 23)) * 0x1C69B3F74AC4AE35
        nearness = _ALIKE - tl.sqrt(square).to(tl.float32).to(tl.int32, bitcast=True)
        key = (nearness.to(tl.int64) << 32) | ((bits >> 32) & 0x7FFFFFFE)
        tl.store(keys + span(count, EDGES)[0], key, at_u | at_v)
        _offer(top + u, key, at_u)
        _offer(top + v, key, at_v)


@triton.jit(do_not_specialize=["threshold", "count"])
def _keep_best(
    score: tl.tensor,
    pairs: tl.tensor,
    best: tl.tensor,
    threshold: tl.tensor,
    top: tl.tensor,
    keys: tl.tensor,
    size: tl.tensor,
    chosen: tl.tensor,
    ABSTAIN: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    live, level, u, v = _candidates(score, pairs, threshold, count, EDGES)
    edge, real = span(count, EDGES)
    for_u = _votes(best + u, top + u, keys + edge, level, live, ABSTAIN)
    for_v = _votes(best + v, top + v, keys + edge, level, live, ABSTAIN)
    if size is not None:
        excess = tl.load(size + u) - tl.load(size + v)
        for_u, for_v = for_u & (excess <= 0), for_v & (excess >= 0)
    tl.store(chosen + edge, live & (for_u | for_v), real)


@triton.jit
def _votes(
    best: tl.tensor,
    top: tl.tensor,
    keys: tl.tensor,
    level: tl.tensor,
    live: tl.tensor,
    ABSTAIN: tl.constexpr,
) -> tl.tensor:
    highest = tl.load(best)
    tied = live & (highest == level + 1)
    key, top_key = tl.load(keys, tied, other=0), tl.load(top, tied, other=0)
    shared = top_key == key + 1
    if ABSTAIN:
        shared = shared & ((key >> 32) == _ALIKE)
    return (highest == level) | (tied & ((top_key == key) | shared))


@triton.jit
def _offer(place: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    before = tl.atomic_max(place, value, mask, sem="relaxed")
    tl.atomic_max(place, value + 1, mask & (before == value), sem="relaxed")


@triton.jit
def _candidates(
    score: tl.tensor, pairs: tl.tensor, threshold: tl.tensor, count: tl.tensor, EDGES: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """For some edges: which pass the threshold, their scores as even integers, their ends."""
    edge, real = span(count, EDGES)
    value = tl.load(score + edge, real, other=0)
    u, v = ends(pairs, count, edge, real)
    bits = (value.to(tl.int32, bitcast=True) & 0x7FFFFFFF).to(tl.int64)
    return real & (value > threshold), 2 * bits + 2, u, v
