"""Symmetric matrices and their pairs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, aligned, array, kernel
from .simd import HALF, transpose_square
from .threads import each, in_parallel, offsets, spans


def symmetrize(matrix: Tensor, mask: Tensor | None) -> Tensor:
    batch, n, _ = matrix.shape
    values, out = array(matrix), aligned(batch * n, n).reshape(matrix.shape)
    in_parallel(lambda i, j: _symmetrize(values[i:j], out[i:j]), batch, n * n)
    out.reshape(batch, n * n)[:, :: n + 1] = 1 if mask is None else array(mask)
    return torch.from_numpy(out)


def symmetrize_backward(grad: Tensor, matrix: Tensor) -> Tensor:
    out = np.empty(matrix.shape, np.float32)
    per_graph = array(grad), array(matrix), out
    in_parallel(lambda i, j: _share(*(a[i:j] for a in per_graph)), len(out), grad.size(1) ** 2)
    return torch.from_numpy(out)


def dense_pairs(matrix: Tensor) -> Tensor:
    values, parts = array(matrix), spans(matrix.size(0), matrix.size(1) ** 2 / 2)
    cuts = offsets(each(lambda i, j: _count_pairs(values[i:j]), parts))
    pairs = np.empty((2, cuts[-1]), np.int64)
    rows = [(values, *part, *pairs[:, cuts[k] : cuts[k + 1]]) for k, part in enumerate(parts)]
    each(_list_pairs, rows)
    return torch.from_numpy(pairs)


def raise_equality(eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor, paper: bool) -> Tensor:
    out = np.empty(eq.shape, np.float32)
    _by_graph(_raise, [array(eq), array(adj), out], pairs, [array(score)], paper)
    return torch.from_numpy(out)


def raise_equality_backward(
    grad: Tensor, eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor, paper: bool
) -> tuple[Tensor, Tensor, Tensor]:
    deq, dadj, dscore = (np.empty(t.shape, np.float32) for t in (eq, adj, score))
    per_graph = [array(grad), array(eq), array(adj), deq, dadj]
    _by_graph(_raise_backward, per_graph, pairs, [array(score), dscore], paper)
    return torch.from_numpy(deq), torch.from_numpy(dadj), torch.from_numpy(dscore)


def _by_graph(
    job: Callable[..., None],
    per_graph: list[Array],
    pairs: Tensor,
    per_pair: list[Array],
    paper: bool,
) -> None:
    (batch, n, _), (u, v) = per_graph[0].shape, array(pairs)
    start = np.searchsorted(u, np.arange(batch + 1) * n)
    in_parallel(lambda i, j: job(*per_graph, u, v, *per_pair, start, paper, i, j), batch, n * n)


@kernel
def transpose(matrix: Array, out: Array) -> None:
    """Copy the transpose of a square matrix of 32-bit values."""
    n = len(matrix)
    if n < HALF:
        for i in range(n):
            for j in range(n):
                out[j, i] = matrix[i, j]
        return
    for i in range(0, n, HALF):
        for j in range(0, n, HALF):  # the last squares overlap those before them
            transpose_square(matrix, min(j, n - HALF), min(i, n - HALF), out)


@kernel
def _symmetrize(matrix: Array, out: Array) -> None:
    """Memory is read and written in order, and the transpose then runs in the cache."""
    n = out.shape[1]
    mirror = np.empty((n, n), np.float32)
    for g in range(len(out)):
        for i in range(n):
            for j in range(n):
                out[g, i, j] = min(matrix[g, i, j], np.float32(1))
        transpose(out[g], mirror)
        for i in range(n):
            for j in range(n):
                out[g, i, j] = max(mirror[i, j], out[g, i, j])


@kernel
def _share(grad: Array, matrix: Array, out: Array) -> None:
    n = out.shape[1]
    mirror = np.empty((n, n), np.float32)
    for g in range(len(out)):
        transpose(grad[g], out[g])
        transpose(matrix[g], mirror)
        for i in range(n):
            for j in range(n):
                share = _step(matrix[g, i, j], mirror[i, j]) * np.float32(matrix[g, i, j] <= 1)
                out[g, i, j] = (out[g, i, j] + grad[g, i, j]) * share
            out[g, i, i] = 0


@kernel
def _count_pairs(matrix: Array) -> int:
    count = 0
    for g in range(len(matrix)):
        for i in range(matrix.shape[1]):
            for j in range(matrix.shape[1]):
                count += (j > i) & (matrix[g, i, j] != 0)
    return count


@kernel
def _list_pairs(matrix: Array, first: int, last: int, u: Array, v: Array) -> None:
    count, n = 0, matrix.shape[1]
    for g in range(first, last):
        for i in range(n):
            for j in range(i + 1, n):
                if matrix[g, i, np.uint64(j)] != 0:
                    u[np.uint64(count)], v[np.uint64(count)] = g * n + i, g * n + j
                    count += 1


@kernel
def _raise(
    eq: Array,
    adj: Array,
    out: Array,
    u: Array,
    v: Array,
    score: Array,
    start: Array,
    paper: bool,
    first: int,
    last: int,
) -> None:
    """Raise the upper triangle, and take the larger of each entry and its mirror image."""
    n = eq.shape[1]
    upper = np.empty((1, n, n), np.float32)
    for g in range(first, last):
        for row in range(n):
            for column in range(n):
                upper[0, row, column] = eq[g, row, column]
        for place in range(start[g], start[g + 1]):
            pair = np.uint64(place)
            i, j = np.uint64(u[pair] - g * n), np.uint64(v[pair] - g * n)
            e, a, s = eq[g, i, j], adj[g, i, j], score[pair]
            upper[0, i, j] = e + (np.float32(1) - e) * (s * a) if paper else max(e, min(s, a))
        _symmetrize(upper, out[g : g + 1])


@kernel
def _raise_backward(
    grad: Array,
    eq: Array,
    adj: Array,
    deq: Array,
    dadj: Array,
    u: Array,
    v: Array,
    score: Array,
    dscore: Array,
    start: Array,
    paper: bool,
    first: int,
    last: int,
) -> None:
    """The upper triangle takes the whole gradient."""
    n, zero, one = eq.shape[1], np.float32(0), np.float32(1)
    for g in range(first, last):
        transpose(grad[g], deq[g])
        for row in range(n):
            for column in range(n):
                both = deq[g, row, column] + grad[g, row, column]
                deq[g, row, column], dadj[g, row, column] = both if column > row else zero, zero
            deq[g, row, row] = grad[g, row, row]
        for place in range(start[g], start[g + 1]):
            pair = np.uint64(place)
            i, j = np.uint64(u[pair] - g * n), np.uint64(v[pair] - g * n)
            both, dscore[pair] = deq[g, i, j], zero
            if both != 0 and adj[g, i, j] > 0:
                e, a, s = eq[g, i, j], adj[g, i, j], score[pair]
                if paper:
                    de, da, ds = one - s * a, (one - e) * s, (one - e) * a
                else:
                    de, lower = _step(e, min(s, a)), _step(a, s)
                    da, ds = (one - de) * (one - lower), (one - de) * lower
                deq[g, i, j], dadj[g, i, j], dscore[pair] = both * de, both * da, both * ds


@kernel
def _step(a: np.float32, b: np.float32) -> np.float32:
    return (np.float32(a > b) + np.float32(a >= b)) * np.float32(0.5)
