import pytest
import torch
from torch.testing import assert_close

from pyg_merge import ops
from tests.support import random_pairs

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(
    ("rows", "channels", "count"), [(0, 3, 0), (4, 2, 0), (37, 5, 30), (20, 37, 3), (9, 0, 2)]
)
def test_segment_mean_equals_a_matrix_product(rows, channels, count, device):
    torch.manual_seed(0)
    x = torch.randn(rows, channels, device=device, requires_grad=True)
    group = torch.randint(-1, count, (rows,), device=device)
    weight = torch.randint(1, 9, (rows,), device=device)
    matrix = (group == torch.arange(count, device=device)[:, None]) * weight
    expected = matrix.float() @ x / matrix.sum(1, keepdim=True).clamp(min=1)
    mean, total = ops.segment_mean(x, group, weight, count)
    assert_close((mean, total), (expected, matrix.sum(1)))
    grad = torch.randn_like(mean)
    assert_close(torch.autograd.grad(mean, x, grad), torch.autograd.grad(expected, x, grad))


def test_a_mean_of_millions_is_exact(device):
    x, ones = (
        torch.full((2_000_000, 1), 0.1, device=device),
        torch.ones(2_000_000, dtype=torch.long),
    )
    mean, total = ops.segment_mean(x, ones.to(device) - 1, ones.to(device) * 11, 1)
    assert (mean.item(), total.item()) == (x[0].item(), 22_000_000)


@pytest.mark.parametrize(("n", "channels"), [(0, 3), (5, 0), (13, 3), (41, 37)])
def test_neighbor_mean_equals_a_matrix_product(n, channels, device):
    torch.manual_seed(0)
    x = torch.randn(n, channels, device=device, requires_grad=True)
    pairs, weight = random_pairs(n, device=device), torch.randint(1, 9, (n,), device=device)
    adj = torch.eye(n, device=device)
    adj[pairs[0], pairs[1]] = adj[pairs[1], pairs[0]] = 1
    matrix = adj * weight
    expected = matrix @ x / matrix.sum(1, keepdim=True)
    mean, total = ops.neighbor_mean(x, pairs, weight)
    assert_close((mean, total), (expected, matrix.sum(1).long()))
    grad = torch.randn_like(mean)
    assert_close(torch.autograd.grad(mean, x, grad), torch.autograd.grad(expected, x, grad))


def test_a_hub_sums_a_million_leaves_exactly(device):
    x, leaves = (
        torch.full((1_000_001, 1), 0.1, device=device),
        torch.arange(1, 1_000_001).to(device),
    )
    mean, _ = ops.neighbor_mean(x, torch.stack([leaves * 0, leaves]), leaves.new_ones(len(x)))
    assert torch.equal(mean, x)
