import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from pyg_merge import contract
from tests.support import path

REDUCE = pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min"])


def merged(ids, device, info=None):
    x, cluster = torch.zeros(len(ids), 1, device=device), torch.tensor(ids, device=device).long()
    return contract(x, path(len(ids), device), cluster, info=info).info


@REDUCE
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (0,)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_pooling_twice_reduces_the_original_rows(reduce, shape, dtype, device):
    first = merged([0, 0, 0, 1, 2, 2, 3], device)
    second = merged([0, 0, 1, 1], device, first)
    torch.manual_seed(0)
    values = (-1 - torch.rand(7, *shape, dtype=torch.float64)).to(device, dtype)
    function = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax, "min": torch.amin}[reduce]
    expected = torch.stack([function(values[:4], 0), function(values[4:], 0)])
    tolerance = {"rtol": 4 * torch.finfo(dtype).eps, "atol": 0}
    assert_close(second.pool(first.pool(values, reduce), reduce), expected, **tolerance)


@REDUCE
def test_gradients(reduce, device):
    info = merged([0, 1, 0, 1], device, merged([0, 0, 0, 1, 2, 2, 3], device))
    values = torch.randn(4, 2, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert gradcheck(lambda values: info.pool(values, reduce), values)


@pytest.mark.parametrize(("reduce", "other"), [("max", -1.0), ("min", 1.0)])
def test_ties_share_the_whole_gradient(reduce, other, device):
    values = torch.tensor([0, 0, other, 0], device=device, requires_grad=True)
    merged([0, 0, 0, 1], device).pool(values, reduce).sum().backward()
    assert values.grad.tolist() == [0.5, 0.5, 0, 1]


def test_integers_and_booleans(device):
    info, big = merged([0, 0, 1], device), 2**60
    values = torch.tensor([big, 1, -3], device=device)
    assert info.pool(values, "sum").tolist() == [big + 1, -3]
    assert info.pool(values, "max").tolist() == [big, -3]
    assert info.pool(values % 2).tolist() == [0.5, 1]
    assert_close(info.pool(values > 1, "max"), torch.tensor([True, False], device=device))
    assert info.pool(values > 0, "sum").tolist() == [2, 0]


@REDUCE
def test_no_nodes(reduce, device):
    assert merged([], device).pool(torch.zeros(0, 3, device=device), reduce).shape == (0, 3)


def test_faults(device):
    info, values = merged([0, 0, 1], device), torch.zeros(3, device=device)
    for arguments, message in [
        ((values[:2],), "`values` must have 3 rows"),
        ((values[0],), "`values` must have 3 rows"),
        ((values.to("meta"),), "`values` is on meta"),
        ((values * 1j,), "`values` must hold real"),
        ((values, "add"), "`reduce` must be one of"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            info.pool(*arguments)
