"""The dense primitives, with their fake and gradient rules."""

from typing import Any

import torch
from torch import Tensor

from .operator import like, operator
from .reference import dense


def closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor]:
    """The max-min closure E′ of `eq`, and the quotient E′∘adj∘E′, in O(N²) per graph."""
    return _closure(eq, adj)[:2]


def max_times(a: Tensor, b: Tensor) -> Tensor:
    """The product max_k a[i,k]·b[k,j] of batches of non-negative square matrices."""
    return _max_times(a, b)[0]


def _two_like(tensor: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return like(tensor), like(tensor)


def _closure_gradient(sources: tuple[Tensor, Tensor], *grads: Any) -> tuple[Tensor, Tensor]:
    grad_eq, grad_adj = grads[:2]
    if grad_eq is None:
        grad_eq = torch.zeros_like(grad_adj)
    return _closure_backward(grad_eq, grad_adj, *sources)


_closure_backward = operator(dense.closure_backward, _two_like)
_closure = operator(
    dense.closure,
    fake=lambda eq, adj: (*_two_like(eq), like(eq).int(), like(eq).int()),
    save=lambda eq, adj, output: output[2:],
    gradient=_closure_gradient,
)

_max_times_backward = operator(dense.max_times_backward, _two_like)
_max_times = operator(
    dense.max_times,
    fake=lambda a, b: (like(a), like(a).short()),
    save=lambda a, b, output: (a, b, output[1]),
    gradient=lambda saved, grad, _: _max_times_backward(grad, *saved),
)
