"""The max-min closure and quotient, by sweeps along Prim's order, in three kernel launches."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import blocks, launch, launch_over, span

_WARPS = 2
_COLUMNS = 32 * _WARPS
_ENTRIES = 512


def closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    eq, (batch, n, _) = eq.contiguous(), eq.shape
    tree = eq.new_empty(batch, 3, n, dtype=torch.int32)
    width = max(1 << (n - 1).bit_length(), 256)
    launch(_prim, (batch,), eq, tree, n, width, warps=min(width // 256, 32))
    closed, half, quotient = ((torch.empty_like(eq), tree.new_empty(eq.shape)) for _ in range(3))
    strips = blocks(n, _COLUMNS)
    launch(_from_left, (batch, strips, 2), tree, eq, adj, *closed, *half, n, _COLUMNS, warps=_WARPS)
    launch(_from_right, (batch, strips), tree, *half, *quotient, n, _COLUMNS, warps=_WARPS)
    return closed[0], quotient[0], closed[1], quotient[1]


def closure_backward(
    grad_eq: Tensor, grad_adj: Tensor | None, eq_source: Tensor, adj_source: Tensor
) -> tuple[Tensor, Tensor]:
    grads, entries = [grad_eq.new_zeros(grad_eq.shape) for _ in range(2)], grad_eq.size(1) ** 2
    for grad, source in ((grad_eq, eq_source), (grad_adj, adj_source)):
        if grad is not None:
            launch_over(grad.numel(), _ENTRIES, _to_sources, grad, source, *grads, entries)
    return grads[0], grads[1]


@triton.jit(do_not_specialize=["n"])
def _prim(eq: tl.tensor, tree: tl.tensor, n: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Write rows of the node that joins at each turn, its edge's flat index, and its value's bits.

    The first value is -1.
    """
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
    tree += 3 * graph + joined
    tl.store(tree, nodes, nodes < n)
    tl.store(tree + n, parent * n + nodes, nodes < n)
    tl.store(tree + 2 * n, best.to(tl.int32, bitcast=True), nodes < n)


@triton.jit(do_not_specialize=["n"])
def _from_left(
    tree: tl.tensor,
    eq: tl.tensor,
    adj: tl.tensor,
    closed: tl.tensor,
    closed_source: tl.tensor,
    half: tl.tensor,
    half_source: tl.tensor,
    n: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    """E′ as E′∘diag(eq), and E′∘adj."""
    if tl.program_id(2) == 0:
        _sweep(tree, eq, None, closed, closed_source, n, True, COLUMNS)
    else:
        _sweep(tree, adj, None, half, half_source, n, False, COLUMNS)


@triton.jit(do_not_specialize=["n"])
def _from_right(
    tree: tl.tensor,
    half: tl.tensor,
    half_source: tl.tensor,
    quotient: tl.tensor,
    source: tl.tensor,
    n: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    """The quotient, which is symmetric, as E′∘halfᵀ."""
    _sweep(tree, half, half_source, quotient, source, n, False, COLUMNS)


@triton.jit
def _sweep(
    tree: tl.tensor,
    matrix: tl.tensor,
    matrix_source: tl.tensor,
    value: tl.tensor,
    source: tl.tensor,
    n: tl.tensor,
    DIAGONAL: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write some columns of E′∘matrix: pass each row on in Prim's order, and then back.

    A matrix that has its own sources is read transposed.
    """
    graph = tl.program_id(0).to(tl.int64) * n
    tree += 3 * graph
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    real = column < n
    offer = tl.full([COLUMNS], -1, tl.float32)
    offer_source = tl.zeros([COLUMNS], tl.int32)
    for turn in range(n):
        node = tl.load(tree + turn)
        place = (graph + node) * n + column
        if DIAGONAL:
            own, own_source = tl.load(matrix + place, column == node, other=-1), node * n + column
        elif matrix_source is None:
            own, own_source = tl.load(matrix + place, real, other=0), (n + node) * n + column
        else:
            mirror = (graph + column) * n + node
            own = tl.load(matrix + mirror, real, other=0)
            own_source = tl.load(matrix_source + mirror, real, other=0)
        offer, offer_source = _cross(tree + turn, n, offer, offer_source, own, own_source)
        tl.store(value + place, offer, real)
        tl.store(source + place, offer_source, real)
    tl.debug_barrier()
    for step in range(1, n):
        place = (graph + tl.load(tree + n - 1 - step)) * n + column
        own = tl.load(value + place, real, other=0)
        own_source = tl.load(source + place, real, other=0)
        offer, offer_source = _cross(tree + n - step, n, offer, offer_source, own, own_source)
        tl.debug_barrier()
        tl.store(value + place, offer, real)
        tl.store(source + place, offer_source, real)


@triton.jit
def _cross(
    turn: tl.tensor,
    n: tl.tensor,
    offer: tl.tensor,
    offer_source: tl.tensor,
    own: tl.tensor,
    own_source: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """max(own, min(offer, the edge of a turn)), and its source."""
    limit = tl.load(turn + 2 * n).to(tl.float32, bitcast=True)
    offer_source = tl.where(limit < offer, tl.load(turn + n), offer_source)
    offer = tl.minimum(limit, offer)
    return tl.maximum(offer, own), tl.where(offer > own, offer_source, own_source)


@triton.jit(do_not_specialize=["entries", "count"])
def _to_sources(
    grads: tl.tensor,
    sources: tl.tensor,
    deq: tl.tensor,
    dadj: tl.tensor,
    entries: tl.tensor,
    count: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    entry, real = span(count, ENTRIES)
    grad, source = tl.load(grads + entry, real, other=0), tl.load(sources + entry, real, other=0)
    place = entry - entry % entries + source
    tl.atomic_add(deq + place, grad, (grad != 0) & (source < entries), sem="relaxed")
    tl.atomic_add(dadj + place - entries, grad, (grad != 0) & (source >= entries), sem="relaxed")
