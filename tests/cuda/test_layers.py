"""Whole layers on the forms that a GPU runs."""

import copy
import sys

import pytest
import torch
from torch.testing import assert_close

import pyg_merge as pm
from pyg_merge import ops
from pyg_merge.ops import dispatch
from pyg_merge.ops.reference.dense import max_times
from tests.cuda.workloads import CHANNELS, SHAPE, WORKLOADS, gradients, image, sparse_training


@pytest.mark.parametrize("workload", WORKLOADS)
def test_triton_gives_the_results_and_gradients_of_the_references(use, launches, device, workload):
    run = workload(device)
    use("reference")
    expected = run()
    assert not launches
    use("triton")
    assert_close(run(), expected)
    assert launches


def test_triton_is_the_default_on_a_gpu_only(monkeypatch, launches, device):
    monkeypatch.delenv("PYG_MERGE_BACKEND", raising=False)
    ops.max_times(*torch.rand(2, 1, 3, 3, device=device))
    assert len(launches) == (device.type == "cuda")


def test_a_gpu_without_triton_takes_the_references_and_says_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyg_merge.ops.cuda.runtime", None)
    with pytest.warns(UserWarning, match="Triton cannot run there .*import of"):
        form, _ = dispatch._form(max_times, "auto", torch.device("cuda", 99), torch.float32, False)
    assert form is max_times


def test_deterministic_mode_repeats_with_no_float_atomics(use, launches, deterministic, device):
    use("triton")
    run = sparse_training(device)
    assert_close(run(), run(), rtol=0, atol=0)
    kernels = {function.__name__ for function, _, _ in launches}
    assert {"_score", "_unite"} <= kernels
    assert not {"_pull", "_add_rows"} & kernels


@pytest.mark.parametrize("autocast", [False, True], ids=["bfloat16", "autocast"])
def test_low_precision_merges_as_float32_does(gpu_backend, device, autocast):
    x = image(device)[0].detach().bfloat16().requires_grad_()
    pool = pm.MergePooling(CHANNELS, 7).to(device)
    conv = pm.DenseMergeConv(CHANNELS, scorer=pool.scorer)
    pairs, adj = pm.grid_pairs(SHAPE, device=device), pm.grid_adjacency(SHAPE, device=device)
    pool(x, pairs)  # its units must be rounded too
    pool.bfloat16().float()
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


@pytest.mark.parametrize("coalesce", ["exact", "paper"])
def test_a_cuda_graph_replays_dense_training_on_new_input(device, coalesce):
    if device.type != "cuda":
        pytest.skip("needs a GPU")
    layers = [pm.DenseMergeConv(CHANNELS, 7, coalesce), pm.DenseSAGEAggregate(CHANNELS, CHANNELS)]
    model = pm.MergeSequential(*layers, pm.DenseMergeConv(CHANNELS, 7, coalesce)).to(device)
    x, adj = image(device, 2)[0], pm.grid_adjacency(SHAPE, device=device)
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(model), (x, adj.clone()))
    x, adj = torch.randn_like(x).requires_grad_(), (torch.rand_like(adj) < 0.2).float()
    results = []
    for module in (graphed, model):
        out, _, eq = module(x, adj)
        results.append([out, *gradients(out.sum() + eq.sum(), x, module)])
    assert_close(*results, rtol=1e-4, atol=1e-4)
