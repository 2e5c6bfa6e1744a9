"""Ties and wrong merges stay local, and training on small images serves crowded ones."""

import pytest
import torch

from benchmarks import crowded
from pyg_merge import MergePooling, grid_pairs
from tests.support import Closeness, components, path, renumber


class Plateau(torch.nn.Module):
    def forward(self, x, pairs, context):
        return x.new_full(pairs.shape[1:], 0.9)


@pytest.mark.parametrize("linkage", ["absorb", "best"])
@pytest.mark.parametrize("features", ["noise", "ramp", "checks"])
def test_ties_between_unlike_nodes_stay_small_in_any_node_order(linkage, features, device):
    torch.manual_seed(0)
    pairs, order = grid_pairs((40, 40), device=device), torch.randperm(1600).to(device)
    place = torch.cartesian_prod(*[torch.arange(40.0)] * 2)
    x = {"noise": torch.randn(1600, 2), "ramp": place, "checks": place.sum(1, True) % 2}[features]
    pool, x = MergePooling(-1, linkage=linkage, scorer=Plateau()), x.to(device)
    info = pool(x, pairs).info
    assert info.size.max() < 40 and (features == "checks" or len(info.size) < 800)
    assert (
        renumber(info.labels[order]) == pool(x[order], order.argsort()[pairs]).info.labels.tolist()
    )


@pytest.mark.parametrize("pattern", ["checks", "ramp"])
def test_a_run_to_the_end_does_not_crawl_through_a_pattern(pattern, device):
    x = torch.cartesian_prod(*[torch.arange(100.0, device=device)] * 2).sum(1, True)
    pool = MergePooling(1, rounds=None, threshold=0.1, scorer=Closeness())
    info = pool(x % 2 if pattern == "checks" else x, grid_pairs((100, 100), device=device)).info
    assert len(info._record.steps) < 15 and len(info.size) < 50


def test_equal_edge_features_do_not_make_ties_merge(device):
    x, cycle = torch.eye(2, device=device).repeat(30, 1), path(61, device) % 60
    pool = MergePooling(2, threshold=0).to(device)
    assert len(pool(x, cycle, edge_attr=x.new_ones(60)).x) == 60


@pytest.mark.parametrize("classes", [2, 7, 37])
def test_a_fresh_layer_keeps_one_hot_classes_apart(classes, device):
    torch.manual_seed(0)
    y, pairs = torch.randint(classes, (1024,)).to(device), grid_pairs((32, 32), device=device)
    info = (
        MergePooling(classes, rounds=None).to(device)(torch.eye(classes).to(device)[y], pairs).info
    )
    assert info.labels.tolist() == components(pairs[:, y[pairs[0]] == y[pairs[1]]], 1024)


def test_huge_features_leave_later_rounds_finite(device):
    x = torch.linspace(1e25, 9e25, 30, device=device)[:, None]
    assert len(MergePooling(1, rounds=None, scorer=Plateau())(x, path(30, device)).x) == 1


def test_a_strong_boundary_parts_clusters_whose_means_look_alike(device):
    ramp = torch.arange(20.0, device=device)[:, None] / 10
    x = torch.cat([ramp - 0.6, ramp])  # the means are 0.6 apart, and the ends 1.3
    pool = MergePooling(1, linkage="all", rounds=None, threshold=0.6, scorer=Closeness())
    assert pool(x, path(40, device)).info.size.tolist() == [20, 20]
    assert len(pool(x.view(2, 20).mean(1, True), path(2, device)).x) == 1


def test_a_dense_model_neither_snowballs_nor_shatters_on_a_noisier_image():
    model = crowded.train(crowded.MERGES["Dense"], 1, 700)
    data = crowded.grid_cells((160, 160), 30, seed=0)
    assert crowded.score(model, data, data.x + 1.5 * torch.randn(data.x.shape))[0] > 0.8


@pytest.mark.parametrize("name", ["Sparse", "Sparse, PairScorer", "Dense"])
def test_training_on_small_images_serves_a_crowded_one(name):
    data = crowded.grid_cells((128, 128), 200, seed=0)
    models = [crowded.train(crowded.MERGES[name], 1, steps) for steps in (1, 700)]
    x = data.x + torch.randn(data.x.shape)
    (before, _), (after, segments) = (crowded.score(model, data, x) for model in models)
    assert before < 0.7 and after > 0.9 and segments < 2
