"""Time and peak memory on a GPU, with the plain-PyTorch forms and with the Triton ones.

    python -m benchmarks.gpu

The sparse rows merge a noisy image of rectangles to convergence, with a scorer trained here. The
dense rows take one training step of three merges, beside a broadcast transcription of the paper,
both eagerly and replayed from a CUDA graph.
"""

import argparse
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from skimage.data import astronaut
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import ClusterPooling, EdgePooling, SAGEConv

from benchmarks.transcription import BroadcastMerge
from pyg_merge import DenseMergeConv, MergePooling, SAGEAggregate, Segmenter, grid_pairs, merge_loss
from pyg_merge.datasets import Rectangles

CHANNELS, MERGES = 32, 3
Row = dict[str, Any]
Work = Callable[[], Row | None]
# A name, and a function that prepares the work, for us and for each peer.
Case = tuple[str, Callable[[], Work], dict[str, Callable[[], Work]]]


def measure(prepare: Callable[[], Work], backend: str, args: argparse.Namespace) -> Row:
    """The median time of some work after a first call, the GPU memory it adds, and its report."""
    device, seconds = args.device, []
    on_gpu, wait = device.type == "cuda", torch.get_device_module(device).synchronize
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
    with mock.patch.dict(os.environ, PYG_MERGE_BACKEND=backend):
        work = prepare()
        report = work() or {}
        while len(seconds) < args.repeats and sum(seconds) < 2:
            wait(device)
            start = time.perf_counter()
            work()
            wait(device)
            seconds.append(time.perf_counter() - start)
    peak = (torch.cuda.max_memory_allocated(device) - before) / 2**20 if on_gpu else None
    return {"ms": 1000 * statistics.median(seconds), "MiB": peak, **report}


def trained_pool(steps: int, device: torch.device) -> MergePooling:
    pool = MergePooling(CHANNELS, rounds=None).to(device)
    adam = torch.optim.Adam(pool.parameters(), 5e-3)
    for data in DataLoader(Rectangles(16 * steps), batch_size=16):
        data = data.to(device)
        adam.zero_grad()
        merge_loss(pool(data.x, data.edge_index, data.batch).info, data.y).backward()
        adam.step()
    return pool


def bound(function: Callable[..., Row | None], *arguments: object) -> Callable[[], Work]:
    return lambda: partial(function, *arguments)


@torch.no_grad()
def converge(pool: MergePooling, x: Tensor, edge_index: Tensor) -> Row:
    info = pool(x, edge_index).info
    return {"steps": len(info._record.steps), "segments": len(info.size)}


def supervise(pool: MergePooling, data: Data) -> None:
    merge_loss(pool(data.x.detach().requires_grad_(), data.edge_index).info, data.y).backward()


def cut(pool: MergePooling, data: Data) -> None:
    pool.hierarchy(data.x, data.edge_index).cut()


def differentiate(layer: nn.Module, x: Tensor, *graph: Tensor) -> None:
    out = layer(x.detach().requires_grad_(), *graph)
    (out if isinstance(out, Tensor) else out[0]).sum().backward()


def segment(model: Segmenter, photo: np.ndarray) -> None:
    model.segment(photo)


def sparse_cases(args: argparse.Namespace) -> Iterator[Case]:
    pool, device = trained_pool(args.train_steps, args.device), args.device
    for side in reversed(args.sides):
        data = Rectangles(1, side, seed=1, num_rectangles=40, max_side=side // 2)[0].to(device)
        pairs = grid_pairs((side, side), device=device)
        yield f"Inference, {side}²", bound(converge, pool, data.x, pairs), {}
    work = bound(converge, pool, data.x, data.edge_index)
    yield f"Inference with two-way edges, {side}²", work, {}
    work = bound(converge, MergePooling(CHANNELS).to(device), data.x, pairs)
    yield f"One round with the defaults, {side}²", work, {}
    yield f"Training step with merge_loss, {side}²", bound(supervise, pool, data), {}
    yield f"Hierarchy and one cut, {side}²", bound(cut, pool, data), {}

    ours, peer = (
        bound(differentiate, kind(CHANNELS, CHANNELS).to(device), data.x, data.edge_index)
        for kind in (SAGEAggregate, SAGEConv)
    )
    yield f"SAGEAggregate with backward, {side}²", ours, {"SAGEConv": peer}

    data = Batch.from_data_list(list(Rectangles(4 * args.batch))).to(device)
    graph = data.x, data.edge_index, data.batch
    steps = {
        kind.__name__: bound(differentiate, kind(CHANNELS).to(device), *graph)
        for kind in (MergePooling, EdgePooling, ClusterPooling)
    }
    name = f"One step with backward, {4 * args.batch} of 8×8"
    yield name, steps.pop("MergePooling"), steps
    halving = MergePooling(CHANNELS, ratio=0.5).to(device)
    yield f"{name}, ratio=0.5", bound(differentiate, halving, *graph), {}

    photo = np.tile(astronaut(), (side // 512 + 1, side // 512 + 1, 1))[:side, :side]
    yield f"Segmenter.segment, {side}²", bound(segment, Segmenter.load(device=device), photo), {}


def training_step(
    make: Callable[[], nn.Module], replay: bool, x: Tensor, adj: Tensor, y: Tensor
) -> Work:
    torch.manual_seed(0)
    layers = nn.ModuleList(make() for _ in range(MERGES)).to(x.device)
    adam = torch.optim.Adam(layers.parameters(), fused=True, capturable=replay)
    target = (y[:, :, None] == y[:, None]).float()
    identity = torch.eye(len(adj), device=x.device)

    def step() -> None:
        features, edges, eq = x, adj.expand_as(target), identity.expand_as(target)
        for layer in layers:
            features, edges, eq = layer(features, edges, eq=eq)
        binary_cross_entropy(eq, target).backward()
        adam.step()
        adam.zero_grad()

    if not replay:
        return step
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # capture needs a first run on a side stream
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return lambda _alive=step: graph.replay()


def dense_cases(args: argparse.Namespace) -> Iterator[Case]:
    data = [tensor.to(args.device) for tensor in Rectangles(args.batch, args.dense_side).dense()]
    for replay in (False, True)[: 1 + (args.device.type == "cuda")]:
        peer = partial(training_step, partial(BroadcastMerge, CHANNELS), replay, *data)
        for mode in ("exact", "paper"):
            make = partial(DenseMergeConv, CHANNELS, coalesce=mode)
            name = f"Dense step, {mode}" + replay * ", CUDA graph"
            yield name, partial(training_step, make, replay, *data), {"transcription": peer}


def rows(args: argparse.Namespace) -> Iterator[Row]:
    for name, ours, peers in itertools.chain(dense_cases(args), sparse_cases(args)):
        yield {"case": name, "form": "ours", **measure(ours, "auto", args)}
        yield {"case": name, "form": "plain PyTorch", **measure(ours, "reference", args)}
        for peer, prepare in peers.items():
            yield {"case": name, "form": peer, **measure(prepare, "auto", args)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--sides", type=int, nargs="+", default=[1024, 4096])
    parser.add_argument("--dense-side", type=int, default=16)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--train-steps", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--out", type=Path, default=Path("results/gpu/benchmarks.json"))
    args = parser.parse_args(argv)
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")

    torch.manual_seed(0)
    name = torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU"
    results: Row = {"device": name, "torch": torch.__version__, "rows": []}
    print(f"{name}, torch {torch.__version__}")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for row in rows(args):
        cells = (f"{k} {v:.1f}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
        print(", ".join(cells), flush=True)
        results["rows"].append(row)
        args.out.write_text(json.dumps(results, indent=1))  # a run cut short keeps its rows


if __name__ == "__main__":
    main()
