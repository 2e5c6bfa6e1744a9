"""The max-min closure and quotient, by sweeps along Prim's order, in four kernel launches."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import launch

_WARPS = 2
_COLUMNS = 32 * _WARPS  # one per thread, so a thread reads back only what it wrote itself


def closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, n, _ = eq.shape
    order, link = (eq.new_empty(batch, n, dtype=torch.int32) for _ in range(2))
    strength = eq.new_empty(batch, n)
    width = max(triton.next_power_of_2(n), 256)
    launch(_prim, (batch,), eq, order, link, strength, n, width, num_warps=min(width // 256, 32))

    def product(value: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
        """E′∘value, and the sources of its entries."""
        value, source = (
            t.expand(eq.shape).clone(memory_format=torch.contiguous_format) for t in (value, source)
        )
        grid = batch, triton.cdiv(n, _COLUMNS)
        launch(_sweep, grid, value, source, order, link, strength, n, _COLUMNS, num_warps=_WARPS)
        return value, source

    places = torch.arange(2 * n * n, dtype=torch.int32, device=eq.device).view(2, n, n)
    diagonal = torch.eye(n, dtype=torch.bool, device=eq.device)
    closed, eq_source = product(torch.where(diagonal, eq, -1), places[0])
    half, half_source = product(adj, places[1])
    quotient, adj_source = product(half.mT, half_source.mT)
    return closed, quotient, eq_source, adj_source


@triton.jit(do_not_specialize=["n"])
def _prim(
    eq: tl.tensor,
    order: tl.tensor,
    link: tl.tensor,
    strength: tl.tensor,
    n: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """Write the node that joins at each turn, and its edge's flat index and value, first -1."""
    graph = tl.program_id(0).to(tl.int64) * n
    nodes = tl.arange(0, WIDTH)
    best = tl.full([WIDTH], -1, tl.float32)
    parent = tl.zeros([WIDTH], tl.int32)
    joined = tl.where(nodes < n, -1, 0)  # the turn, or -1 while the node is free
    for turn in range(n):
        node = tl.argmax(tl.where(joined < 0, best, -2.0), 0)
        joined = tl.where(nodes == node, turn, joined)
        row = tl.load(eq + (graph + node) * n + nodes, joined < 0, other=-1)
        parent = tl.where(row > best, node, parent)
        best = tl.maximum(row, best)
    tl.store(order + graph + joined, nodes, nodes < n)
    tl.store(link + graph + joined, parent * n + nodes, nodes < n)
    tl.store(strength + graph + joined, best, nodes < n)


@triton.jit(do_not_specialize=["n"])
def _sweep(
    value: tl.tensor,
    source: tl.tensor,
    order: tl.tensor,
    link: tl.tensor,
    strength: tl.tensor,
    n: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    """Replace some columns of `value` by E′∘value: pass each row on in order, and then back."""
    graph = tl.program_id(0).to(tl.int64) * n
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    real = column < n
    offer = tl.full([COLUMNS], -1, tl.float32)
    offer_source = tl.zeros([COLUMNS], tl.int32)
    for step in range(2 * n - 1):
        turn = tl.minimum(step, 2 * n - 2 - step)
        crossed = graph + tl.minimum(step, 2 * n - 1 - step)
        limit = tl.load(strength + crossed)
        offer_source = tl.where(limit < offer, tl.load(link + crossed), offer_source)
        offer = tl.minimum(limit, offer)
        place = (graph + tl.load(order + graph + turn)) * n + column
        own = tl.load(value + place, real, other=0)
        offer_source = tl.where(offer > own, offer_source, tl.load(source + place, real, other=0))
        offer = tl.maximum(offer, own)
        tl.store(value + place, offer, real)
        tl.store(source + place, offer_source, real)
