import copy
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_merge import Coarsen, DistanceScorer, MergePooling, PairScorer, grid_pairs, merge_loss
from tests.support import distance_score, path, random_graph, scramble, seeds


def context(size, edge_attr=None):
    return SimpleNamespace(size=size, edge_attr=edge_attr)


@pytest.mark.usefixtures("backend")
@given(seeds)
def test_equals_the_formula(device, seed):
    x, pairs = random_graph(seed, device=device)
    scorer, size = scramble(DistanceScorer(5, 7), 0.5).to(device), 1 + 300 * torch.rand(20) ** 6
    actual = scorer(x, pairs, context(size.to(device)))
    expected = [distance_score(scorer, x[u], x[v], size[u], size[v]) for u, v in pairs.T.tolist()]
    assert_close(actual, torch.stack(expected), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("scale", [1e-25, 1e-4, 65535, 1e25])
def test_the_scale_of_the_features_changes_nothing(scale, device):
    x, pairs = random_graph(0, device=device)
    scorer = DistanceScorer(5).to(device)
    assert_close(copy.deepcopy(scorer)(x * scale, pairs), scorer(x, pairs), rtol=1e-3, atol=1e-5)


@given(seeds)
def test_scores_fall_with_distance_and_with_size_whatever_the_weights(device, seed):
    torch.manual_seed(seed)
    scorer, step = scramble(DistanceScorer(4)).to(device), torch.randn(4, device=device)
    scorer(torch.randn(9, 4, device=device), path(9, device))
    x = torch.randn_like(step) + torch.linspace(0, 0.6, 7, device=device)[:, None] * step
    star = torch.stack([torch.zeros(6), torch.arange(1, 7)]).to(device, torch.long)
    small, large = (scorer(x.double(), star, context(x.new_full((7,), n))) for n in (1, 50))
    assert (small.diff() < 0).all() and (large < small).all()


def test_the_units_wait_for_unequal_neighbours_and_then_stay(device):
    x, pairs = random_graph(0, device=device)
    scorer = DistanceScorer(5).to(device)
    twin, loaded = copy.deepcopy(scorer), DistanceScorer(5).to(device)
    for flat in (x * 0, x * 0 + 7):
        assert (scorer(flat, pairs) > 0.99).all()
    assert torch.equal(scorer(x, pairs), expected := twin(x, pairs))
    scorer(100 * x, pairs)
    loaded(100 * x, pairs)
    loaded.load_state_dict(scorer.state_dict())
    assert torch.equal(loaded(x, pairs[:, :3]), expected[:3])
    loaded.reset_parameters()
    assert (loaded(100 * x, pairs) > 0.5).any()


def test_a_trial_run_sets_the_units_only_until_training(device):
    x, pairs = random_graph(0, device=device)
    tried = DistanceScorer(5).to(device)
    twin = copy.deepcopy(tried)
    with torch.inference_mode():
        expected = tried.eval()(x / 50, pairs)
        assert torch.equal(tried(x / 50, pairs[:, :3]), expected[:3])
    assert torch.equal(tried.train()(x, pairs), twin(x, pairs))


def test_a_call_with_borrowed_buffers_leaves_the_scorer_fresh(device):
    graph, scorer = random_graph(0, device=device), DistanceScorer(5).to(device)
    state = {name: value.clone() for name, value in scorer.state_dict().items()}
    assert torch.equal(torch.func.functional_call(scorer, state, graph), scorer(*graph))


def test_coarsening_with_a_fresh_layer_ignores_the_order_of_the_graphs():
    x, edge_index = random_graph(0)
    coarsen = Coarsen(MergePooling(5, rounds=None))
    name, (large, small) = repr(coarsen), (coarsen(Data(x * k, edge_index)) for k in (1, 64))
    assert torch.equal(large.label_index, small.label_index) and repr(coarsen) == name


@pytest.mark.parametrize(("channels", "scale"), [(1, 1e-3), (3, 1e4), (70, 1)])
def test_it_learns_from_edge_features_alone(channels, scale, device):
    torch.manual_seed(0)
    pairs, y = grid_pairs((8, 8), device=device), torch.arange(64, device=device) // 16
    x, pool = torch.ones(64, 2, device=device), MergePooling(2, rounds=None).to(device)
    edge_attr = torch.rand(pairs.size(1), channels, device=device) / 10
    edge_attr[:, -1] += y[pairs[0]] != y[pairs[1]]
    optimizer, found = torch.optim.Adam(pool.parameters(), 0.03), []
    for _ in range(150):
        optimizer.zero_grad()
        info = pool(x, pairs, edge_attr=edge_attr * scale).info
        merge_loss(info, y).backward()
        optimizer.step()
        found.append(torch.equal(info.labels, y))
    assert not found[0] and all(found[-20:])


def test_the_weights_of_release_0_1_load_by_the_changelogs_step():
    shapes = {"0.weight": (64, 8), "0.bias": (64,), "1.weight": (1, 64), "1.bias": (1,)}
    saved = {f"scorer.lins.{name}": torch.randn(shape) for name, shape in shapes.items()}
    pool = MergePooling(4, linkage="best", gate=True, scorer=PairScorer(4))
    pool.load_state_dict(saved)
    assert_close(pool.state_dict(), saved)


@pytest.mark.parametrize("weight", [2, 100, 100.5])
def test_equal_node_weights_leave_a_fresh_layers_first_round_alone(weight):
    torch.manual_seed(0)
    x, pairs = torch.randn(144, 8), grid_pairs((12, 12))
    layers = [MergePooling(8, threshold=0.5)]
    layers.append(copy.deepcopy(layers[0]))
    plain = layers[0](x, pairs).info.cluster
    weighted = layers[1](x, pairs, node_weight=torch.full((144,), weight)).info.cluster
    assert plain.max() < 100 and torch.equal(weighted, plain)


@pytest.mark.parametrize("rest", [0, 1e-9])
def test_nodes_of_no_weight_leave_the_unit_alone(rest):
    torch.manual_seed(0)
    x, pairs = torch.randn(400, 8), grid_pairs((20, 20))
    plain, weighted = MergePooling(8, threshold=0.5), MergePooling(8, threshold=0.5)
    plain(x, pairs)
    info = weighted(x, pairs, node_weight=torch.where(torch.arange(400) < 120, 1.0, rest)).info
    assert_close(weighted.scorer.units, plain.scorer.units)
    assert len(info.cluster[:100].unique()) < 50
