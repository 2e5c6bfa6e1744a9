import itertools

import pytest
import torch
from hypothesis import given
from torch.func import functional_call
from torch.testing import assert_close

from pyg_merge import BoundaryScorer, DenseMergeConv, DenseSAGEAggregate, MergeSequential
from tests.support import Closeness, max_min, pair_score, random_dense, scramble, seeds


def paper_by_loops(scorer, x, adj, eq):
    nodes = range(len(x))
    z = [[pair_score(scorer, a, b).item() for b in x] for a in x]
    hat = [[1 - (1 - eq[i][j]) * (1 - z[i][j] * adj[i][j]) for j in nodes] for i in nodes]
    eq = [[max(hat[i][k] * hat[j][k] for k in nodes) for j in nodes] for i in nodes]
    adj = [[max(eq[i][k] * adj[j][k] for k in nodes) for j in nodes] for i in nodes]
    adj = [[max(adj[i][j], adj[j][i]) for j in nodes] for i in nodes]
    return torch.stack([sum(x[j] * eq[i][j] for j in nodes) / sum(eq[i]) for i in nodes]), adj, eq


@given(seeds)
def test_paper_mode_is_equations_1_to_6(device, seed):
    x, adj, mask = random_dense(seed, 1, 7, device=device)
    mask[0, 0] = True
    real = mask[0].nonzero()[:, 0]
    eye = torch.eye(len(real), device=device)
    state, expected = (
        (x, adj, None),
        (x[0, real], (adj[0, real][:, real] + eye).tolist(), eye.tolist()),
    )
    for _ in range(2):
        conv = scramble(DenseMergeConv(4, 5, "paper"), 2).to(device)
        state = conv(state[0], state[1], mask, state[2])
        expected = paper_by_loops(conv.scorer, *expected)
        assert_close(state.x[0, real], expected[0])
        for matrix, rows in zip(state[1:], expected[1:], strict=True):
            assert_close(matrix[0, real][:, real], x.new_tensor(rows))


@given(seeds)
def test_exact_mode_gives_an_equivalence_and_its_quotient(device, seed):
    x, adj, mask = random_dense(seed, device=device)
    convs = [scramble(DenseMergeConv(4, 5), 2) for _ in range(3)]
    states = MergeSequential(*convs).to(device).trace(x, adj, mask)
    edges = (adj + torch.eye(9, device=device)) * mask[:, :, None] * mask[:, None, :]
    for _, quotient, eq in states:
        assert torch.equal(eq, eq.mT) and torch.equal(max_min(eq, eq), eq)
        assert torch.equal(eq.diagonal(0, 1, 2), mask.float())
        assert torch.equal(quotient, max_min(max_min(eq, edges), eq))
    assert all((a.eq <= b.eq).all() for a, b in itertools.pairwise(states))


def test_a_path_keeps_its_weakest_link(device):
    x = torch.tensor([[0.0], [0.25], [1.25], [1.5]], device=device)
    adj = torch.ones(3, device=device).diag(1)
    eq = DenseMergeConv(1, scorer=Closeness())(x, adj).eq
    assert eq[0, 0].tolist() == pytest.approx([1, 0.8, 0.5, 0.5])
    merged, _, eq = DenseMergeConv(1, scorer=Closeness(), threshold=0.5)(x, adj)
    assert (merged.flatten().tolist(), eq[0, 0].tolist()) == (
        [1 / 8] * 2 + [11 / 8] * 2,
        [1, 1, 0, 0],
    )


@pytest.mark.parametrize("coalesce", ["exact", "paper"])
@pytest.mark.parametrize("boundary", [False, True])
def test_gradcheck_through_a_stack(coalesce, boundary, device):
    x, adj, mask = random_dense(3, 2, 5, 2, device)
    convs = [
        DenseMergeConv(2, 3, coalesce, scorer=BoundaryScorer(2, 0, 3) if boundary else None)
        for _ in range(2)
    ]
    model = scramble(MergeSequential(convs[0], DenseSAGEAggregate(2, 2), convs[1])).to(
        device, float
    )
    names, weights = zip(*model.named_parameters(), strict=True)

    def run(x, *weights):
        return functional_call(model, dict(zip(names, weights, strict=True)), (x, adj, mask))

    inputs = (x.double().requires_grad_(), *weights)
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True, nondet_tol=1e-12)


def test_edge_size_after_a_merge_needs_the_input_graph(device):
    x, adj, _ = random_dense(0, device=device)
    conv = DenseMergeConv(4, scorer=BoundaryScorer(4)).to(device)
    x, merged_adj, eq = conv(x, adj)
    with pytest.raises(ValueError, match="pass `input_adj`"):
        conv(x, merged_adj, eq=eq)


@pytest.mark.parametrize("coalesce", ["exact", "paper"])
def test_the_output_may_be_changed_in_place(device, coalesce):
    x, adj, _ = random_dense(0, device=device)
    conv = DenseMergeConv(4, coalesce=coalesce).to(device)
    x.requires_grad_()
    results = conv(x, adj).x.relu_(), conv(x, adj).x.relu()
    assert_close(*(torch.autograd.grad(out.sum(), x) for out in results))
