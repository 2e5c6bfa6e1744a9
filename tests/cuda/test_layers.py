"""Whole layers on the forms that a GPU runs."""

import pytest
import torch
from torch.testing import assert_close

import pyg_merge as pm
from pyg_merge import ops
from tests.cuda.workloads import CHANNELS, SHAPE, WORKLOADS, image, sparse_training


@pytest.mark.parametrize("workload", WORKLOADS)
def test_triton_gives_the_results_and_gradients_of_the_references(use, launches, device, workload):
    run = workload(device)
    use("reference")
    expected = run()
    assert not launches
    use("triton")
    assert_close(run(), expected)
    assert launches


def test_triton_is_opt_in(monkeypatch, launches, device):
    monkeypatch.delenv("PYG_MERGE_BACKEND", raising=False)
    ops.max_times(*torch.rand(2, 1, 3, 3, device=device))
    assert not launches


def test_deterministic_mode_repeats_with_no_float_atomics(use, launches, deterministic, device):
    use("triton")
    run = sparse_training(device)
    assert_close(run(), run(), rtol=0, atol=0)
    kernels = {function.__name__ for function, _, _ in launches}
    assert {"_forward", "_unite"} <= kernels
    assert not {"_backward", "_add_rows"} & kernels


@pytest.mark.parametrize("autocast", [False, True], ids=["bfloat16", "autocast"])
def test_low_precision_merges_as_float32_does(gpu_backend, device, autocast):
    x = image(device)[0].detach().bfloat16().requires_grad_()
    pool = pm.MergePooling(CHANNELS, 7).to(device, torch.bfloat16).float()
    conv = pm.DenseMergeConv(CHANNELS, scorer=pool.scorer)
    pairs, adj = pm.grid_pairs(SHAPE, device=device), pm.grid_adjacency(SHAPE, device=device)
    labels, eq = pool(x.float(), pairs).info.labels, conv(x.float(), adj).eq
    pool.to(torch.float32 if autocast else torch.bfloat16)
    with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
        sparse, dense = pool(x, pairs), conv(x, adj)
    assert torch.equal(sparse.info.labels, labels)
    assert torch.equal(dense.eq, eq)
    assert sparse.x.dtype == dense.x.dtype == torch.bfloat16
    for gradient in torch.autograd.grad(sparse.x.sum() + dense.x.sum(), [x, *pool.parameters()]):
        assert gradient.isfinite().all()
        assert gradient.any()
