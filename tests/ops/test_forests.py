import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_merge import ops
from tests.support import components, random_pairs, seeds

pytestmark = pytest.mark.usefixtures("backend")
sizes = st.integers(0, 30)


def some_edges(seed, n, device):
    torch.manual_seed(seed)
    pairs = random_pairs(n, 4, device)
    return pairs, torch.randperm(pairs.size(1))[: pairs.size(1) * 2 // 3].to(device)


@given(seeds, sizes, st.booleans())
def test_select_edges_with_ties(device, seed, n, by_smaller):
    pairs, _ = some_edges(seed, n, device)
    score, size = (torch.randint(11, (pairs.size(1),)) / 10).to(device), torch.randint(1, 4, (n,))
    best = [max(score[(pairs == node).any(0)].tolist(), default=0) for node in range(n)]
    expected = [
        round(s * 10) > 3
        and any(s == best[a] and not (by_smaller and size[a] > size[b]) for a, b in (e, e[::-1]))
        for s, e in zip(score.tolist(), pairs.T.tolist(), strict=True)
    ]
    assert ops.select_edges(score, pairs, size.to(device), 0.3, by_smaller).tolist() == expected


@given(st.lists(st.sampled_from([0.0, -0.0, 1e-30, 0.25, 0.5, 1.0])))
def test_ranking_is_a_stable_sort(device, scores):
    expected = sorted(range(len(scores)), key=lambda i: -scores[i])
    assert ops.ranking(torch.tensor(scores, device=device)).tolist() == expected


@given(seeds, sizes)
def test_components_equal_scipy(device, seed, n):
    pairs, edges = some_edges(seed, n, device)
    expected = components(pairs[:, edges], n)
    chosen = torch.isin(torch.arange(pairs.size(1), device=device), edges)
    cluster, first = ops.components(pairs, chosen, n)
    assert torch.equal(ops.components(pairs[:, edges], None, n)[0], cluster)
    assert cluster.tolist() == expected
    assert first.tolist() == [expected.index(c) for c in range(len(set(expected)))]


@given(seeds, sizes, st.none() | st.integers(1, 15))
def test_forest_and_dendrogram_equal_joining_in_turn(device, seed, n, max_size):
    pairs, edges = some_edges(seed, n, device)
    size = torch.randint(1, 4, (n,)).to(device)
    owner, totals, taken, children = list(range(n)), size.tolist(), [], []
    for edge in edges.tolist():
        a, b = (owner[node] for node in pairs[:, edge])
        if a != b and totals[a] + totals[b] <= (max_size or 1000):
            owner = [len(totals) if o in (a, b) else o for o in owner]
            totals.append(totals[a] + totals[b])
            taken.append(edge)
            children.append([a, b])
    forest = ops.spanning_forest(pairs, edges, size, max_size)
    assert forest.tolist() == taken
    actual_children, actual_totals = ops.dendrogram(pairs[:, forest], size)
    assert (actual_children.T.tolist(), actual_totals.tolist()) == (children, totals)
