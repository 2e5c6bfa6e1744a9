"""Eager calls, and the registered operators that tracers see."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from pyg_merge import ops
from tests.support import path


def arguments(name, device):
    def floats(*shape):
        return torch.rand(shape, device=device).requires_grad_()

    def matrix():
        return ops.symmetrize(floats(1, 4, 4), None).detach().requires_grad_()

    pairs, ids = path(4, device), torch.tensor([0, 1, 1, 0], device=device)
    return {
        "closure": (matrix(), matrix()),
        "max_times": (matrix(), matrix()),
        "symmetrize": (floats(1, 4, 4), None),
        "raise_equality": (matrix(), matrix(), floats(3), pairs, True),
        "cross_entropy": (floats(3), floats(3).detach(), floats(3).detach()),
        "region_entropy": (floats(1, 4, 4), ids[None].int()),
        "segment_mean": (floats(4, 3), ids, ids + 1, 2),
        "neighbor_mean": (floats(4, 3), pairs, ids + 1),
        "row_mean": (matrix(), floats(1, 4, 3)),
        "linear_relu": (floats(4, 3), floats(4, 3), floats(2, 6), floats(2)),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "closure",
        "max_times",
        "symmetrize",
        "raise_equality",
        "cross_entropy",
        "region_entropy",
        "segment_mean",
        "neighbor_mean",
        "row_mean",
        "linear_relu",
    ],
)
def test_operators_are_registered_correctly(name, device):
    torch.manual_seed(0)
    torch.library.opcheck(getattr(torch.ops.pyg_merge, name).default, arguments(name, device))


def test_a_tracer_records_the_operator_and_not_its_result(device):
    first, second = torch.rand(2, 1, 3, 3, device=device)
    traced = make_fx(lambda matrix: ops.symmetrize(matrix, None))(first)
    assert_close(traced(second), ops.symmetrize(second, None))


def test_a_second_derivative_is_refused(device):
    a, b = arguments("max_times", device)
    (gradient,) = torch.autograd.grad(ops.max_times(a, b).sum(), a, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()
