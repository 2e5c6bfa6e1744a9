"""The layers among threads, workers, ranks, compilers and PyG's own containers."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as gnn
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_merge import (
    BoundaryScorer,
    Coarsen,
    DenseMergeConv,
    DenseSAGEAggregate,
    DistanceScorer,
    MergePooling,
    MergeSequential,
    SAGEAggregate,
    SparseSequential,
)
from pyg_merge.datasets import Rectangles
from tests.support import random_dense, random_graph, scramble

LAYERS = {
    "pool": (lambda c: MergePooling(c), random_graph),
    "boundary": (lambda c: MergePooling(c, scorer=BoundaryScorer(c)), random_graph),
    "aggregate": (lambda c: SAGEAggregate(c, 3), random_graph),
    "dense distance": (lambda c: DenseMergeConv(c, scorer=DistanceScorer(c)), random_dense),
    "conv": (lambda c: DenseMergeConv(c), random_dense),
    "dense aggregate": (lambda c: DenseSAGEAggregate(c, 3), random_dense),
}


def features(result):
    return result if isinstance(result, torch.Tensor) else result[0]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("channels", [4, -1])
def test_copying_saving_and_resetting(name, channels, device):
    make, graph = LAYERS[name]
    inputs = graph(0, channels=4, device=device)
    layer = pickle.loads(pickle.dumps(copy.deepcopy(make(channels)))).to(device)
    expected = features(layer(*inputs))
    loaded = make(channels).to(device)
    loaded.load_state_dict(layer.state_dict())
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), loaded.eval()):
        with torch.inference_mode():
            assert_close(features(twin(*inputs)), expected)
    before = [weight.clone() for weight in layer.parameters()]
    layer.reset_parameters()
    assert not torch.equal(before[0], next(layer.parameters()))


def test_in_pyg_sequential_with_batches(device):
    model = gnn.Sequential(
        "x, edge_index, batch",
        [
            (gnn.GCNConv(32, 8), "x, edge_index -> x"),
            (MergePooling(8), "x, edge_index, batch -> x, edge_index, batch, info"),
            (SAGEAggregate(8, 8), "x, edge_index, info -> x"),
            (MergePooling(8), "x, edge_index, batch, info -> x, edge_index, batch, info"),
            (gnn.global_mean_pool, "x, batch -> x"),
        ],
    ).to(device)
    graphs = [next(iter(DataLoader(Rectangles(3), size))).to(device) for size in (3, 1)]
    batched, alone = (model(g.x, g.edge_index, g.batch) for g in graphs)
    assert batched.shape == (3, 8)
    assert_close(batched[:1], alone)


def test_thread_counts_threads_and_forked_workers_agree(two_threads):
    torch.manual_seed(0)
    pool, images = MergePooling(32, rounds=3), Rectangles(2, 200)

    def labels(index):
        return pool(images[index].x, images[index].edge_index).info.labels

    expected = [labels(0), labels(1)]
    assert torch.get_num_threads() == 2
    with ThreadPoolExecutor(3) as threads:
        assert_close(list(threads.map(labels, [0, 1] * 2)), expected * 2)
    coarse = Rectangles(2, 200, transform=Coarsen(pool))
    loader = DataLoader(coarse, num_workers=1, multiprocessing_context="fork", timeout=120)
    assert_close([data.label_index for data in loader], expected)
    torch.set_num_threads(1)
    assert_close(labels(0), expected[0])


@pytest.mark.parametrize("name", LAYERS)
def test_the_same_seed_gives_the_same_result(name, device):
    make, graph = LAYERS[name]
    results = []
    for _ in range(2):
        inputs = graph(0, channels=4, device=device)  # it sets the seed
        results.append(features(make(4).to(device)(*inputs)))
    assert_close(*results)


@pytest.mark.parametrize("coalesce", ["exact", "paper"])
def test_dense_layers_agree_across_threads_and_forks(coalesce, two_threads):
    x, adj, mask = random_dense(0, batch=8, n=200)
    conv = scramble(DenseMergeConv(4, coalesce=coalesce)).requires_grad_(False)

    def equality(_):
        return conv(x, adj, mask).eq

    expected = equality(0)
    with ThreadPoolExecutor(2) as threads:
        assert all(torch.equal(eq, expected) for eq in threads.map(equality, range(4)))
    loader = torch.utils.data.DataLoader(
        [0], collate_fn=equality, num_workers=1, multiprocessing_context="fork", timeout=120
    )
    assert torch.equal(next(iter(loader)), expected)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert torch.equal(equality(0), expected)


def test_kernels_run_with_no_writable_cache(monkeypatch):
    from numba.core import caching

    from pyg_merge.ops.cpu.runtime import kernel

    def refuse(self):
        raise PermissionError

    def double(n):
        return 2 * n

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    compiled = kernel(double)
    assert compiled(4) == 8 and compiled.stats.cache_path is None


def test_two_ranks_with_different_numbers_of_rounds(tmp_path):
    script = Path(__file__).with_name("ddp_worker.py")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([*command, script, tmp_path], check=True, timeout=400, env=os.environ | loopback)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first["rounds"][0] > 1 and second["rounds"][0] == 1
    assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    for shared, *own in zip(first["shared"], first["own"], second["own"], strict=True):
        assert_close(shared, sum(own) / 2)


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.9")
def assert_compiles(model, inputs, **options):
    compiled = torch.compile(copy.deepcopy(model), backend="aot_eager", **options)
    results = []
    for candidate in (model, compiled):
        out = candidate(*inputs)[:2]
        results.append(
            (out, torch.autograd.grad(out[0].square().sum(), list(candidate.parameters())))
        )
    assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("coalesce", "masked"), [("exact", True), ("paper", False)])
def test_dense_models_compile_whole(coalesce, masked, device):
    inputs = random_dense(0, device=device)[: 2 + masked]
    convs = DenseMergeConv(4, 8, coalesce), DenseMergeConv(4, 8, coalesce, scorer=BoundaryScorer(4))
    model = MergeSequential(convs[0], nn.BatchNorm1d(4), DenseSAGEAggregate(4, 4), convs[1])
    assert_compiles(scramble(model).to(device), inputs, fullgraph=True)


def test_a_dense_distance_scorer_compiles_whole_after_a_first_call(device):
    inputs = random_dense(0, device=device)[:2]
    convs = [DenseMergeConv(4, scorer=DistanceScorer(4)) for _ in range(2)]
    model = MergeSequential(nn.Linear(4, 4), *convs).to(device)
    model(*inputs)
    assert_compiles(model, inputs, fullgraph=True)


def test_a_masked_model_compiles_whole_in_eval(device):
    model = MergeSequential(
        nn.Linear(4, 4), nn.BatchNorm1d(4), DenseMergeConv(4, scorer=BoundaryScorer(4))
    )
    assert_compiles(model.to(device).eval(), random_dense(0, device=device), fullgraph=True)


def test_padding_stays_out_of_a_compiled_norm_in_eval(device):
    model = MergeSequential(nn.BatchNorm1d(4, track_running_stats=False), gnn.MLP([4, 4, 4]))
    inputs = random_dense(0, device=device)
    assert_compiles(model.to(device).eval(), inputs, fullgraph=True)


def test_sparse_models_compile(device):
    model = SparseSequential(nn.Linear(5, 4), MergePooling(4, rounds=2), SAGEAggregate(4, 3))
    assert_compiles(model.to(device), random_graph(0, device=device))


@pytest.mark.parametrize(
    "change", [torch.nn.utils.spectral_norm, lambda lin: prune.l1_unstructured(lin, "weight", 0.5)]
)
def test_weights_that_hooks_compute_keep_learning(device, change):
    x, edge_index = random_graph(0, device=device)
    pool, aggregate = MergePooling(5).to(device), SAGEAggregate(5, 5).to(device)
    for lin in (lins := [pool.scorer.mixing, aggregate.lin]):
        change(lin)
    for _ in range(2):
        loss = pool(aggregate(x, edge_index), edge_index).x.sum()
        assert all(g.any() for g in torch.autograd.grad(loss, [lin.weight_orig for lin in lins]))


def test_unpooling_compiles_whole(device):
    x, edge_index = random_graph(0, device=device)
    pool = MergePooling(5).to(device)
    out, _, _, info = pool(x, edge_index)

    def undo(out):
        return pool.unpool(out, info)[0] + info.edge_size.sum()

    assert_close(torch.compile(undo, backend="eager", fullgraph=True)(out.detach()), undo(out))
    compiled, weights = torch.compile(undo, backend="aot_eager"), list(pool.parameters())
    losses = (run(out).square().sum() for run in (compiled, undo))
    assert_close(*(torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses))
