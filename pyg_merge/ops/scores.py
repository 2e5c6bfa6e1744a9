"""The two fused scorers as PyTorch operators. Both recompute in the backward pass."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import primitive
from .reference import scores

_pair_scores = primitive(scores.pair_scores)
_pair_scores_backward = primitive(scores.pair_scores_backward)
_boundary_scores = primitive(scores.boundary_scores)
_boundary_scores_backward = primitive(scores.boundary_scores_backward)


@torch.library.custom_op("pyg_merge::pair_scores", mutates_args=())
def pair_scores(x: Tensor, pairs: Tensor, weights: list[Tensor]) -> Tensor:
    return _pair_scores(x, pairs, weights)


@torch.library.custom_op("pyg_merge::pair_scores_backward", mutates_args=())
def pair_scores_backward(
    grad: Tensor, x: Tensor, pairs: Tensor, weights: list[Tensor]
) -> list[Tensor]:
    return _pair_scores_backward(grad, x, pairs, weights)


@torch.library.custom_op("pyg_merge::boundary_scores", mutates_args=())
def boundary_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    edge_size: Tensor,
    edge_attr: Tensor,
    weights: list[Tensor],
) -> Tensor:
    return _boundary_scores(x, pairs, size, edge_size, edge_attr, weights)


@torch.library.custom_op("pyg_merge::boundary_scores_backward", mutates_args=())
def boundary_scores_backward(
    grad: Tensor,
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    edge_size: Tensor,
    edge_attr: Tensor,
    weights: list[Tensor],
) -> list[Tensor]:
    return _boundary_scores_backward(grad, x, pairs, size, edge_size, edge_attr, weights)


def _fake_scores(x: Tensor, pairs: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(pairs.size(1))


def _fake_gradients(grad: Tensor, x: Tensor, pairs: Tensor, *rest: Any) -> list[Tensor]:
    *context, weights = rest
    return [tensor.new_empty(tensor.shape) for tensor in (x, *context, *weights)]


def _register(forward: Any, backward: Any) -> None:
    """Join operators with the arguments (x, pairs, *context, weights) and (grad, the same)."""

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        *tensors, weights = inputs
        ctx.split = len(tensors)
        ctx.save_for_backward(*tensors, *weights)

    def rule(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        grads = backward(grad, *saved[: ctx.split], list(saved[ctx.split :]))
        return grads[0], None, *grads[1 : ctx.split - 1], grads[ctx.split - 1 :]

    forward.register_fake(_fake_scores)
    backward.register_fake(_fake_gradients)
    forward.register_autograd(rule, setup_context=save)


_register(pair_scores, pair_scores_backward)
_register(boundary_scores, boundary_scores_backward)
