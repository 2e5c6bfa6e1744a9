import itertools

import pytest
import torch
from torch.testing import assert_close

from pyg_merge import ops
from pyg_merge.graph.grid import grid_pairs
from pyg_merge.ops.reference import scores as reference
from tests.support import random_pairs


def layers(*widths):
    shapes = [s for i, o in itertools.pairwise(widths) for s in ((o, i), (o,))]
    return [torch.randn(shape) / shape[-1] ** 0.5 for shape in shapes]


def pair_case(n, channels, hidden):
    return [torch.randn(n, channels), random_pairs(n, 6), *layers(2 * channels, hidden, 1)]


def boundary_case(n, channels, hidden):
    pairs = random_pairs(n, 6)
    context = torch.rand(n), torch.rand(pairs.size(1)), torch.randn(pairs.size(1), 2)
    return [torch.randn(n, channels), pairs, *context, *layers(channels + 5, hidden, hidden, 1)]


def naive_pair(x, pairs, w0, b0, w1, b1):
    both = torch.stack([torch.cat(list(x[p]), dim=1) for p in (pairs, pairs.flip(0))])
    return ((both @ w0.T + b0).relu() @ w1.T + b1).sigmoid().mean(0)[:, 0]


def naive_boundary(x, pairs, size, edge_size, edge_attr, w0, b0, w1, b1, w2, b2):
    difference, sizes = (x[pairs[0]] - x[pairs[1]]).abs(), size[pairs].sort(0).values.T
    features = torch.cat([difference, edge_attr, sizes, edge_size[:, None]], dim=1)
    return (((features @ w0.T + b0).relu() @ w1.T + b1).relu() @ w2.T + b2).sigmoid()[:, 0]


def fused_pair(x, pairs, *weights):
    return ops.pair_scores(x, pairs, list(weights))


def fused_boundary(*args):
    return ops.boundary_scores(*args[:5], list(args[5:]))


SCORERS = pytest.mark.parametrize(
    ("case", "fused", "naive"),
    [(pair_case, fused_pair, naive_pair), (boundary_case, fused_boundary, naive_boundary)],
)


def leaves(args, device, dtype=torch.float32):
    return [
        a.to(device, dtype, copy=True).requires_grad_() if a.is_floating_point() else a.to(device)
        for a in args
    ]


def value_and_gradients(function, args, grad):
    out = function(*args)
    return out, *torch.autograd.grad(out, [a for a in args if a.requires_grad], grad.to(out))


@SCORERS
@pytest.mark.parametrize("shape", [(1, 3, 4), (7, 1, 1), (33, 5, 17), (300, 32, 64), (90, 131, 70)])
def test_values_and_gradients(case, fused, naive, shape, backend, device):
    torch.manual_seed(0)
    args = case(*shape)
    grad = torch.randn(args[1].size(1)) * (torch.rand(args[1].size(1)) < 0.7)
    actual = value_and_gradients(fused, leaves(args, device), grad)
    expected = value_and_gradients(naive, leaves(args, device, torch.float64), grad)
    assert_close(actual, expected, check_dtype=False, atol=2e-5, rtol=1e-4)


@SCORERS
def test_gradcheck(case, fused, naive, device):
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(
        fused, leaves(case(6, 2, 3), device, torch.float64), nondet_tol=1e-12
    )


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("shape", [(150, 150), (9, 2500), (25, 30, 30)])
def test_many_laps_of_the_ring_on_two_threads(shape, shuffled, two_threads):
    torch.manual_seed(0)
    pairs = grid_pairs(shape)
    pairs = torch.randperm(22500)[pairs] if shuffled else pairs
    args, grad = [torch.randn(22500, 3), pairs, *layers(6, 8, 1)], torch.randn(pairs.size(1))
    actual = value_and_gradients(fused_pair, leaves(args, "cpu"), grad)
    expected = value_and_gradients(naive_pair, leaves(args, "cpu", torch.float64), grad)
    assert_close(actual, expected, check_dtype=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bias", [-200.0, -60.0, -9.0, 0.0, 9.0, 200.0, torch.nan])
def test_sigmoid_over_its_range(bias):
    x, pairs, *weights = pair_case(20, 3, 4)
    weights[-1].fill_(bias)
    expected = reference.pair_scores(x, pairs, weights)
    assert_close(
        ops.pair_scores(x, pairs, weights), expected, atol=1e-37, rtol=2e-5, equal_nan=True
    )


@SCORERS
def test_equal_rows_tie_exactly(case, fused, naive, device):
    torch.manual_seed(0)
    args = case(203, 7, 33)
    rows = {203, args[1].size(1)}
    args = [a[:1].expand_as(a) if len(a) in rows else a for a in args]
    assert len(fused(*leaves(args, device)).unique()) == 1


def test_operators_are_registered_correctly(device):
    x, pairs, *weights = leaves(pair_case(6, 2, 3), device)
    torch.library.opcheck(torch.ops.pyg_merge.pair_scores.default, (x, pairs, weights))
    args = leaves(boundary_case(6, 2, 3), device)
    torch.library.opcheck(torch.ops.pyg_merge.boundary_scores.default, (*args[:5], args[5:]))
