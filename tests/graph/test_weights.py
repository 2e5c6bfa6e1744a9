"""A node or an edge of weight k acts as k that have merged, in any unit."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

from pyg_merge import (
    BoundaryScorer,
    Coarsen,
    MergePooling,
    SAGEAggregate,
    SparseSequential,
    contract,
    grid_edge_index,
    merge_loss,
    task_merge_loss,
)
from pyg_merge.datasets import Voronoi
from tests.support import Closeness, EdgeValue, path, random_graph, scramble, seeds

pytestmark = pytest.mark.usefixtures("backend")


class Unchecked(Closeness):
    """It reads the sizes, so that later rounds are not held to the first."""

    def forward(self, x, pairs, context):
        return super().forward(x, pairs, context) + 0 * context.size.sum()


def superpixels(seed, device):
    """Pixels, and the state of a contraction into runs along their rows."""
    torch.manual_seed(seed)
    edge_index = grid_edge_index((6, 8), device=device)
    runs = ((torch.rand(48) < 0.5) | (torch.arange(48) % 8 == 0)).cumsum(0).to(device)
    x, edge_attr = torch.randn(48, 3).to(device), torch.rand(edge_index.size(1), 2).to(device)
    return x, contract(x, edge_index, runs, edge_attr=edge_attr)


def as_weights(state):
    info = state.info
    return {"edge_attr": info.edge_attr, "edge_weight": info.edge_size, "node_weight": info.size}


@given(seeds, st.booleans(), st.sampled_from([None, 7]))
def test_weights_act_as_the_merges_that_they_count(device, seed, default, max_size):
    _, state = superpixels(seed, device)
    scorer = None if default else scramble(BoundaryScorer(3, 2), 2)
    pool = MergePooling(3, rounds=None, threshold=0.3, scorer=scorer, max_size=max_size).to(device)
    expected, found = pool(*state), pool(*state[:3], **as_weights(state))
    assert torch.equal(found.info.cluster, expected.info.cluster)
    assert torch.equal(found.info.size, expected.info.size)
    assert found.info.edge_weight.tolist() == expected.info.edge_size.tolist()
    torch.testing.assert_close(found.x, expected.x)
    torch.testing.assert_close(found.info.edge_attr, expected.info.edge_attr)


@given(seeds, st.sampled_from([1, 0.37, 1e-9, 1e20]))
def test_means_and_sums_match_plain_loops(device, seed, unit):
    x, edge_index = random_graph(seed, device=device)
    area, length = (torch.rand(n).to(device) * unit for n in (len(x), edge_index.size(1)))
    attr, ids = torch.randn_like(length), torch.randint(4, (len(x),)).to(device)
    out, edges, _, info = contract(x, edge_index, ids, None, None, attr, length, area)
    for cluster, row in enumerate(out):
        own = info.cluster == cluster
        assert info.size[cluster].item() == pytest.approx(area[own].sum().item(), rel=1e-5, abs=0)
        torch.testing.assert_close(row, area[own] @ x[own] / area[own].sum())
    torch.testing.assert_close(info.pool(x), out)
    for place, ends in enumerate(edges.T):
        own = (info.cluster[edge_index] == ends[:, None]).all(0)
        assert info.edge_size[place] == own.sum()
        torch.testing.assert_close(
            info.edge_attr[place], length[own] @ attr[own] / length[own].sum()
        )


@given(seeds, st.sampled_from([1, 2**-10 * 1.25]))
def test_losses_count_the_weights(device, seed, unit):
    pixels, state = superpixels(seed, device)
    y = torch.randint(-1, 3, (len(state.x),)).to(device)
    pool = MergePooling(3, rounds=3, scorer=Unchecked(), threshold=0.2)
    merged = pool(*state).info
    weighted = pool(*state[:3], node_weight=state.info.size * unit).info
    labels = state.info.labels
    torch.testing.assert_close(merge_loss(weighted, y, 0.5), merge_loss(merged, y[labels], 0.5))
    torch.testing.assert_close(
        task_merge_loss(weighted, state.x, y), task_merge_loss(merged, pixels, y[labels])
    )


@pytest.mark.parametrize("scorer", [None, Closeness()])
def test_the_unit_of_an_area_does_not_matter(device, scorer):
    data = Voronoi(1, 24, noise=0.5)[0].to(device)
    area = (torch.rand(576, generator=torch.Generator().manual_seed(0)) + 0.5).to(device)
    found = []
    for unit in (2.0**-20, 1, 2.0**12):
        torch.manual_seed(0)
        pool = MergePooling(32, rounds=None, scorer=scorer, threshold=0.04 if scorer else 0.5)
        found.append(pool.to(device)(data.x, data.edge_index, node_weight=area * unit).info.labels)
    assert 1 < found[0].max() < 100
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


def test_size_limits_count_the_weights(device):
    x, area = torch.zeros(20, 1, device=device), torch.full((20,), 0.1, device=device)
    given = {"edge_attr": torch.linspace(0.9, 0.6, 19, device=device), "node_weight": area}
    pool = MergePooling(1, rounds=None, scorer=EdgeValue(), max_size=0.5)
    assert pool(x, path(20, device), **given).info.size.tolist() == pytest.approx([0.5] * 4)
    tree = MergePooling(1, scorer=EdgeValue()).hierarchy(x, path(20, device), **given)
    assert tree.max_segments() == tree.max_segments(0.1) == 20
    assert tree.cut(threshold=1, min_size=0.25).bincount().min() >= 3


def test_a_weight_of_zero_counts_for_nothing_unless_all_are(device):
    x, weight = torch.tensor([[1.0], [5], [2], [4]]), torch.tensor([0, 3, 0, 0])
    given = (t.to(device) for t in (x, path(4), torch.tensor([0, 0, 1, 1])))
    state = contract(*given, node_weight=weight.to(device))
    assert state.x.flatten().tolist() == [5, 3]
    assert state.info.size.tolist() == [3, 0]


def test_labels_of_no_weight_teach_nothing():
    weight = torch.tensor([1.0, 0, 0, 2, 1])
    info = MergePooling(1)(torch.randn(5, 1), path(5), node_weight=weight).info
    losses = [merge_loss(info, torch.tensor([0, a, b, 1, 1])) for a, b in ((0, 0), (7, 1))]
    assert losses[0] == losses[1]


def test_a_stack_carries_the_weights_on(device):
    _, state = superpixels(0, device)
    layers = SAGEAggregate(3, 3), MergePooling(3), SAGEAggregate(3, 3), MergePooling(3)
    model = SparseSequential(*layers).to(device)
    expected, found = model(*state), model(*state[:3], **as_weights(state))
    torch.testing.assert_close(found.x, expected.x)
    assert found.info.size.sum() == 48


def test_gradients_with_weights(device):
    x, edge_index = random_graph(0, 10, 2, device=device)
    weight, ids = torch.rand(10, device=device), torch.arange(10, device=device) % 3
    assert torch.autograd.gradcheck(
        lambda x: contract(x, edge_index, ids, node_weight=weight).x, x.double().requires_grad_()
    )


def test_coarsen_votes_and_averages_by_weight():
    data = Data(torch.zeros(3, 1), path(3), y=torch.tensor([1, 1, 0]), pos=torch.eye(3))
    data.node_weight = torch.tensor([0.25, 0.25, 1.5])
    coarse = Coarsen(MergePooling(1, rounds=None))(data)
    assert coarse.y.tolist() == [0]
    assert coarse.pos.tolist() == [[0.125, 0.125, 0.75]]
    assert coarse.node_weight.tolist() == coarse.node_size.tolist() == [2]


@pytest.mark.parametrize("weight", [[1, -1, 1], [1, torch.nan, 1], [1, torch.inf, 1], [1, 1]])
def test_bad_weights_are_refused(weight):
    with pytest.raises(ValueError, match="node_weight"):
        MergePooling(1)(torch.randn(3, 1), path(3), node_weight=torch.tensor(weight))
