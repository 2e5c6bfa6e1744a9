"""The cross-entropy of scored edges."""

import numpy as np
import pytest
import torch
from scipy.special import xlogy
from torch.testing import assert_close

from pyg_merge import ops


@pytest.mark.parametrize("count", [0, 1, 257, 5000])
def test_it_matches_scipy_and_its_gradient_is_autograds(count, device):
    torch.manual_seed(count)
    score = (torch.randn(count) * 8).sigmoid()
    score[::7], score[3::11] = 0, 1
    target, weight = torch.rand(count).round(decimals=1), torch.rand(count)
    s, t, w = (values.double().numpy() for values in (score, target, weight))
    expected = -np.dot(w, xlogy(t, s + 1e-7) + xlogy(1 - t, 1 - s + 1e-7))
    score, target, weight = (values.to(device) for values in (score, target, weight))
    loss = ops.cross_entropy(score.requires_grad_(), target, weight)
    assert loss.item() == pytest.approx(expected, rel=1e-5, abs=1e-6)
    plain = -(weight * (target * (score + 1e-7).log() + (1 - target) * (1 - score + 1e-7).log()))
    found, wanted = (torch.autograd.grad(3 * y, score)[0] for y in (loss, plain.sum()))
    assert_close(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bad", [torch.nan, -0.5, 1.5])
def test_a_score_that_is_no_chance_gives_nan(bad, device):
    score, ones = torch.tensor([0.5, bad], device=device), torch.ones(2, device=device)
    assert ops.cross_entropy(score, ones / 2, ones).isnan()


def test_it_has_a_second_derivative():
    score, target, weight = (torch.rand(3, 5, dtype=torch.float64) * 0.8 + 0.1).unbind()
    inputs = score.clone().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda s: ops.cross_entropy(s, target, weight), inputs)
