import pytest
import torch
from torch.testing import assert_close

from pyg_merge import MergePooling, merge_loss
from pyg_merge.datasets import Rectangles
from tests.support import Closeness, random_graph


def train(pool, direction, device):
    """The nodes left of 256 under a loss that only wants the gate to rise, or to fall."""
    data, left = Rectangles(1, 16, channels=4)[0].to(device), []
    optimizer = torch.optim.Adam(pool.to(device).parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        info = pool(data.x, data.edge_index).info
        (direction * info.gate.mean()).backward()
        optimizer.step()
        left.append(len(info.size))
    return sum(left[-30:]) / 30


@pytest.mark.parametrize(("direction", "unguarded"), [(-1, 1), (1, 256)])
def test_training_drifts_into_neither_extreme(direction, unguarded, device):
    torch.manual_seed(0)
    assert train(MergePooling(4).eval(), direction, device) == pytest.approx(unguarded, abs=5)
    assert 25 < train(MergePooling(4), direction, device) < 200


def test_a_layer_that_starts_by_merging_everything_recovers(device):
    torch.manual_seed(0)
    assert train(MergePooling(4, rounds=None), -1, device) > 3


@pytest.mark.parametrize(("bias", "supervised"), [(1, False), (6, True)])
def test_the_gradient_is_the_true_one_within_bounds_or_under_supervision(bias, supervised, device):
    x, edge_index = random_graph(0, device=device)
    pool, grads = MergePooling(5).to(device), []
    torch.nn.init.constant_(pool.scorer.lins[-1].bias, bias)
    for training in (True, False):
        out, _, _, info = pool.train(training)(x, edge_index)
        loss = out.square().sum() + (merge_loss(info, info.labels) if supervised else 0)
        grads.append(torch.autograd.grad(loss, list(pool.parameters())))
    assert_close(*grads)


def test_a_fixed_scorer_is_not_guarded(device):
    x, edge_index = random_graph(0, device=device)
    x, pool = (x * 0.001).requires_grad_(), MergePooling(5, scorer=Closeness())
    grads = [torch.autograd.grad(pool.train(m)(x, edge_index).x.sum(), x) for m in (True, False)]
    assert_close(*grads)
