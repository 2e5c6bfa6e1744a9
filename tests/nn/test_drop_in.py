"""One round with no labels: its bounds, `ratio`, `reduce`, and `EdgePooling`'s arguments."""

import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import EdgePooling, GCNConv

from pyg_merge import MergePooling, SparseSequential, grid_pairs
from tests.support import EdgeValue, components, path, random_graph, seeds


def cycle(nodes, device):
    return torch.ones(nodes, 4, device=device), path(nodes + 1, device) % nodes


@pytest.mark.parametrize(("nodes", "sizes"), [(6, [6]), (60, [8] * 7 + [4])])
def test_featureless_cycles_stay_apart(nodes, sizes, device):
    assert MergePooling(4).to(device)(*cycle(nodes, device)).info.size.tolist() == sizes


@pytest.mark.parametrize("drift", [1e-6, 1, 1e6])
def test_each_node_joins_its_nearest_neighbour_however_the_scale_drifts(drift, device):
    torch.manual_seed(0)
    x, pairs = torch.randn(1024, 16, device=device), grid_pairs((32, 32), device=device)
    pool = MergePooling(16).to(device)
    with torch.no_grad():  # only the first two channels count, and their norm does not
        pool.scorer.log_gain.weight[0, 2:], pool.scorer.coefficients[2] = -30, -30
        pool.scorer.mixing.weight.zero_()
    pool(x, pairs)
    info = pool(x * drift, pairs).info
    distance = x.new_full((1024, 1024), torch.inf)
    distance[pairs[0], pairs[1]] = (x[pairs[0]] - x[pairs[1]])[:, :2].norm(dim=1)
    nearest = distance.minimum(distance.T).argmin(1)
    assert (info.labels[nearest] == info.labels).float().mean() > 0.98 and info.size.max() <= 8


def test_one_hot_features_pool_to_a_quarter_or_so(device):
    torch.manual_seed(0)
    x = torch.eye(4)[torch.multinomial(torch.tensor([0.7, 0.1, 0.1, 0.1]), 1024, True)].to(device)
    assert 150 < len(MergePooling(4).to(device)(x, grid_pairs((32, 32), device=device)).x) < 400


def test_max_size_replaces_the_default_bound(device):
    size = MergePooling(4, max_size=20).to(device)(*cycle(60, device)).info.size
    assert size.tolist() == [20] * 3


@given(seeds, st.sampled_from([0.01, 0.07, 0.1, 0.5, 0.9, 1]), st.sampled_from(["absorb", "all"]))
def test_ratio_leaves_each_graph_its_share_whatever_the_batch(device, seed, ratio, linkage):
    graphs = [random_graph(seed + n, n, degree=5, device=device) for n in (100, 1, 30)]
    pool, starts = MergePooling(5, linkage=linkage, ratio=ratio).to(device), (0, 100, 101)
    edge_index = torch.cat([g[1] + start for g, start in zip(graphs, starts, strict=True)], dim=1)
    ids = torch.tensor([7] * 100 + [2] + [10**12] * 30, device=device)
    _, _, batch, info = pool(torch.cat([x for x, _ in graphs]), edge_index, ids)
    for (x, edges), start in zip(graphs, starts, strict=True):
        share = math.ceil(Fraction(str(ratio)) * len(x))
        assert (batch == ids[start]).sum() == max(share, len(set(components(edges, len(x)))))
        labels = info.labels[start : start + len(x)]
        assert torch.equal(labels - labels[0], pool(x, edges).info.labels)


def test_ratio_makes_the_best_merges_first(device):
    x, score = torch.ones(6, 1, device=device), torch.tensor([0.1, 0.3, 0.2, 0.05, 0.4])
    pool = MergePooling(1, scorer=EdgeValue(), ratio=0.6)
    labels = pool(x, path(6, device), edge_attr=score.to(device)).info.labels
    assert labels.tolist() == [0, 1, 1, 2, 3, 3]


def test_ratio_on_ties_on_a_star_and_under_max_size(device):
    pool = MergePooling(4, ratio=0.25).to(device)
    assert pool(*cycle(64, device)).info.size.max() <= 8
    x, star = cycle(20_000, device)
    star[0] = 0
    info = pool(x, star).info
    assert len(info.size) == 5000 and len(info._record.steps) < 15
    pool.max_size = 2
    assert pool(*cycle(64, device)).info.size.tolist() == [2] * 32


@pytest.mark.parametrize("reduce", ["mean", "sum", "amax", "amin"])
@pytest.mark.parametrize("rounds", [1, None])
def test_reduce(reduce, rounds, device):
    x, edge_index = random_graph(0, device=device)
    out, _, _, info = MergePooling(5, rounds=rounds, reduce=reduce.lstrip("a")).to(device)(
        x, edge_index
    )
    rows = [getattr(x[info.cluster == c], reduce)(0) for c in range(len(out))]
    assert_close(out, torch.stack(rows))
    assert len(out) < 15


def test_dropout_varies_the_partition_in_training_only(device):
    graph = random_graph(0, 100, device=device)
    pool = MergePooling(5, dropout=0.5).to(device)
    assert not torch.equal(*(pool(*graph).info.labels for _ in range(2)))
    evaluated, pool.dropout = pool.eval()(*graph).info.labels, 0
    assert torch.equal(evaluated, pool.train()(*graph).info.labels)


def test_full_dropout_merges_nothing_unless_a_share_is_set(device):
    graph = cycle(40, device)
    left = [len(MergePooling(4, dropout=1, ratio=r).to(device)(*graph).x) for r in (None, 0.5)]
    assert left == [40, 20]


@pytest.mark.parametrize("ratio", [None, 0.5])
def test_with_no_threshold_the_gate_stays_away_from_zero(ratio, device):
    x, edge_index = random_graph(0, device=device)
    pool = MergePooling(5, gate=True, ratio=ratio).to(device)
    pool(x, edge_index)
    gate = pool(1000 * x, edge_index).info.gate
    assert len(gate) <= 10 and 0.5 <= gate.min() < 0.6


@pytest.mark.parametrize("layer", [EdgePooling, MergePooling])
def test_code_for_edge_pooling_runs(layer, device):
    x, edge_index = random_graph(0, device=device)
    batch = torch.zeros(20, dtype=torch.long, device=device)
    pool = layer(in_channels=5, dropout=0.2, add_to_edge_score=0.5).to(device)
    pool.reset_parameters()
    out, _, _, info = pool(x=x, edge_index=edge_index, batch=batch)
    back = pool.unpool(x=out, unpool_info=info)
    expected = (out / info.new_edge_score[:, None])[info.cluster], info.edge_index, info.batch
    assert_close(back, expected)
    assert_close(back[1:], (edge_index, batch))


def test_a_stack_sums_edge_weights_for_gcn(device):
    x, edge_index = random_graph(0, 60, device=device)
    weight = torch.rand(edge_index.size(1), device=device)
    model = SparseSequential(MergePooling(5), MergePooling(5, ratio=0.7)).to(device)
    out, edges, _, info = model(x, edge_index, edge_weight=weight)
    total = x.new_zeros(len(out), len(out)).index_put_(tuple(info.labels[edge_index]), weight, True)
    assert_close(info.edge_weight, total[edges[0], edges[1]])
    assert GCNConv(5, 2).to(device)(out, edges, info.edge_weight).shape == (len(out), 2)
