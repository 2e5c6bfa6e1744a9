"""What the host does: where it puts tensors, which operators it calls, and how often it waits."""

import numpy as np
import pytest
import torch

import pyg_merge as pm
from pyg_merge import ops
from tests.cuda.graphs import GRAPHS
from tests.cuda.tracing import trace
from tests.cuda.workloads import WORKLOADS
from tests.support import path

PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "addmm_", "addmv", "baddbmm"}
# From the documentation of `torch.use_deterministic_algorithms`.
NEVER_DETERMINISTIC = {"put", "put_", "histc", "nll_loss_forward", "nll_loss2d_forward"}


def refused_by_cuda(call):
    """Whether CUDA lacks the operator for its dtype, or lacks a deterministic form of it."""
    floats = any(tensor.is_floating_point() for tensor in call.inputs)
    if call.name in PRODUCTS:
        return not floats
    if call.name == "median":
        return len(call.outputs) > 1  # with indices
    return call.name in NEVER_DETERMINISTIC or (floats and call.name in ("cumsum", "bincount"))


def misplaced(calls):
    return [call.name for call in calls if any(tensor.is_meta for tensor in call.outputs)]


def exported(calls):
    """The shapes of the tensors that leave the device, other than the few numbers of a check."""
    return [c.inputs[0].shape for c in calls if c.name == "export" and c.inputs[0].numel() > 3]


def waits(calls):
    return sum(call.waits for call in calls)


def test_the_tracer_sees_each_kind_of_fault(use, device):
    use("reference")
    x = torch.ones(1, 3, 3, device=device)
    with trace("meta") as calls:
        torch.zeros(2), x.cumsum(1), x.tolist(), x[x > 0], bool(x.any()), ops.dense_pairs(x)
    assert misplaced(calls)[0] == "zeros"
    assert [call.name for call in calls if refused_by_cuda(call)] == ["cumsum"]
    expected = ["export", "index", "_local_scalar_dense", "nonzero"]
    assert [call.name for call in calls if call.waits] == expected


@pytest.mark.parametrize("workload", WORKLOADS)
def test_everything_stays_on_the_device_and_has_a_cuda_form(gpu_backend, device, workload):
    run = workload(device)
    with trace("meta") as calls:  # a tensor made with no device lands on "meta"
        results = run()
    assert {result.device for result in results} == {device}
    assert not misplaced(calls)
    assert not exported(calls)
    assert not [call.name for call in calls if refused_by_cuda(call)]


def test_a_segmenter_exports_only_its_result(use, device):
    use("reference")
    labels = np.indices((16, 20)).sum(0) // 12
    segmenter = pm.Segmenter(device=device).fit([labels], [labels], steps=1, from_scratch=True)
    with trace("meta") as calls:
        segmenter.segment(labels, min_size=2)
    assert not misplaced(calls)
    per_fragment = {(segmenter.hierarchy(labels).max_segments() + 1,)}  # their segments, and 0
    assert set(exported(calls)) - per_fragment == {labels.shape}
    assert not [call.name for call in calls if refused_by_cuda(call)]


@pytest.mark.parametrize("scorer", [pm.DistanceScorer, pm.PairScorer, pm.BoundaryScorer])
def test_scores_use_no_product_that_tf32_could_reach(use, device, scorer):
    use("reference")
    pool = pm.MergePooling(3, scorer=scorer(3)).to(device)
    with trace() as calls:
        pool(torch.randn(9, 3, device=device), path(9, device))
    assert {call.outputs[0].dtype for call in calls if call.name in PRODUCTS} == {torch.float64}


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("bits", [5, 10, 15])
def test_components_take_log_n_passes_and_four_waits(use, device, graph, bits):
    use("reference")
    pairs = graph(2**bits, device)
    with trace() as calls:
        cluster, _ = ops.components(pairs, None, 2**bits)
    assert torch.equal(*cluster[pairs])
    assert len(calls) <= 40 * (bits + 1)
    assert waits(calls) <= 4


@pytest.mark.parametrize("linkage", ["best", "all", "absorb"])
def test_a_round_waits_a_few_times(gpu_backend, device, linkage):
    n, most = {"reference": (2**14, 7), "triton": (2**7, 2)}[gpu_backend]
    x, pairs = torch.randn(n, 3, device=device), path(n, device)
    pool = pm.MergePooling(3, 7, linkage, rounds=None).to(device)
    pool(10 * x, pairs)  # the first call also measures the units
    with trace() as calls:
        info = pool(x, pairs).info
    assert len(info.size) == 1
    assert waits(calls) <= 4 + most * len(info._record.steps)  # four check the input and the scores


def test_a_dense_merge_waits_five_times_at_any_size(gpu_backend, device):
    conv = pm.DenseMergeConv(3, 7).to(device)
    for n in (2, 11):
        x, ones = torch.randn(1, n, 3, device=device), torch.ones(n, n, device=device)
        with trace() as calls:
            conv(x, ones, eq=ones).x.sum().backward()
        assert waits(calls) == 5 - (device.type == "cuda")  # a GPU does not list adjacent pairs
