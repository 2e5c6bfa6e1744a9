import itertools
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy as scipy_hierarchy
from scipy.spatial.distance import squareform

from pyg_merge import MergePooling, contract, grid_pairs
from tests.support import Closeness, EdgeValue, components, path, random_graph, renumber, seeds


def pool(**options):
    return MergePooling(2, scorer=Closeness(), rounds=None, **options)


def graph(seed, device, tied=False):
    x, edge_index = random_graph(seed, 30, 2, device=device)
    return x.round() if tied else x, edge_index


def assert_connected(labels, edge_index):
    inner = edge_index[:, labels[edge_index[0]] == labels[edge_index[1]]]
    assert components(inner, len(labels)) == labels.tolist()


def assert_nested(cuts):
    for fine, coarse in itertools.pairwise(cuts):
        assert len(set(zip(fine.tolist(), coarse.tolist(), strict=True))) == len(fine.unique())


@given(seeds, st.booleans(), st.sampled_from([1, 3]), st.sampled_from(["best", "all", "absorb"]))
def test_cuts_are_nested_connected_and_exact(device, seed, tied, min_size, linkage):
    x, edge_index = graph(seed, device, tied)
    tree = pool(linkage=linkage).hierarchy(x, edge_index)
    whole = components(edge_index, 30)
    most = len(tree.cut(threshold=1, min_size=min_size).unique())
    assert min_size > 1 or most == 30
    by_count = [tree.cut(num_segments=k, min_size=min_size) for k in range(31, 0, -3)]
    by_score = [tree.cut(threshold=t / 8, min_size=min_size) for t in range(8, -1, -1)]
    assert [len(c.unique()) for c in by_count] == [
        max(min(k, most), len(set(whole))) for k in range(31, 0, -3)
    ]
    assert_nested(by_count)
    assert_nested(by_score)
    for labels in by_count + by_score:
        assert_connected(labels, edge_index)
        for node, size in enumerate(labels.bincount()[labels].tolist()):
            assert size >= min(min_size, whole.count(whole[node]))


@given(seeds, st.sampled_from([0.3, 0.5, (0.8, 0.6, 0.4)]))
def test_the_default_cut_is_the_layers_partition(device, seed, threshold):
    x, edge_index = graph(seed, device)
    layer = pool(threshold=threshold)
    assert torch.equal(layer.hierarchy(x, edge_index).cut(), layer(x, edge_index).info.labels)


@given(seeds, st.booleans(), st.integers(1, 8))
def test_max_size_is_kept_and_nothing_more_fits(device, seed, tied, max_size):
    x, edge_index = graph(seed, device, tied)
    labels = pool(max_size=max_size).hierarchy(x, edge_index).cut(num_segments=1)
    size, ends = labels.bincount(), labels[edge_index]
    assert size.max() <= max_size
    assert (size[ends].sum(0)[ends[0] != ends[1]] > max_size).all()
    assert_connected(labels, edge_index)


@given(seeds, st.booleans(), st.integers(2, 9), st.integers(2, 5))
def test_a_small_segment_stays_only_if_no_neighbour_has_room(device, seed, chain, most, least):
    x, edge_index = graph(seed, device)
    edge_index = path(30, device) if chain else edge_index
    tree = pool(max_size=most).hierarchy(x, edge_index)
    cuts = [tree.cut(num_segments=count, min_size=least) for count in range(30, 0, -2)]
    assert_nested(cuts)
    for labels in (tree.cut(threshold=1, min_size=least), *cuts):
        ends = labels[edge_index]
        sizes = labels.bincount()[ends[:, ends[0] != ends[1]]]
        assert labels.bincount().max() <= most
        assert ((sizes >= least).all(0) | (sizes.sum(0) > most)).all()
        assert_connected(labels, edge_index)


@pytest.mark.parametrize("batch", [[0, 0, 0, 0], [0, 0, 2, 2]])
def test_a_batch_may_end_in_empty_graphs(device, batch):
    x, pairs = torch.randn(4, 2, device=device), torch.tensor([[0, 2], [1, 3]], device=device)
    tree = pool().hierarchy(x, pairs, torch.tensor(batch, device=device))
    assert tree.cut(num_segments=torch.tensor([1, 7, 1, 7])).tolist() == [0, 0, 1, 1]
    assert tree.to_linkage(3).shape == (0, 4)


@given(seeds, st.sampled_from([1, 3]))
def test_each_graph_of_an_unsorted_batch_is_cut_as_if_alone(device, seed, min_size):
    graphs = [graph(seed + i, device) for i in range(2)]
    x = torch.stack([g[0] for g in graphs], dim=1).flatten(0, 1)
    edge_index = torch.cat([2 * g[1] + i for i, g in enumerate(graphs)], dim=1)
    tree = pool().hierarchy(x, edge_index, torch.arange(60, device=device) % 2 * 2)
    labels = tree.cut(num_segments=torch.tensor([5, 1, 9]), min_size=min_size)
    for i, (single, count) in enumerate(zip(graphs, (5, 9), strict=True)):
        alone = pool().hierarchy(*single)
        assert renumber(labels[i::2]) == alone.cut(num_segments=count, min_size=min_size).tolist()
        assert (tree.to_linkage(2 * i) == alone.to_linkage()).all()


@given(seeds, st.booleans())
def test_scipy_cuts_the_linkage_alike(device, seed, tied):
    tree = pool().hierarchy(*graph(seed, device, tied))
    linkage = tree.to_linkage()
    assert scipy_hierarchy.is_valid_linkage(linkage) and scipy_hierarchy.is_monotonic(linkage)
    assert scipy_hierarchy.to_tree(linkage).get_count() == 30
    for threshold in (0.11, 0.43, 0.71):
        expected = scipy_hierarchy.fcluster(linkage, 1 - threshold, "distance")
        assert tree.cut(threshold).tolist() == renumber(expected)


def test_on_a_tree_with_fixed_scores_it_is_single_linkage(device):
    torch.manual_seed(0)
    score, edges = torch.rand(39), path(40)
    layer = MergePooling(1, scorer=EdgeValue(), linkage="all", threshold=0)
    tree = layer.hierarchy(
        torch.zeros(40, 1).to(device), edges.to(device), edge_attr=score.to(device)
    )
    distance = torch.full((40, 40), 9.0).fill_diagonal_(0).double()
    distance[edges[0], edges[1]] = distance[edges[1], edges[0]] = 1 - score.double()
    assert tree.to_linkage() == pytest.approx(scipy_hierarchy.single(squareform(distance)))


@given(seeds)
def test_threshold_cuts_ignore_node_order_even_with_ties(device, seed):
    x, edge_index = graph(seed, device, tied=True)
    order = torch.randperm(30).to(device)
    plain = pool().hierarchy(x.double(), edge_index)
    permuted = pool().hierarchy(x.double()[order], order.argsort()[edge_index])
    for threshold in (0.9, 0.55):
        assert renumber(plain.cut(threshold)[order]) == permuted.cut(threshold).tolist()


def test_superpixels_are_never_split_and_sizes_count_pixels(device):
    x, blocks = torch.randn(36, 2, device=device), torch.arange(36, device=device) // 3
    tree = pool().hierarchy(*contract(x, grid_pairs((6, 6), device=device), blocks))
    labels = tree.cut(num_segments=4, min_size=4)
    assert_nested([blocks, labels])
    assert torch.equal(tree.cut(threshold=1, min_size=3), blocks)
    assert min(Counter(labels.tolist()).values()) >= 6


def test_no_nodes(device):
    tree = pool().hierarchy(torch.zeros(0, 2, device=device), path(0, device))
    assert tree.cut().shape == tree.cut(num_segments=3, min_size=2).shape == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5, "num_segments": 2}, "not both"),
        ({"threshold": 2}, "between 0 and 1"),
        ({"num_segments": 0}, "at least 1"),
        ({"threshold": 300}, "num_segments=300"),
        ({"num_segments": torch.tensor([[1, 2]])}, "must be a number or have shape"),
        ({"min_size": 0}, "positive"),
    ],
)
def test_bad_cuts_are_refused(options, message, device):
    with pytest.raises(ValueError, match=message):
        pool().hierarchy(*graph(0, device)).cut(**options)
