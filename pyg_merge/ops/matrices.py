"""Symmetric matrices and their pairs as PyTorch operators."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import primitive
from .reference import matrices

_symmetrize = primitive(matrices.symmetrize)
_symmetrize_backward = primitive(matrices.symmetrize_backward)
_dense_pairs = primitive(matrices.dense_pairs)
_pair_matrix = primitive(matrices.pair_matrix)
_pair_matrix_backward = primitive(matrices.pair_matrix_backward)


@torch.library.custom_op("pyg_merge::symmetrize", mutates_args=())
def symmetrize(matrix: Tensor, mask: Tensor | None) -> Tensor:
    return _symmetrize(matrix, mask)


@torch.library.custom_op("pyg_merge::symmetrize_backward", mutates_args=())
def symmetrize_backward(grad: Tensor, matrix: Tensor) -> Tensor:
    return _symmetrize_backward(grad, matrix)


@symmetrize.register_fake
@symmetrize_backward.register_fake
def _fake_matrix(matrix: Tensor, _: Tensor | None) -> Tensor:
    return matrix.new_empty(matrix.shape)


symmetrize.register_autograd(
    lambda ctx, grad: (symmetrize_backward(grad, *ctx.saved_tensors), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[0]),
)


@torch.library.custom_op("pyg_merge::dense_pairs", mutates_args=())
def dense_pairs(matrix: Tensor) -> Tensor:
    return _dense_pairs(matrix)


@dense_pairs.register_fake
def _fake_pairs(matrix: Tensor) -> Tensor:
    count: Any = torch.library.get_ctx().new_dynamic_size()
    return matrix.new_empty(2, count, dtype=torch.long)


@torch.library.custom_op("pyg_merge::pair_matrix", mutates_args=())
def pair_matrix(value: Tensor, pairs: Tensor, batch: int, n: int) -> Tensor:
    return _pair_matrix(value, pairs, batch, n)


@pair_matrix.register_fake
def _fake_pair_matrix(value: Tensor, pairs: Tensor, batch: int, n: int) -> Tensor:
    return value.new_empty(batch, n, n)


@torch.library.custom_op("pyg_merge::pair_matrix_backward", mutates_args=())
def pair_matrix_backward(grad: Tensor, pairs: Tensor) -> Tensor:
    return _pair_matrix_backward(grad, pairs)


@pair_matrix_backward.register_fake
def _fake_values(grad: Tensor, pairs: Tensor) -> Tensor:
    return grad.new_empty(pairs.size(1))


pair_matrix.register_autograd(
    lambda ctx, grad: (pair_matrix_backward(grad, *ctx.saved_tensors), None, None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)
