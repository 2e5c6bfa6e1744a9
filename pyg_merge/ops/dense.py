"""The dense primitives as PyTorch operators."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import primitive
from .reference import dense

_closure = primitive(dense.closure)
_closure_backward = primitive(dense.closure_backward)
_max_times = primitive(dense.max_times)
_max_times_backward = primitive(dense.max_times_backward)


def closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor]:
    """The max-min closure E′ of `eq`, and the quotient E′∘adj∘E′, in O(N²) per graph."""
    return closure_with_sources(eq, adj)[:2]


def max_times(a: Tensor, b: Tensor) -> Tensor:
    """The product max_k a[i,k]·b[k,j] of batches of non-negative square matrices."""
    return max_times_with_winners(a, b)[0]


@torch.library.custom_op("pyg_merge::closure", mutates_args=())
def closure_with_sources(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _closure(eq, adj)


@closure_with_sources.register_fake
def _fake_closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _like(eq), _like(eq), _like(eq, torch.int32), _like(eq, torch.int32)


@torch.library.custom_op("pyg_merge::closure_backward", mutates_args=())
def closure_backward(
    grad_eq: Tensor, grad_adj: Tensor, eq_source: Tensor, adj_source: Tensor
) -> tuple[Tensor, Tensor]:
    return _closure_backward(grad_eq, grad_adj, eq_source, adj_source)


def _save_sources(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[2:])


def _closure_gradient(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
    return closure_backward(*grads[:2], *ctx.saved_tensors)


@torch.library.custom_op("pyg_merge::max_times", mutates_args=())
def max_times_with_winners(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return _max_times(a, b)


@max_times_with_winners.register_fake
def _fake_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return _like(a), _like(a, torch.int16)


@torch.library.custom_op("pyg_merge::max_times_backward", mutates_args=())
def max_times_backward(grad: Tensor, a: Tensor, b: Tensor, winner: Tensor) -> tuple[Tensor, Tensor]:
    return _max_times_backward(grad, a, b, winner)


def _save_factors(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, output[1])


def _product_gradient(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
    return max_times_backward(grad, *ctx.saved_tensors)


def _like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def _fake_gradients(grad: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
    return _like(grad), _like(grad)


closure_backward.register_fake(_fake_gradients)
max_times_backward.register_fake(_fake_gradients)
closure_with_sources.register_autograd(_closure_gradient, setup_context=_save_sources)
max_times_with_winners.register_autograd(_product_gradient, setup_context=_save_factors)
