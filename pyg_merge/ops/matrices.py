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

_pair_matrix_backward = operator(
    matrices.pair_matrix_backward, lambda grad, pairs: grad.new_empty(pairs.size(1))
)
pair_matrix = operator(
    matrices.pair_matrix,
    fake=lambda value, pairs, batch, n: value.new_empty(batch, n, n),
    save=lambda value, pairs, batch, n, output: [pairs],
    gradient=lambda saved, grad: [_pair_matrix_backward(grad, *saved)],
)
