import pytest
import torch
from torch.testing import assert_close

from pyg_merge import ops


def assert_same(actual, expected, leaves):
    grad = torch.randint_like(expected, -2, 3)
    results = ([out, *torch.autograd.grad(out, leaves, grad)] for out in (actual, expected))
    assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "channels", "units"), [(0, 3, 2), (1, 1, 1), (261, 37, 33), (2**17, 8, 9)]
)
def test_linear_relu(rows, channels, units, device):
    torch.manual_seed(0)
    shapes = (rows, channels), (rows, channels), (units, 2 * channels), (units,)
    leaves = [torch.randint(-3, 4, s, device=device).float().requires_grad_() for s in shapes]
    x, y, weight, bias = leaves
    assert_same(ops.linear_relu(*leaves), (torch.cat([x, y], 1) @ weight.T + bias).relu(), leaves)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (1, 1, 1), (3, 131, 37), (2, 5, 70)])
def test_row_mean(shape, learned, device):
    torch.manual_seed(0)
    x = torch.randn(shape, device=device, requires_grad=True)
    weight = torch.rand(*shape[:2], shape[1], device=device) + torch.eye(shape[1], device=device)
    weight[:, 1:2] = 0
    weight.requires_grad_(learned)
    expected = weight @ x / weight.sum(2, keepdim=True).clamp(min=1)
    assert_same(ops.row_mean(weight, x), expected, [x, weight][: 1 + learned])
    shared = weight[:1].expand_as(weight)
    expected = shared @ x / shared.sum(2, keepdim=True).clamp(min=1)
    assert_same(ops.row_mean(shared, x), expected, [x, weight][: 1 + learned])
