"""Products with a narrow matrix."""

import torch
from torch import Tensor

from .pages import fresh


def row_mean(weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The means of `x` [B, N, D] under the rows of `weight` [B, N, N], and the rows' sums.

    A sum below 1, which only a masked row has, counts as 1.
    """
    total = weight.sum(dim=2, keepdim=True).clamp_(min=1)
    return torch.bmm(weight, x).div_(total), total


def row_mean_backward(
    grad: Tensor, weight: Tensor, x: Tensor, mean: Tensor, total: Tensor, for_weight: bool
) -> list[Tensor]:
    """The gradient of `row_mean` for `x` and, if asked, then that for `weight`."""
    grad = grad / total
    dx = torch.bmm(weight.mT, grad)
    return [dx, weight_gradient(grad, x, mean)] if for_weight else [dx]


def weight_gradient(grad: Tensor, x: Tensor, mean: Tensor) -> Tensor:
    """From a `grad` that is divided by the rows' sums."""
    out = fresh([*x.shape[:2], x.size(1)], x.dtype, x.device)
    return torch.baddbmm((grad * mean).sum(2, keepdim=True), grad, x.mT, beta=-1, out=out)


def linear_relu(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """relu(weight·[x|y] + bias), for `x` and `y` of one shape, which are never joined."""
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
