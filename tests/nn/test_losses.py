import itertools
import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from pyg_merge import (
    DistanceScorer,
    MergePooling,
    contract,
    equality_loss,
    merge_loss,
    task_merge_loss,
)
from tests.support import (
    EdgeValue,
    components,
    path,
    random_dense,
    random_graph,
    rounds_by_loops,
    scorers,
    scramble,
    scrambled_pool,
    seeds,
    to_edges,
)


def regions_by_loops(y, edge_index):
    """Two nodes share a region if a path joins them through their id and unlabelled nodes."""
    pieces = {}
    for label in set(y.tolist()):
        passable = (y == label) | (y < 0)
        pieces[label] = components(edge_index[:, passable[edge_index].all(0)], len(y))
    return [(k, pieces[k][i]) if k >= 0 else None for i, k in enumerate(y.tolist())]


def entropy(score, target):
    return -target * math.log(score + 1e-7) - (1 - target) * math.log(1 - score + 1e-7)


@given(seeds)
def test_equality_loss_equals_plain_loops(device, seed):
    _, adj, mask = random_dense(seed, device=device)
    eq, y = torch.rand(3, 9, 9).to(device), (torch.randint(-1, 2, (3, 9)) * 10**12).to(device)
    edge_index, batch = to_edges(adj, mask)
    region, place = regions_by_loops(y[mask], edge_index), mask.nonzero().tolist()
    terms = [
        entropy(eq[(*place[i], place[j][1])].item(), region[i] == region[j])
        for i, j in itertools.permutations(range(len(batch)), 2)
        if batch[i] == batch[j] and region[i] and region[j]
    ]
    eq[~mask] = torch.nan
    loss = equality_loss(eq.requires_grad_(), y, adj, mask)
    assert loss.item() == pytest.approx(sum(terms) / max(len(terms), 1), rel=1e-4)
    assert torch.autograd.grad(loss, eq)[0].isfinite().all()


@given(seeds, scorers, st.integers(1, 3), st.sampled_from([0, 0.5]), st.sampled_from([-1, 0]))
def test_merge_loss_equals_plain_loops(device, seed, kind, annotators, size_power, lowest):
    x, edge_index = random_graph(seed, device=device)
    y = torch.randint(lowest, 3, (annotators, 20)).to(device)
    pool = scrambled_pool(kind, x := x.double(), edge_index, rounds=3)
    regions, total, mass = [regions_by_loops(ids, edge_index) for ids in y], 0, 0
    for score, a, b in rounds_by_loops(x, edge_index, pool.scorer, rounds=3)[1]:
        draws = [[r[i] == r[j] for i in a for j in b if r[i] and r[j]] for r in regions]
        if chances := [sum(same) / len(same) for same in draws if same]:
            weight = min(len(a), len(b)) ** size_power
            total += weight * entropy(score, sum(chances) / len(chances))
            mass += weight
    loss = merge_loss(pool(x, edge_index).info, y.squeeze(0), size_power)
    assert loss.item() == pytest.approx(total / max(mass, 1), rel=1e-3)


def test_stacked_layers_give_one_mean_over_their_rounds(device):
    x, edge_index = random_graph(0, 60, device=device)
    y, pool = torch.randint(3, (60,), device=device), MergePooling(5, threshold=0.5).to(device)
    stacked = pool(*pool(*contract(x, edge_index, torch.arange(60, device=device)))).info
    pool.rounds = 2
    for loss in (partial(merge_loss, y=y), partial(task_merge_loss, x=x, y=y)):
        assert_close(loss(stacked), loss(pool(x, edge_index).info))


def test_as_many_regions_as_nodes(device):
    n = 200_000
    score = torch.tensor([0.75, 0.25], device=device).repeat(n // 2)[:-1]
    pool = MergePooling(1, rounds=2, scorer=EdgeValue())
    info = pool(torch.zeros(n, 1, device=device), path(n, device), edge_attr=score).info
    expected = -(math.log(0.25) + 2 * math.log(0.75)) / 3
    assert merge_loss(info, torch.arange(n, device=device)).item() == pytest.approx(expected, 1e-4)


def test_saturated_scores_and_empty_labels_keep_gradients_finite(device):
    x, edge_index = random_graph(0, device=device)
    pool = scramble(MergePooling(5), 100).to(device)
    for y in (torch.arange(20), torch.zeros(20), torch.full((20,), -1)):
        loss = merge_loss(pool(x, edge_index).info, y.to(device, torch.long))
        assert all(g.isfinite().all() for g in torch.autograd.grad(loss, list(pool.parameters())))
    assert loss == 0


@given(seeds, st.booleans())
def test_task_merge_loss_equals_plain_loops(device, seed, regression):
    x, edge_index = random_graph(seed, device=device)
    pool = scrambled_pool(DistanceScorer, x := x.double(), edge_index, rounds=2)
    head = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(5, 3)).to(x)
    known = (torch.rand(20) < 0.8).to(device)
    y = (torch.randn(20, 3) if regression else torch.randint(3, (20,))).to(device)
    y[~known] = torch.nan if regression else -1

    def task(nodes):
        out = head(x[nodes].mean(0))
        each = (lambda t: (out - t).square().sum()) if regression else partial(cross_entropy, out)
        return sum(each(y[i]).item() for i in nodes if known[i])

    gains = [
        (s, task(a) + task(b) - task(a + b))
        for s, a, b in rounds_by_loops(x, edge_index, pool.scorer, rounds=2)[1]
    ]
    expected = sum(abs(g) * entropy(s, g > 0) for s, g in gains) / sum(abs(g) for _, g in gains)
    loss = task_merge_loss(pool(x, edge_index).info, x, y, head)
    assert loss.item() == pytest.approx(expected, rel=1e-3)


def test_bad_labels_are_refused(device):
    x, edge_index = random_graph(0, device=device)
    info, y = MergePooling(5).to(device)(x, edge_index).info, torch.arange(20, device=device)
    with pytest.raises(ValueError, match="an id per original node"):
        merge_loss(info, y[:5])
    with pytest.raises(TypeError, match="`y` must hold integers"):
        merge_loss(info, y.float())
    with pytest.raises(ValueError, match="has no scores"):
        merge_loss(contract(x, edge_index, y).info, y)
    with pytest.raises(ValueError, match="a class beyond"):
        task_merge_loss(info, x, y)
    eq = torch.ones(2, 4, 4, device=device)
    with pytest.raises(ValueError, match="`y` must have shape"):
        equality_loss(eq, y, eq)
