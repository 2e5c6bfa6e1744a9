from itertools import product

import pytest
import torch
from torch.autograd import gradcheck

from pyg_merge import DenseMergeConv, binary_loss, grid_adjacency, paper_loss, region_targets

MODES = ["exact", "paper"]
NODES = 7


def problem(seed):
    """Random graphs, with ids that repeat across separate pieces, and padding."""
    torch.manual_seed(seed)
    input_adj = (torch.rand(3, NODES, NODES) < 0.25).double()
    mask = torch.arange(NODES) < torch.tensor([[NODES], [5], [1]])
    eq, adj = torch.rand(2, 3, NODES, NODES, dtype=torch.float64)
    return eq, adj, torch.randint(3, (3, NODES)) * 50, input_adj, mask


def loop_targets(y, input_adj, n, coalesce):
    """The regions, and the entries that are 1 in the target adjacency, of one graph."""
    pairs = list(product(range(n), repeat=2))
    edges = {(i, j) for i, j in pairs if i == j or input_adj[i, j] or input_adj[j, i]}
    region = [{i} for i in range(n)]
    for _, (i, j) in product(range(n), edges):
        if y[i] == y[j]:
            region[i] |= region[j]

    def touch(left, right):
        return any(pair in edges for pair in product(left, right))

    if coalesce == "exact":
        return region, {(i, j) for i, j in pairs if touch(region[i], region[j])}
    return region, {(i, j) for i, j in pairs if touch(region[i], [j]) or touch([i], region[j])}


@pytest.mark.parametrize("coalesce", MODES)
@pytest.mark.parametrize("seed", range(4))
def test_targets_and_loss_match_loops(seed, coalesce):
    eq, adj, y, input_adj, mask = problem(seed)
    want_adj, want_eq = torch.zeros(2, *eq.shape)
    total = weights = 0
    for g, n in enumerate(mask.sum(1).tolist()):
        region, adjacent = loop_targets(y[g], input_adj[g], n, coalesce)
        for i, j in product(range(n), repeat=2):
            entry = g, i, j
            want_eq[entry], want_adj[entry] = j in region[i], (i, j) in adjacent
            weight = 1 / (len(region[i]) * len(region[j]))
            total += weight * (abs(eq[entry] - want_eq[entry]) + abs(adj[entry] - want_adj[entry]))
            weights += weight
    targets = region_targets(y, input_adj, mask, coalesce)
    torch.testing.assert_close(targets, (want_adj, want_eq))
    torch.testing.assert_close(paper_loss(eq, adj, y, input_adj, mask, coalesce), total / weights)


def test_targets_broadcast_either_argument():
    _, _, y, input_adj, _ = problem(0)
    ids, graph = y[:1].expand_as(y), input_adj[:1].expand_as(input_adj)
    torch.testing.assert_close(region_targets(y[0], input_adj), region_targets(ids, input_adj))
    torch.testing.assert_close(region_targets(y, input_adj[:1]), region_targets(y, graph))


class SameFeature(torch.nn.Module):
    def forward(self, x, pairs, context):
        return ((x[pairs[0], 0] - x[pairs[1], 0]).abs() < 0.5).float()


@pytest.mark.parametrize("coalesce", MODES)
def test_a_perfect_merge_reaches_the_targets(coalesce):
    y = torch.tensor([0, 0, 1, 2, 0, 1, 2, 2, 3])  # no region is more than two hops across
    grid = grid_adjacency((3, 3))
    conv = DenseMergeConv(1, coalesce=coalesce, scorer=SameFeature())
    _, adj, eq = conv(y[:, None].float(), grid)
    torch.testing.assert_close((adj, eq), region_targets(y, grid, coalesce=coalesce))
    assert paper_loss(eq, adj, y, grid, coalesce=coalesce) == 0


def test_unlabelled_nodes_merge_with_nothing_and_cost_nothing():
    y, full = torch.tensor([4, 4, -1, -1]), torch.ones(4, 4)
    target = region_targets(y, full)[1]
    assert torch.equal(target[0], torch.block_diag(torch.ones(2, 2), torch.eye(2)))
    eq, adj = torch.rand(2, 4, 4)
    want = paper_loss(eq[:2, :2], adj[:2, :2], y[:2], full[:2, :2])
    torch.testing.assert_close(paper_loss(eq, adj, y, full), want)
    assert paper_loss(eq, adj, torch.full((4,), -1), full) == 0


def test_padding_never_reaches_a_loss_or_its_gradient():
    eq, adj, y, input_adj, mask = problem(0)
    padding = ~(mask[:, :, None] & mask[:, None, :])

    def outcome(fill):
        e, a = (m.masked_fill(padding, fill).requires_grad_() for m in (eq, adj))
        loss = paper_loss(e, a, y, input_adj, mask) + binary_loss(e, mask)
        return loss, *torch.autograd.grad(loss, (e, a))

    torch.testing.assert_close(outcome(torch.nan), outcome(0))


def test_gradients():
    eq, adj, y, input_adj, mask = problem(1)
    inputs = eq.requires_grad_(), adj.requires_grad_()
    assert gradcheck(lambda e, a: paper_loss(e, a, y, input_adj, mask), inputs, fast_mode=True)
    assert gradcheck(lambda e: binary_loss(e, mask, 0.3), eq, fast_mode=True)


def test_binary_loss_matches_loops():
    eq, *_, mask = problem(2)
    terms = [
        4 * eq[g, i, j] * (1 - eq[g, i, j])
        for g, n in enumerate(mask.sum(1).tolist())
        for i, j in product(range(n), repeat=2)
        if i != j
    ]
    torch.testing.assert_close(binary_loss(eq, mask, 0.3), 0.3 * sum(terms) / len(terms))
    assert binary_loss(eq.round()) == binary_loss(eq, progress=0) == 0
    assert binary_loss(torch.full((2, 3, 3), 0.5)) == 1


def test_binary_loss_pushes_each_entry_to_its_nearer_end():
    matrix = torch.tensor([[1, 0.4], [0.6, 1]], requires_grad=True)
    binary_loss(matrix).backward()
    assert matrix.grad.sign().tolist() == [[0, 1], [-1, 0]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_losses_are_formed_in_float32(dtype):
    eq, adj, y, input_adj, mask = problem(3)
    eq, adj = eq.to(dtype), adj.to(dtype)
    want = paper_loss(eq.float(), adj.float(), y, input_adj, mask), binary_loss(eq.float())
    with torch.autocast("cpu", dtype):
        got = paper_loss(eq, adj, y, input_adj, mask), binary_loss(eq)
    torch.testing.assert_close(got, want)


EYE, IDS = torch.eye(3), torch.arange(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paper_loss(EYE, torch.eye(4), IDS, EYE), "`adj` must have shape"),
        (lambda: paper_loss(EYE, EYE * torch.nan, IDS, EYE), "NaN"),
        (lambda: paper_loss(EYE, EYE, IDS, EYE, coalesce="full"), "`coalesce`"),
        (lambda: region_targets(IDS[0], EYE), "`y` must have shape"),
        (lambda: region_targets(IDS, torch.eye(4)), "`input_adj` must have shape"),
        (lambda: binary_loss(torch.ones(2, 3)), "`matrix` must have shape"),
        (lambda: binary_loss(EYE * torch.nan), "NaN"),
        (lambda: binary_loss(EYE, progress=2), "`progress`"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
