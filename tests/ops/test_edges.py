from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_merge import ops
from tests.support import random_pairs, seeds

pytestmark = pytest.mark.usefixtures("backend")
edge_lists = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=25)


def as_tensor(edges, device):
    return torch.tensor(edges, dtype=torch.long, device=device).view(-1, 2).T


def as_list(pairs):
    return list(map(tuple, pairs.T.tolist()))


@given(edge_lists)
def test_undirected_and_directed(device, edges):
    expected = sorted({(min(e), max(e)) for e in edges if e[0] != e[1]})
    mirrored = sorted({*edges, *(e[::-1] for e in edges)})
    for form in (edges, sorted(set(edges)), mirrored, expected):
        assert as_list(ops.undirected(as_tensor(form, device), 7)) == expected
    edge_index, source = ops.directed(as_tensor(expected, device), 7)
    assert as_list(edge_index) == [e for e in mirrored if e[0] != e[1]]
    assert [expected[i] for i in source] == [(min(e), max(e)) for e in as_list(edge_index)]


@given(edge_lists, st.lists(st.integers(0, 3), min_size=7, max_size=7))
def test_quotient(device, edges, cluster):
    joined = [tuple(sorted((cluster[u], cluster[v]))) for u, v in edges]
    totals = Counter()
    for weight, (a, b) in enumerate(joined, start=1):
        if a != b:
            totals[a, b] += weight
    weights = torch.arange(1, len(edges) + 1, device=device)
    cluster = torch.tensor(cluster, device=device)
    pairs, total, edge_map = ops.quotient(as_tensor(edges, device), cluster, 4, weights)
    assert list(zip(as_list(pairs), total.tolist(), strict=True)) == sorted(totals.items())
    assert edge_map.tolist() == [sorted(totals).index(e) if e in totals else -1 for e in joined]


@given(seeds, st.integers(1, 12), st.floats(0, 1))
def test_overlap_equals_dense_dot_products(device, seed, n, density):
    torch.manual_seed(seed)
    matrix = (torch.rand(n, 9) * (torch.rand(n, 9) < density)).to(device)
    pairs, entries = random_pairs(n, device=device), matrix.nonzero().T
    actual = ops.overlap(matrix[matrix != 0], entries, pairs, n)
    assert_close(actual, (matrix[pairs[0]] * matrix[pairs[1]]).sum(1))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("num_nodes", [3, 700, 2**21 + 5])
def test_long_lists_are_sorted_as_python_sorts_them(num_nodes, mirrored, device):
    torch.manual_seed(0)
    edges = torch.randint(num_nodes, (2, 5000), device=device)
    edges = torch.cat([edges, edges.flip(0)], dim=1) if mirrored else edges
    expected = sorted({(min(u, v), max(u, v)) for u, v in edges.T.tolist() if u != v})
    assert list(map(tuple, ops.undirected(edges, num_nodes).T.tolist())) == expected
    score = (edges[0] / num_nodes).float()
    values = score.tolist()
    assert ops.ranking(score).tolist() == sorted(range(len(values)), key=lambda k: -values[k])
