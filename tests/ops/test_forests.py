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


@given(seeds, sizes, st.booleans(), st.booleans())
def test_select_edges_with_ties(device, seed, n, by_smaller, abstain):
    """Rows are powers of 3, so only equal rows are equally far from a node."""
    pairs, _ = some_edges(seed, n, device)
    score, size = torch.randint(2, 6, (pairs.size(1),)) / 10, torch.randint(1, 4, (n,))
    x, ends = 3.0 ** torch.randint(4, (n, 1)) * torch.ones(2), pairs.T.tolist()
    rank = [(s, -abs(x[a, 0] - x[b, 0])) for s, (a, b) in zip(score.tolist(), ends, strict=True)]

    def votes(node, other, edge):
        rivals = [r for r, pair in zip(rank, ends, strict=True) if node in pair]
        undecided = abstain and rivals.count(rank[edge]) > 1 and rank[edge][1] < 0
        larger = by_smaller and size[node] > size[other]
        return rank[edge] == max(rivals) and not undecided and not larger

    expected = [
        round(rank[edge][0] * 10) > 3 and bool(votes(a, b, edge) or votes(b, a, edge))
        for edge, (a, b) in enumerate(ends)
    ]
    size = size.to(device) if by_smaller else None
    chosen = ops.select_edges(score.to(device), pairs, x.to(device), size, 0.3, abstain)
    assert chosen.tolist() == expected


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
