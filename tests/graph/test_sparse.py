import pytest
import torch
from torch.testing import assert_close

from pyg_merge import MergePooling, contract, grid_pairs, sparsify
from tests.support import Closeness, path, random_dense, to_edges


def test_contract_pools_edges_by_their_original_count(device):
    pairs = grid_pairs((2, 3), device=device)  # 01 03 12 14 25 34 45
    x, edge_attr = torch.arange(6.0, device=device)[:, None], torch.arange(7.0, device=device)
    first = contract(x, pairs, x.new_tensor([7, 7, 5, 2, 2, 9]).long(), edge_attr=edge_attr)
    assert first.edge_index.T.tolist()[:2] == [[0, 1], [0, 2]]
    assert first.info.edge_size.tolist() == [1, 2, 1, 1, 2, 1, 1, 1]
    assert first.info.edge_attr.tolist() == [2, 2, 2, 4, 2, 6, 4, 6]
    second = contract(*first[:2], x.new_tensor([0, 0, 1, 1]).long(), info=first.info)
    assert second.x.flatten().tolist() == [1, 4]
    assert second.info.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert second.info.edge_size.tolist() == [3, 3]
    assert_close(second.info.edge_attr, x.new_full((2,), (1 + 3 + 4) / 3))


def test_directions_and_repeats_are_averaged_first(device):
    edge_index = torch.tensor([[0, 2, 0, 1, 1], [2, 0, 2, 2, 1]], device=device)
    edge_attr = torch.tensor([[1], [2], [3], [10], [99]], device=device)
    x, cluster = torch.zeros(3, 1, device=device), torch.tensor([0, 0, 1], device=device)
    info = contract(x, edge_index, cluster, edge_attr=edge_attr).info
    assert (info.edge_size.tolist(), info.edge_attr.tolist()) == ([2, 2], [[6], [6]])


def test_edges_may_be_edited_between_layers(device):
    x, rows = torch.zeros(8, 1, device=device), torch.arange(8, device=device) // 2
    x, _, _, info = contract(x, grid_pairs((4, 2), device=device), rows)
    edited = torch.tensor([[3, 0, 1], [2, 3, 1]], device=device)
    after = contract(x, edited, torch.arange(4, device=device), info=info)
    assert after.edge_index.T.tolist() == [[0, 3], [2, 3], [3, 0], [3, 2]]
    assert after.info.edge_size.tolist() == [1, 2, 1, 2]


def test_a_cluster_cannot_span_graphs(device):
    ids = torch.arange(2, device=device)
    with pytest.raises(ValueError, match="covers two graphs"):
        contract(torch.zeros(2, 1, device=device), path(0, device), ids * 0, batch=ids)


def test_sparsify_closes_eq_and_feeds_the_sparse_layers(device):
    x, adj, mask = random_dense(0, device=device)
    mask[1] = False
    eq = adj / (1 + torch.cdist(x, x, p=1))
    state = sparsify(x, adj, eq, mask, threshold=0.2)
    pool = MergePooling(4, linkage="all", threshold=0.2, scorer=Closeness())
    expected = pool(x[mask], *to_edges(adj, mask))
    assert len(expected.x) < mask.sum()
    assert_close(state[:3], expected[:3])
    assert_close(state.info.edge_size, expected.info.edge_size)
    assert_close(pool(*state).info.labels, pool(*expected).info.labels)
