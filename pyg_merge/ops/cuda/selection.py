"""Edge selection: one pass finds each node's best score, and one marks the edges that have it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import ends, launch_over, span

_EDGES = 512


def select_edges(
    score: Tensor, pairs: Tensor, size: Tensor, threshold: float, by_smaller: bool
) -> Tensor:
    count, best = score.size(0), size.new_zeros(size.shape, dtype=torch.int32)
    chosen = score.new_empty(count, dtype=torch.bool)
    shared = score, pairs, best, float(threshold)
    launch_over(count, _EDGES, _raise_best, *shared)
    launch_over(count, _EDGES, _keep_best, *shared, size if by_smaller else None, chosen)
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
    live, bits, u, v = _candidates(score, pairs, threshold, count, EDGES)
    tl.atomic_max(best + u, bits, live, sem="relaxed")
    tl.atomic_max(best + v, bits, live, sem="relaxed")


@triton.jit(do_not_specialize=["threshold", "count"])
def _keep_best(
    score: tl.tensor,
    pairs: tl.tensor,
    best: tl.tensor,
    threshold: tl.tensor,
    size: tl.tensor,
    chosen: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    live, bits, u, v = _candidates(score, pairs, threshold, count, EDGES)
    for_u, for_v = bits == tl.load(best + u), bits == tl.load(best + v)
    if size is not None:
        excess = tl.load(size + u) - tl.load(size + v)
        for_u, for_v = for_u & (excess <= 0), for_v & (excess >= 0)
    edge, real = span(count, EDGES)
    tl.store(chosen + edge, live & (for_u | for_v), real)


@triton.jit
def _candidates(
    score: tl.tensor, pairs: tl.tensor, threshold: tl.tensor, count: tl.tensor, EDGES: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """For some edges: which pass the threshold, their scores as ordered integers, their ends."""
    edge, real = span(count, EDGES)
    value = tl.load(score + edge, real, other=0)
    u, v = ends(pairs, count, edge, real)
    return real & (value > threshold), value.to(tl.int32, bitcast=True) & 0x7FFFFFFF, u, v
