"""Symmetric matrices and their pairs, with their fake and gradient rules."""

from typing import Any

import torch
from torch import Tensor

from .operator import like, operator
from .reference import matrices


def _fake_pairs(matrix: Tensor) -> Tensor:
    count: Any = torch.library.get_ctx().new_dynamic_size()
    return matrix.new_empty(2, count, dtype=torch.long)


dense_pairs = operator(matrices.dense_pairs, _fake_pairs)

_symmetrize_backward = operator(matrices.symmetrize_backward, like)
symmetrize = operator(
    matrices.symmetrize,
    fake=like,
    save=lambda matrix, mask, output: [matrix],
    gradient=lambda saved, grad: [_symmetrize_backward(grad, *saved)],
)

_raise_equality_backward = operator(
    matrices.raise_equality_backward, lambda grad, *args: tuple(map(like, args[:3]))
)


raise_equality = operator(
    matrices.raise_equality,
    fake=like,
    save=lambda eq, adj, score, pairs, paper, output: (eq, adj, score, pairs, paper),
    gradient=lambda saved, grad: _raise_equality_backward(grad, *saved),
)
