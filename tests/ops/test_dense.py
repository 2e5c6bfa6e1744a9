import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_merge import ops
from tests.support import max_min, seeds

pytestmark = pytest.mark.usefixtures("backend")


def sparse_matrix(n, density, device):
    return (torch.rand(2, n, n) * (torch.rand(2, n, n) < density)).to(device).requires_grad_()


def symmetric(matrix):
    upper = matrix.triu(1)
    return upper + upper.mT + torch.eye(matrix.size(1), device=matrix.device)


def assert_same_gradients(actual, expected, inputs):
    """Compare where the inputs are not 0: which of several zeros wins a tie is arbitrary."""
    grads = [torch.randn_like(out) for out in expected]
    both = (torch.autograd.grad(o, inputs, grads, retain_graph=True) for o in (actual, expected))
    for tensor, mine, theirs in zip(inputs, *both, strict=True):
        assert_close(mine[tensor != 0], theirs[tensor != 0], atol=1e-4, rtol=1e-4)


@given(seeds, st.integers(1, 21), st.floats(0, 1))
def test_closure_equals_repeated_squaring(device, seed, n, density):
    torch.manual_seed(seed)
    inputs = sparse_matrix(n, density, device), sparse_matrix(n, density, device)
    closed, adj = eq, _ = [symmetric(matrix) for matrix in inputs]
    for _ in range(n.bit_length()):
        closed = max_min(closed, closed)
    expected = closed, max_min(max_min(closed, adj), closed)
    actual = ops.closure(eq, adj)
    assert_close(actual, expected, atol=0, rtol=0)
    assert_same_gradients(actual, expected, inputs)


@pytest.mark.parametrize("n", [1, 7, 64, 67, 131])
@pytest.mark.parametrize("density", [0.05, 1])
def test_max_times_equals_broadcasting(n, density, device):
    torch.manual_seed(0)
    a, b = sparse_matrix(n, density, device), sparse_matrix(n, density, device)
    actual, expected = ops.max_times(a, b), (a[:, :, :, None] * b[:, None]).amax(2)
    assert torch.equal(actual, expected)
    assert_same_gradients([actual], [expected], (a, b))


@pytest.mark.parametrize("n", [1, 5, 19])
def test_symmetrize(n, device):
    torch.manual_seed(0)
    matrix = (torch.randint(4, (2, n, n)) * 0.4).to(device).requires_grad_()
    eye = torch.eye(n, dtype=torch.bool, device=device)
    expected = torch.where(eye, 1, matrix.maximum(matrix.mT).clamp(max=1))
    actual = ops.symmetrize(matrix, None)
    assert torch.equal(actual, expected)
    assert_same_gradients([actual], [expected], [matrix])


@pytest.mark.parametrize("n", [1, 5, 19])
def test_dense_pairs(n, device):
    torch.manual_seed(0)
    matrix = sparse_matrix(n, 0.3, device).detach()
    assert torch.equal(ops.dense_pairs(matrix), torch.block_diag(*matrix.triu(1)).nonzero().T)


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("n", [1, 5, 37])
def test_raise_equality_with_ties_and_missing_edges(n, paper, device):
    torch.manual_seed(0)
    leaves = [(torch.randint(5, (2, n, n), device=device) / 4).requires_grad_() for _ in range(3)]
    eq, adj, score = map(symmetric, leaves)
    scored = (torch.rand(2, n, n, device=device) < 0.7).triu(1)
    raised = eq + (1 - eq) * (score * adj) if paper else eq.maximum(score.minimum(adj))
    expected = torch.where((scored | scored.mT) & (adj > 0), raised, eq)
    actual = ops.raise_equality(eq, adj, score[scored], ops.dense_pairs(scored.float()), paper)
    assert torch.equal(actual, expected)
    assert_same_gradients([actual], [expected], leaves)


@pytest.mark.parametrize("n", [1, 5, 70])
def test_region_entropy_with_saturated_scores(n, device):
    torch.manual_seed(0)
    eq = (torch.randint(9, (2, n, n), device=device) / 8).requires_grad_()
    region = torch.randint(-1, 3, (2, n), dtype=torch.int32, device=device)
    g, i, j = ((region[:, :, None] >= 0) & (region[:, None] >= 0)).nonzero().T
    chance = torch.where(region[g, i] == region[g, j], eq[g, i, j], 1 - eq[g, i, j])
    expected, actual = -(chance[i != j] + 1e-7).log().sum(), ops.region_entropy(eq, region)
    assert_close(actual, expected, rtol=1e-5, atol=0)
    assert_same_gradients([actual], [expected], [eq])
