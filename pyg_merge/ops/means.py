"""Sums and means over groups and neighbours as PyTorch operators."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import primitive
from .reference import means

_segment_mean = primitive(means.segment_mean)
_segment_mean_backward = primitive(means.segment_mean_backward)
_neighbor_sum = primitive(means.neighbor_sum)


@torch.library.custom_op("pyg_merge::segment_mean", mutates_args=())
def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return _segment_mean(x, group, weight, count)


@segment_mean.register_fake
def _fake_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return x.new_empty(count, x.size(1)), weight.new_empty(count)


@torch.library.custom_op("pyg_merge::segment_mean_backward", mutates_args=())
def segment_mean_backward(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    return _segment_mean_backward(grad, group, weight, total)


@segment_mean_backward.register_fake
def _fake_mean_gradient(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    return grad.new_empty(group.size(0), grad.size(1))


def _save_groups(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[1], inputs[2], output[1])


def _mean_gradient(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return segment_mean_backward(grad, *ctx.saved_tensors), None, None, None


segment_mean.register_autograd(_mean_gradient, setup_context=_save_groups)


@torch.library.custom_op("pyg_merge::neighbor_sum", mutates_args=())
def neighbor_sum(x: Tensor, pairs: Tensor) -> Tensor:
    return _neighbor_sum(x, pairs)


@neighbor_sum.register_fake
def _fake_sum(x: Tensor, pairs: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _save_pairs(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _sum_gradient(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return neighbor_sum(grad, *ctx.saved_tensors), None  # the map is symmetric


neighbor_sum.register_autograd(_sum_gradient, setup_context=_save_pairs)
