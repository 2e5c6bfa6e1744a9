"""Symmetric matrices and their pairs. A program takes a tile and its mirror image."""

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


def pair_matrix(value: Tensor, pairs: Tensor, batch: int, n: int) -> Tensor:
    out = value.new_zeros(batch, n, n)
    launch_over(pairs.size(1), _PAIRS, _put, value, pairs, out, n)
    return out


def pair_matrix_backward(grad: Tensor, pairs: Tensor) -> Tensor:
    out = grad.new_empty(pairs.size(1))
    launch_over(pairs.size(1), _PAIRS, _get, grad, pairs, out, grad.size(1))
    return out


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
    counts = (own != mirror) & (value <= 1) & (value >= other)
    tl.store(out + own, tl.where(counts, tl.where(value == other, both * 0.5, both), 0.0), real)


@triton.jit(do_not_specialize=["n", "count"])
def _put(
    values: tl.tensor,
    pairs: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    count: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    pair, own, mirror, real = _entries(pairs, n, count, PAIRS)
    value = tl.load(values + pair, real)
    tl.store(out + own, value, real)
    tl.store(out + mirror, value, real)


@triton.jit(do_not_specialize=["n", "count"])
def _get(
    grad: tl.tensor,
    pairs: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    count: tl.tensor,
    PAIRS: tl.constexpr,
) -> None:
    pair, own, mirror, real = _entries(pairs, n, count, PAIRS)
    tl.store(out + pair, tl.load(grad + own) + tl.load(grad + mirror), real)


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
