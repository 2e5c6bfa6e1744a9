"""Symmetric [B, N, N] matrices, and their entries as pairs of the B·N nodes."""

import torch
from torch import Tensor


def symmetrize(matrix: Tensor, mask: Tensor | None) -> Tensor:
    """min(max(matrix, matrixᵀ), 1), with `mask` [B, N], or else 1, on the diagonal."""
    out = matrix.maximum(matrix.mT).clamp_(max=1).contiguous()
    out.diagonal(0, 1, 2)[:] = 1 if mask is None else mask
    return out


def symmetrize_backward(grad: Tensor, matrix: Tensor) -> Tensor:
    """The gradient of `symmetrize`. It goes to the larger entry, or half to each on a tie."""
    share = ((matrix - matrix.mT).sign_() + 1) / 2
    out = torch.where(matrix <= 1, (grad + grad.mT) * share, 0).contiguous()
    out.diagonal(0, 1, 2).zero_()
    return out


def dense_pairs(matrix: Tensor) -> Tensor:
    """The canonical pairs at the non-zero entries above the diagonal."""
    graph, i, j = matrix.triu(1).nonzero().T
    return torch.stack([i, j]) + graph * matrix.size(1)


def pair_matrix(value: Tensor, pairs: Tensor, batch: int, n: int) -> Tensor:
    """The symmetric matrices that have `value` at canonical `pairs`, and 0 elsewhere."""
    out = value.new_zeros(batch, n, n)
    for u, v in (pairs, pairs.flip(0)):
        out.view(batch * n, n)[u, v % n] = value
    return out


def pair_matrix_backward(grad: Tensor, pairs: Tensor) -> Tensor:
    """The gradient of `pair_matrix`: the sum of each pair's two entries."""
    (u, v), rows, n = pairs, grad.flatten(0, 1), grad.size(1)
    return rows[u, v % n] + rows[v, u % n]
