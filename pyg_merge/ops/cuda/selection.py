"""Edge selection: one pass finds each node's best score, and one marks the edges that have it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import ends, launch, span

_EDGES = 512


def select_edges(
    score: Tensor, pairs: Tensor, num_nodes: int, threshold: float, best_only: bool
) -> Tensor:
    chosen = score > threshold
    if best_only:
        best, count = score.new_zeros(num_nodes), len(score)
        arguments = score, pairs, chosen, best.view(torch.int32), count
        for kernel in (_raise_best, _keep_best):
            launch(kernel, (triton.cdiv(count, _EDGES),), *arguments, _EDGES)
    return chosen.nonzero().squeeze(1)


@triton.jit(do_not_specialize=["count"])
def _raise_best(
    score: tl.tensor,
    pairs: tl.tensor,
    chosen: tl.tensor,
    best: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    _, live, bits, u, v = _candidates(score, pairs, chosen, count, EDGES)
    tl.atomic_max(best + u, bits, live, sem="relaxed")
    tl.atomic_max(best + v, bits, live, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _keep_best(
    score: tl.tensor,
    pairs: tl.tensor,
    chosen: tl.tensor,
    best: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, live, bits, u, v = _candidates(score, pairs, chosen, count, EDGES)
    tl.store(chosen + edge, bits == tl.minimum(tl.load(best + u), tl.load(best + v)), live)


@triton.jit
def _candidates(
    score: tl.tensor, pairs: tl.tensor, chosen: tl.tensor, count: tl.tensor, EDGES: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Some edges, which are still chosen, their scores as ordered integers, and their ends."""
    edge, real = span(count, EDGES)
    live = tl.load(chosen + edge, real, other=0) != 0
    bits = tl.load(score + edge, real, other=0).to(tl.int32, bitcast=True) & 0x7FFFFFFF
    u, v = ends(pairs, count, edge, real)
    return edge, live, bits, u, v
