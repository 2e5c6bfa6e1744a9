"""Symmetric matrices and their pairs. A program takes a tile and its mirror image."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import blocks, ends, launch, launch_over, span

_SIDE, _PAIRS = 32, 512


def symmetrize(matrix: Tensor, mask: Tensor | None) -> Tensor:
    out = matrix.new_empty(matrix.shape)
    launch(_symmetrize, _tiles(matrix), matrix, mask, out, matrix.size(1), _SIDE)
    return out


def symmetrize_backward(grad: Tensor, matrix: Tensor) -> Tensor:
    out = matrix.new_empty(matrix.shape)
    launch(_to_larger, _tiles(matrix), grad, matrix, out, matrix.size(1), _SIDE)
    return out


def raise_equality(eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor, paper: bool) -> Tensor:
    out = eq.clone(memory_format=torch.contiguous_format)
    launch_over(pairs.size(1), _PAIRS, _raise, out, adj, score, pairs, eq.size(1), paper)
    return out


def raise_equality_backward(
    grad: Tensor, eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor, paper: bool
) -> tuple[Tensor, Tensor, Tensor]:
    deq = grad.clone(memory_format=torch.contiguous_format)
    grads = deq, torch.zeros_like(deq), score.new_empty(score.shape)
    launch_over(
        pairs.size(1), _PAIRS, _raise_backward, *grads, eq, adj, score, pairs, eq.size(1), paper
    )
    return grads


def _tiles(matrix: Tensor) -> tuple[int, int, int]:
    batch, n, _ = matrix.shape
    return batch, blocks(n, _SIDE), blocks(n, _SIDE)


@triton.jit
def _symmetrize(
    matrix: tl.tensor, mask: tl.tensor, out: tl.tensor, n: tl.tensor, SIDE: tl.constexpr
) -> None:
    row, own, mirror, real = _tile(n, SIDE)
    larger = tl.maximum(tl.load(matrix + own, real), tl.load(matrix + mirror, real))
    diagonal = 1.0 if mask is None else tl.load(mask + row, real).to(tl.float32)
    tl.store(out + own, tl.where(own == mirror, diagonal, tl.minimum(larger, 1.0)), real)


@triton.jit
def _to_larger(
    grad: tl.tensor, matrix: tl.tensor, out: tl.tensor, n: tl.tensor, SIDE: tl.constexpr
) -> None:
    _, own, mirror, real = _tile(n, SIDE)
    value, other = tl.load(matrix + own, real), tl.load(matrix + mirror, real)
    both = tl.load(grad + own, real, other=0) + tl.load(grad + mirror, real, other=0)
    counts = (own != mirror) & (value <= 1)
    tl.store(out + own, tl.where(counts, both * _step(value, other), 0.0), real)


@triton.jit(do_not_specialize=["n", "count"])
def _raise(
    eq: tl.tensor,
    adj: tl.tensor,
    score: tl.tensor,
    pairs: tl.tensor,
    n: tl.tensor,
    PAPER: tl.constexpr,
    count: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    pair, own, mirror, real = _entries(pairs, n, count, PAIRS)
    e, a, s = tl.load(eq + own), tl.load(adj + own), tl.load(score + pair, real, other=0)
    value = e + (1 - e) * (s * a) if PAPER else tl.maximum(e, tl.minimum(s, a))
    tl.debug_barrier()
    tl.store(eq + own, value, real & (value != e))
    tl.store(eq + mirror, value, real & (value != e))


@triton.jit(do_not_specialize=["n", "count"])
def _raise_backward(
    deq: tl.tensor,
    dadj: tl.tensor,
    dscore: tl.tensor,
    eq: tl.tensor,
    adj: tl.tensor,
    score: tl.tensor,
    pairs: tl.tensor,
    n: tl.tensor,
    PAPER: tl.constexpr,
    count: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    """`deq` comes in as the result's gradient."""
    pair, own, mirror, real = _entries(pairs, n, count, PAIRS)
    e, a, s = tl.load(eq + own), tl.load(adj + own), tl.load(score + pair, real, other=0)
    live = real & (a > 0)
    both = tl.load(deq + own, live, other=0) + tl.load(deq + mirror, live, other=0)
    if PAPER:
        de, da, ds = 1 - s * a, (1 - e) * s, (1 - e) * a
    else:
        de, lower = _step(e, tl.minimum(s, a)), _step(a, s)
        da, ds = (1 - de) * (1 - lower), (1 - de) * lower
    tl.debug_barrier()
    tl.store(deq + own, both * de, live)
    tl.store(deq + mirror, 0.0, live)
    tl.store(dadj + own, both * da, live)
    tl.store(dscore + pair, both * ds, real)


@triton.jit
def _step(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(a == b, 0.5, (a > b).to(tl.float32))


@triton.jit
def _tile(n: tl.tensor, SIDE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's rows among the B·N, its entries, their mirror images, and which are real."""
    graph = tl.program_id(0).to(tl.int64) * n
    i = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[:, None]
    j = tl.program_id(2) * SIDE + tl.arange(0, SIDE)[None, :]
    return graph + i + 0 * j, (graph + i) * n + j, (graph + j) * n + i, (i < n) & (j < n)


@triton.jit
def _entries(
    pairs: tl.tensor, n: tl.tensor, count: tl.tensor, PAIRS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's pairs, the two entries of each, and which are real."""
    pair, real = span(count, PAIRS)
    u, v = ends(pairs, count, pair, real)
    graph = u // n * n
    return pair, u * n + v - graph, v * n + u - graph, real
