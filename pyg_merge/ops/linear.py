"""Dense means and the aggregate layers' update, with their fake and gradient rules."""

from typing import Any

from torch import Tensor

from .operator import like, operator
from .reference import linear


def row_mean(weight: Tensor, x: Tensor) -> Tensor:
    """The mean of the rows of `x` under each row of `weight`, whose diagonal is 1 or masked."""
    mean = _row_mean(weight, x)[0]
    return mean.clone() if mean.requires_grad else mean  # it is saved, and users edit it in place


def _mean_gradient(saved: tuple[Any, ...], grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    dx, *dweight = _row_mean_backward(grad, *saved)
    return dweight[0] if dweight else None, dx


_row_mean_backward = operator(
    linear.row_mean_backward,
    lambda grad, weight, x, mean, total, both: [like(x), like(weight)][: 1 + both],
)
_row_mean = operator(
    linear.row_mean,
    fake=lambda weight, x: (like(x), x.new_empty(*x.shape[:2], 1)),
    save=lambda weight, x, output: (weight, x, *output, weight.requires_grad),
    gradient=_mean_gradient,
)

_linear_relu_backward = operator(
    linear.linear_relu_backward,
    lambda grad, x, y, weight, out: [like(x), like(y), like(weight), like(weight[:, 0])],
)
linear_relu = operator(
    linear.linear_relu,
    fake=lambda x, y, weight, bias: x.new_empty(x.size(0), weight.size(0)),
    save=lambda x, y, weight, bias, output: (x, y, weight, output),
    gradient=lambda saved, grad: _linear_relu_backward(grad, *saved),
)
