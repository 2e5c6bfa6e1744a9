"""Each Triton form against its reference."""

import inspect

import pytest
import torch
from torch.testing import assert_close

from pyg_merge.ops.reference import (
    dense,
    distances,
    edges,
    forests,
    matrices,
    means,
    scores,
    selection,
)
from tests.cuda.graphs import GRAPHS
from tests.support import distance_inputs, path, random_pairs


def scorer_inputs(device, nodes, count, channels, hidden):
    shapes = (hidden, 2 * channels), (hidden,), (1, hidden), (1,)
    weights = [torch.randn(shape, device=device) / shape[-1] ** 0.5 for shape in shapes]
    x = torch.randn(channels, nodes, device=device).T
    return x, torch.randint(max(nodes, 1), (count, 2), device=device).T, weights


def symmetric(values):
    upper = values.triu(1)
    return upper + upper.mT + torch.eye(values.size(1), device=values.device)


def assert_same(forms, reference, *args, **tolerance):
    expected = reference(*args)
    assert_close(getattr(forms, reference.__name__)(*args), expected, **tolerance)
    return expected


def test_forms_have_the_signatures_of_their_references(forms):
    modules = dense, distances, edges, forests, matrices, means, scores, selection
    references = {name: form for module in modules for name, form in vars(module).items()}
    for name in forms.__all__:
        assert inspect.signature(getattr(forms, name)) == inspect.signature(references[name])


@pytest.mark.parametrize(
    "sizes", [(0, 0, 3, 5), (4, 0, 3, 5), (1, 1, 1, 1), (67, 71, 19, 67), (9, 64, 32, 64)]
)
def test_pair_scores_and_every_gradient(forms, device, sizes):
    x, pairs, weights = scorer_inputs(device, *sizes)
    grad = torch.randn(pairs.size(1), device=device)
    wide = x.double(), pairs, [weight.double() for weight in weights]
    assert_close(forms.pair_scores(x, pairs, weights), scores.pair_scores(*wide).float())
    expected = scores.pair_scores_backward(grad.double(), *wide)
    assert_close(forms.pair_scores_backward(grad, x, pairs, weights), [g.float() for g in expected])


@pytest.mark.parametrize("hidden", [7, 131])
def test_equal_pairs_tie_in_any_place_and_order(forms, device, hidden):
    rows, _, weights = scorer_inputs(device, 2, 0, 19, hidden)
    x, pairs = rows.repeat(37, 1), path(74, device)
    assert len(scores.pair_scores(x, pairs, weights).unique()) == 1
    if device.type == "cpu":  # the interpreter's `dot` is NumPy's, which rounds rows differently
        x, weights[0] = ((t * 64).round() / 64 for t in (x, weights[0]))
    assert len(forms.pair_scores(x, pairs, weights).unique()) == 1


def test_a_graph_scores_the_same_inside_a_large_one(forms, device, monkeypatch):
    x, pairs, weights = scorer_inputs(device, 67, 71, 19, 35)
    if device.type == "cpu":  # as above
        x, weights[0] = ((t * 64).round() / 64 for t in (x, weights[0]))
    alone = forms.pair_scores(x, pairs, weights)
    monkeypatch.setitem(forms.pair_scores.__globals__, "_MANY", 0)
    assert torch.equal(forms.pair_scores(x, pairs, weights), alone)


def test_a_nan_weight_reaches_the_scores(forms, device):
    x, pairs, weights = scorer_inputs(device, 5, 7, 3, 5)
    weights[0][2, 1] = torch.nan
    assert forms.pair_scores(x, pairs, weights).isnan().all()


@pytest.mark.parametrize("sizes", [(0, 0, 3, 5), (1, 1, 1, 1), (67, 71, 19, 67), (9, 64, 40, 32)])
@pytest.mark.parametrize("full", [False, True])
def test_distance_scores_and_every_gradient(forms, device, sizes, full):
    x, pairs, size, stretch, *rest = distance_inputs(*sizes, device=device)
    given = x, pairs, size, stretch if full else None
    _, *saved = assert_same(forms, distances.distance_scores, *given, *rest, rtol=1e-4, atol=1e-6)
    grad, other = torch.randn(2, pairs.size(1), device=device)
    for grads in ((grad, other if full else None), (None, other)):
        arguments = *given, *saved, *grads, full, *rest
        assert_same(forms, distances.distance_gradients, *arguments, rtol=1e-3, atol=1e-4)


def test_equal_pairs_have_equal_distances(forms, device):
    if device.type == "cpu":
        pytest.skip("the interpreter's `dot` rounds a row by its position")
    rows, _, size, _, *rest = distance_inputs(2, 0, 19, 35, device=device)
    arguments = rows.repeat(137, 1), path(274, device), size.repeat(137), None, *rest
    assert len(forms.distance_scores(*arguments)[0].unique()) == 1


@pytest.mark.parametrize("by_smaller", [False, True])
@pytest.mark.parametrize("threshold", [-1.0, 0.0, 0.6, 1.0])
@pytest.mark.parametrize("count", [0, 1, 601])
def test_select_edges(forms, device, count, threshold, by_smaller):
    levels = torch.tensor([-torch.inf, -0.0, 0, 1e-30, 0.6, 0.7, 0.9, 1], device=device)
    score = levels[torch.randint(len(levels), (count,), device=device)]
    size = torch.randint(1, 4, (401,), device=device)
    x = torch.randint(-1, 2, (401, 11), device=device) * (size[:, None] - 1) / 3
    pairs, size = torch.randint(401, (2, count), device=device), size if by_smaller else None
    for abstain in (False, True):
        assert_same(forms, selection.select_edges, score, pairs, x, size, threshold, abstain)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("n", [0, 1, 2, 259])
def test_components(forms, device, graph, n):
    pairs = graph(n, device)
    for chosen in (None, torch.arange(pairs.size(1), device=device) % 7 > 0):
        assert_close(forms.components(pairs, chosen, n), forests.components(pairs, chosen, n))


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("max_size", [None, 1, 9])
def test_spanning_forest(forms, device, graph, max_size, monkeypatch):
    pairs, size = graph(41, device), torch.randint(1, 4, (41,), device=device)
    order = torch.randperm(pairs.size(1), device=device)
    for count in (0, 20, 41):
        assert_same(forms, forests.spanning_forest, pairs, order[:count], size, max_size)
    monkeypatch.setattr(forms.forest, "_LONGEST", 0)
    assert_same(forms, forests.spanning_forest, pairs, order, size, max_size)


def test_a_long_path_makes_a_shallow_tree(forms, device, launches):
    n = 2**10
    forms.components(path(n, device), None, n)
    links = next(args[0][0] for function, args, _ in launches if function.__name__ == "_unite")
    node = torch.arange(n, device=device)
    for _ in range(4 * 10):
        node = node ^ links[node]
    assert len(node.unique()) == 1


@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (1, 1), (1031, 1), (131, 5), (67, 35)])
def test_segment_mean(forms, device, shape):
    x = torch.randn(shape, device=device)
    group, weight = (torch.randint(*span, shape[:1], device=device) for span in ((-1, 6), (0, 9)))
    for groups in (group, group.sort().values):
        mean, total = means.segment_mean(x, groups, weight, 7)
        assert_close(forms.segment_mean(x, groups, weight, 7), (mean, total))
        assert_same(forms, means.segment_mean_backward, mean, groups, weight, total)


@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (1, 1), (131, 5), (37, 35)])
def test_neighbor_mean(forms, device, shape):
    x, pairs = torch.randn(shape, device=device), random_pairs(shape[0], device=device)
    weight = torch.randint(1, 9, shape[:1], device=device)
    _, total = assert_same(forms, means.neighbor_mean, x, pairs, weight)
    assert_same(forms, means.neighbor_mean_backward, x, pairs, weight, total)


@pytest.mark.parametrize(
    ("count", "clusters"), [(0, 0), (0, 3), (5, 1), (601, 9), (601, 2000), (601, 50_000)]
)
def test_quotient(forms, device, count, clusters):
    cluster = torch.randint(max(clusters, 1), (41 * (clusters > 0),), device=device)
    cluster[:2] = clusters - 1 - torch.arange(2, device=device)[: len(cluster)] * (clusters > 1)
    pairs, weight = (torch.randint(41, shape, device=device) for shape in ((2, count), (count,)))
    assert_same(forms, edges.quotient, pairs, cluster, clusters, weight)


@pytest.mark.parametrize("n", [0, 2, 1500])
def test_undirected(forms, device, n):
    pairs = random_pairs(n, device=device)
    both = edges.directed(pairs, n)[0]
    loops = torch.cat([both, both[:1].expand(2, -1)], dim=1).unique(dim=1)
    for edge_index in (pairs, both, loops, both[:, 1:], both[:, :-1], both.flip(1), pairs.flip(0)):
        assert_same(forms, edges.undirected, edge_index, n)


@pytest.mark.parametrize("density", [0, 0.1, 0.9])
def test_overlap(forms, device, density):
    entries = (torch.rand(67, 23, device=device) < density).nonzero().T
    value = torch.rand(entries.size(1), device=device)
    assert_same(forms, edges.overlap, value, entries, random_pairs(67, 9, device), 67)


@pytest.mark.parametrize("sizes", [(0, 3, 0, 5, 5), (71, 19, 15, 33, 7), (9, 1, 0, 65, 3)])
def test_boundary_scores(forms, device, sizes):
    count, channels, edge_channels, first, second = sizes
    shapes = (first, channels + edge_channels + 3), (second, first), (1, second)
    weights = [torch.randn(s, device=device) / 4 for shape in shapes for s in (shape, shape[:1])]
    shapes = (11, channels), (11,), (count,), (count, edge_channels)
    x, *context = (torch.randn(shape, device=device) for shape in shapes)
    pairs = torch.randint(11, (2, count), device=device)
    assert_same(forms, scores.boundary_scores, x, pairs, *context, weights)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 1, 1), (3, 37, 37)])
def test_matrices_with_ties(forms, device, shape):
    matrix, grad = torch.randint(5, shape, device=device) / 3, torch.randn(shape, device=device)
    for mask in (None, torch.rand(shape[:2], device=device) < 0.5):
        assert_same(forms, matrices.symmetrize, matrix, mask)
    assert_same(forms, matrices.symmetrize_backward, grad, matrix)
    pairs = matrices.dense_pairs(matrix)
    eq, adj = (symmetric(torch.randint(4, shape, device=device) / 3) for _ in range(2))
    score = torch.randint(4, pairs.shape[1:], device=device) / 3
    for paper in (False, True):
        assert_same(forms, matrices.raise_equality, eq, adj, score, pairs, paper)
        results = []
        for form in (forms, matrices):
            deq, dadj, dscore = form.raise_equality_backward(grad, eq, adj, score, pairs, paper)
            results.append([deq + deq.mT, dadj + dadj.mT, dscore])
        assert_close(*results)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 1, 1), (3, 7, 7), (1, 67, 67)])
@pytest.mark.parametrize("levels", [3, 2**20], ids=["ties", "distinct"])
def test_max_times(forms, device, shape, levels):
    a, b = torch.randint(levels, (2, *shape), device=device).mT / levels
    _, winner = assert_same(forms, dense.max_times, a, b, rtol=0, atol=0)
    assert_same(forms, dense.max_times_backward, torch.randn_like(a), a, b, winner)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 1, 1), (3, 7, 7)])
def test_closure_with_ties_and_masked_nodes(forms, device, shape):
    eq, adj = (symmetric(torch.randint(-4, 4, shape, device=device).relu() / 3) for _ in range(2))
    for matrix in (eq, adj):
        matrix[1:, -1:], matrix[1:, :, -1:] = 0, 0
    *values, eq_source, adj_source = forms.closure(eq, adj)
    assert_close(values, dense.closure(eq, adj)[:2], rtol=0, atol=0)
    inputs = torch.cat([eq.flatten(1), adj.flatten(1)], dim=1)
    for value, source in zip(values, (eq_source, adj_source), strict=True):
        assert torch.equal(inputs.gather(1, source.flatten(1).long()), value.flatten(1))


@pytest.mark.parametrize(("batch", "n"), [(3, 6), (1, 67)])
def test_closure_and_both_gradients(forms, device, batch, n):
    distinct = torch.randperm(2 * batch * n * n, device=device).view(2, batch, n, n)
    eq, adj = map(symmetric, distinct / distinct.numel())
    adj.diagonal(0, 1, 2).zero_()  # or it would decide every entry of the quotient
    grads = torch.randn(2, batch, n, n, device=device)
    results, loose = [], {"rtol": 1e-4, "atol": 1e-4}
    for form in (forms.closure, dense.closure):
        *values, eq_source, adj_source = form(eq, adj)
        gradients = assert_same(
            forms, dense.closure_backward, *grads, eq_source, adj_source, **loose
        )
        results.append([*values, *(g + g.mT for g in gradients)])  # mirrored entries are one input
    assert_close(*results, **loose)


def test_cpu_tensors_need_the_interpreter(forms, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match="TRITON_INTERPRET=1"):
        forms.max_times(torch.ones(1, 2, 2), torch.ones(1, 2, 2))
