"""A layer on two blocks of features, which are never joined."""

import torch
from torch import Tensor

from .vectors import fresh


def linear_relu(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """relu(weight·[x|y] + bias), for `x` and `y` of one shape."""
    for_x, for_y = weight.tensor_split(2, dim=1)
    out = fresh([x.size(0), weight.size(0)], x.dtype, x.device)
    return torch.addmm(bias, x, for_x.T, out=out).addmm_(y, for_y.T).relu_()


def linear_relu_backward(
    grad: Tensor, x: Tensor, y: Tensor, weight: Tensor, out: Tensor
) -> list[Tensor]:
    """The gradients of `linear_relu` for each argument."""
    delta, dx, dy = (fresh(t.shape, t.dtype, t.device) for t in (out, x, y))
    torch.ops.aten.threshold_backward(grad, out, 0, grad_input=delta)
    for half, result in zip(weight.tensor_split(2, dim=1), (dx, dy), strict=True):
        torch.mm(delta, half, out=result)
    return [dx, dy, torch.cat([delta.T @ x, delta.T @ y], dim=1), delta.sum(0)]
