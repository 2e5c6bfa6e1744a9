import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_merge import MergePooling, grid_pairs, merge_loss, task_merge_loss
from pyg_merge.graph import rounds
from pyg_merge.graph.steps import Window
from tests.support import Closeness, EdgeValue, path, seeds


class Snowball(torch.nn.Module):
    """Only clusters that hold a seed (channel 0) take in neighbours, so merging takes long."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def forward(self, x, pairs, context):
        self.calls.append(pairs.size(1))
        seeded = (x[pairs, 0] > 0).any(0)
        return seeded * Closeness()(x[:, 1:], pairs, context).pow(0.25)


def snowball_graph(seed, shape, device):
    torch.manual_seed(seed)
    x = torch.rand(shape[0] * shape[1], 2, dtype=torch.float64)
    x[:, 0] = 0
    x[torch.randint(len(x), (2,)), 0] = 1
    return x.to(device).requires_grad_(), grid_pairs(shape, device=device)


@pytest.mark.parametrize("rule", [{}, {"linkage": "absorb"}, {"max_size": 25}])
@settings(max_examples=8)
@given(seeds, st.sampled_from([(1, 200), (2, 100), (16, 16)]), st.sampled_from([None, 9, 30]))
def test_windows_change_nothing(device, rule, seed, shape, limit):
    x, pairs = snowball_graph(seed, shape, device)
    pool = MergePooling(2, scorer=Snowball(), rounds=limit, threshold=0.87, gate=True, **rule)

    def results():
        out, edge_index, _, info = pool(x, pairs, edge_attr=torch.arange(pairs.size(1)).to(x))
        grad = torch.autograd.grad(out.square().sum(), x)
        return out, edge_index, info.labels, info.edge_attr, info.gate, grad

    expected = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "_LARGE", 16)
        patch.setattr(rounds, "_QUIET", 4)
        assert_close(results(), expected)


def test_windows_serve_hierarchies_and_losses(device, monkeypatch):
    x, pairs = snowball_graph(0, (1, 300), device)
    pool = MergePooling(2, scorer=Snowball(), rounds=None)
    expected = pool.hierarchy(x, pairs).to_linkage()
    monkeypatch.setattr(rounds, "_LARGE", 16)
    monkeypatch.setattr(rounds, "_QUIET", 4)
    assert pool.hierarchy(x, pairs).to_linkage() == pytest.approx(expected)

    info = pool(x, pairs).info
    assert any(isinstance(step, Window) for step in info._record.steps)
    scores = torch.cat(list(all_scores(info._record.steps)))
    same, apart = torch.zeros(300, dtype=torch.long), torch.arange(300)
    assert_close(merge_loss(info, same.to(device)), -(scores + 1e-7).log().mean())
    assert_close(merge_loss(info, apart.to(device)), -(1 - scores + 1e-7).log().mean())
    assert task_merge_loss(info, x, (apart % 2).to(device)) > 0


def all_scores(steps):
    for step in steps:
        yield from all_scores(step.steps) if isinstance(step, Window) else [step.score]


def test_late_rounds_score_only_what_is_near(device):
    x = torch.zeros(100_000, 2, device=device)
    x[0, 0], x[300:, 1] = 1, 1000
    pool = MergePooling(2, scorer=Snowball(), rounds=None)
    assert pool(x, path(len(x), device)).info.size[0] == 300
    assert len(pool.scorer.calls) == 300
    assert sum(pool.scorer.calls) < 9 * len(x)


@pytest.mark.parametrize("kind", ["flat path", "rising path", "star"])
def test_a_million_nodes_merge_in_one_round(kind, device):
    n = 1_000_001
    edges = path(n, device)
    if kind == "star":
        edges[0] = 0
    score = torch.linspace(0.6, 0.6 if kind == "flat path" else 0.9, n - 1, device=device)
    x = torch.arange(float(n), device=device)[:, None]
    x = x * 0 + 500_000 if kind == "flat path" else x  # only ties between equal rows all merge
    out = MergePooling(1, scorer=EdgeValue())(x, edges, edge_attr=score)
    assert (out.x.tolist(), out.info.size.tolist()) == ([[500_000]], [n])
