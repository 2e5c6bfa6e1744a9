"""Symmetric matrices and their pairs."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .threads import in_parallel


def symmetrize(matrix: Tensor, mask: Tensor | None) -> Tensor:
    batch, n, _ = matrix.shape
    values, out = array(matrix), np.empty(matrix.shape, np.float32)
    in_parallel(lambda i, j: _symmetrize(values[i:j], out[i:j]), batch, n * n)
    out.reshape(batch, n * n)[:, :: n + 1] = 1 if mask is None else array(mask)
    return torch.from_numpy(out)


def symmetrize_backward(grad: Tensor, matrix: Tensor) -> Tensor:
    out = np.empty(matrix.shape, np.float32)
    per_graph = array(grad), array(matrix), out
    in_parallel(lambda i, j: _share(*(a[i:j] for a in per_graph)), len(out), grad.size(1) ** 2)
    return torch.from_numpy(out)


def dense_pairs(matrix: Tensor) -> Tensor:
    values = array(matrix)
    pairs = np.empty((2, _count_pairs(values)), np.int64)
    _list_pairs(values, *pairs)
    return torch.from_numpy(pairs)


def pair_matrix(value: Tensor, pairs: Tensor, batch: int, n: int) -> Tensor:
    out = np.zeros((batch, n, n), np.float32)
    per_pair = *array(pairs), array(value)
    in_parallel(lambda i, j: _put(*(a[i:j] for a in per_pair), out), len(value), 2)
    return torch.from_numpy(out)


def pair_matrix_backward(grad: Tensor, pairs: Tensor) -> Tensor:
    grads, out = array(grad), np.empty(pairs.size(1), np.float32)
    per_pair = *array(pairs), out
    in_parallel(lambda i, j: _get(*(a[i:j] for a in per_pair), grads), len(out), 2)
    return torch.from_numpy(out)


@kernel
def transpose(matrix: Array, out: Array) -> None:
    """Copy a square matrix's transpose, in strips so that its columns stay in the cache."""
    n = len(matrix)
    for low in range(0, n - 7, 8):
        for i in range(n):
            for j in range(8):
                out[i, np.uint64(low + j)] = matrix[np.uint64(low + j), i]
    for j in range(n - n % 8, n):
        for i in range(n):
            out[i, j] = matrix[j, i]


@kernel
def _symmetrize(matrix: Array, out: Array) -> None:
    for g in range(len(out)):
        transpose(matrix[g], out[g])
        for i in range(out.shape[1]):
            for j in range(out.shape[1]):
                out[g, i, j] = min(max(out[g, i, j], matrix[g, i, j]), np.float32(1))


@kernel
def _share(grad: Array, matrix: Array, out: Array) -> None:
    n = out.shape[1]
    mirror = np.empty((n, n), np.float32)
    for g in range(len(out)):
        transpose(grad[g], out[g])
        transpose(matrix[g], mirror)
        for i in range(n):
            for j in range(n):
                own, other = matrix[g, i, j], mirror[i, j]
                share = (np.float32(own > other) + np.float32(own >= other)) * np.float32(own <= 1)
                out[g, i, j] = (out[g, i, j] + grad[g, i, j]) * share * np.float32(0.5)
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
def _list_pairs(matrix: Array, u: Array, v: Array) -> None:
    count, n = 0, matrix.shape[1]
    for g in range(len(matrix)):
        for i in range(n):
            for j in range(i + 1, n):
                if matrix[g, i, np.uint64(j)] != 0:
                    u[np.uint64(count)], v[np.uint64(count)] = g * n + i, g * n + j
                    count += 1


@kernel
def _put(u: Array, v: Array, value: Array, out: Array) -> None:
    g, n = 0, out.shape[1]
    for e in range(len(u)):
        while u[e] >= (g + 1) * n:
            g += 1
        i, j = np.uint64(u[e] - g * n), np.uint64(v[e] - g * n)
        out[g, i, j] = out[g, j, i] = value[e]


@kernel
def _get(u: Array, v: Array, value: Array, grad: Array) -> None:
    g, n = 0, grad.shape[1]
    for e in range(len(u)):
        while u[e] >= (g + 1) * n:
            g += 1
        i, j = np.uint64(u[e] - g * n), np.uint64(v[e] - g * n)
        value[e] = grad[g, i, j] + grad[g, j, i]
