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
    out = torch.where(matrix <= 1, (grad + grad.mT) * _step(matrix - matrix.mT), 0).contiguous()
    out.diagonal(0, 1, 2).zero_()
    return out


def dense_pairs(matrix: Tensor) -> Tensor:
    """The canonical pairs at the non-zero entries above the diagonal."""
    graph, i, j = matrix.triu(1).nonzero().T
    return torch.stack([i, j]) + graph * matrix.size(1)


def raise_equality(eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor, paper: bool) -> Tensor:
    """The symmetric `eq`, raised at those canonical `pairs` that are adjacent.

    The new value is max(eq, min(score, adj)), or with `paper`, eq + (1 - eq)·score·adj.
    """
    own, mirror = _entries(pairs, eq.size(1))
    e, a = eq.take(own), adj.take(own)
    value = e + (1 - e) * (score * a) if paper else e.maximum(score.minimum(a))
    return eq.flatten().index_put((own,), value).index_put_((mirror,), value).view(eq.shape)


def raise_equality_backward(
    grad: Tensor, eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor, paper: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients for `eq`, `adj` and `score`. Ties share equally.

    Mirrored entries are one input, so forms may split its gradient between them in any way.
    """
    own, mirror = _entries(pairs, eq.size(1))
    e, a, both = eq.take(own), adj.take(own), grad.take(own) + grad.take(mirror)
    if paper:
        de, da, dscore = 1 - score * a, (1 - e) * score, (1 - e) * a
    else:
        de, lower = _step(e - score.minimum(a)), _step(a - score)
        da, dscore = (1 - de) * (1 - lower), (1 - de) * lower
    deq = grad.flatten().index_put((own,), both * de.where(a > 0, 1)).index_fill_(0, mirror, 0)
    both = both * (a > 0)
    dadj = torch.zeros_like(deq).index_put_((own,), both * da)
    return deq.view(eq.shape), dadj.view(eq.shape), both * dscore


def _entries(pairs: Tensor, n: int) -> tuple[Tensor, Tensor]:
    u, v = pairs
    return u * n + v % n, v * n + u % n


def _step(difference: Tensor) -> Tensor:
    return (difference.sign() + 1) / 2
