"""Time and peak memory on a GPU, with the plain-PyTorch forms and with the Triton ones.

    python -m benchmarks.gpu

The sparse rows merge a noisy image of rectangles to convergence, with a scorer trained here. The
dense rows take one training step of three merges, beside a broadcast transcription of the paper.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy
from torch_geometric.loader import DataLoader

from benchmarks.transcription import BroadcastMerge
from pyg_merge import DenseMergeConv, MergePooling, grid_pairs, merge_loss
from pyg_merge.datasets import Rectangles

CHANNELS, MERGES = 32, 3
Row = dict[str, Any]


def measure(run: Callable[[], Row], backend: str, device: torch.device, repeats: int) -> Row:
    """What `run` reports, its median time after a first call, and the GPU memory that it adds."""
    on_gpu, seconds = device.type == "cuda", []
    wait = partial(torch.get_device_module(device).synchronize, device)
    with mock.patch.dict(os.environ, PYG_MERGE_BACKEND=backend):
        report = run()
        if on_gpu:
            torch.cuda.reset_peak_memory_stats(device)
            before = torch.cuda.memory_allocated(device)
        for _ in range(repeats):
            wait()
            start = time.perf_counter()
            run()
            wait()
            seconds.append(time.perf_counter() - start)
    peak = (torch.cuda.max_memory_allocated(device) - before) / 2**20 if on_gpu else None
    return {"backend": backend, "ms": 1000 * statistics.median(seconds), "MiB": peak, **report}


def trained_pool(steps: int, device: torch.device) -> MergePooling:
    pool = MergePooling(CHANNELS, rounds=None, gate=False).to(device)
    adam = torch.optim.Adam(pool.parameters(), 5e-3)
    for data in DataLoader(Rectangles(16 * steps), batch_size=16):
        data = data.to(device)
        adam.zero_grad()
        merge_loss(pool(data.x, data.edge_index, data.batch).info, data.y).backward()
        adam.step()
    return pool


@torch.no_grad()
def converge(pool: MergePooling, x: Tensor, pairs: Tensor) -> Row:
    info = pool(x, pairs).info
    return {"steps": len(info.steps), "segments": len(info.size)}


def sparse_rows(args: argparse.Namespace) -> Iterator[Row]:
    pool = trained_pool(args.train_steps, args.device)
    for side in args.sides:
        data = Rectangles(1, side, seed=1, num_rectangles=40, max_side=side // 2)[0]
        run = partial(
            converge, pool, data.x.to(args.device), grid_pairs((side, side), device=args.device)
        )
        for backend in args.backends:
            row = measure(run, backend, args.device, args.repeats)
            yield {"case": f"sparse {side}x{side}", **row, "regions": len(data.y.unique())}


def training_step(make: Callable[[], nn.Module], x: Tensor, adj: Tensor, y: Tensor) -> Callable:
    torch.manual_seed(0)
    layers = nn.ModuleList(make() for _ in range(MERGES)).to(x.device)
    adam = torch.optim.Adam(layers.parameters())
    target = (y[:, :, None] == y[:, None]).float()
    identity = torch.eye(len(adj), device=x.device)

    def step() -> Row:
        features, edges, eq = x, adj.expand_as(target), identity.expand_as(target)
        for layer in layers:
            features, edges, eq = layer(features, edges, eq=eq)
        binary_cross_entropy(eq, target).backward()
        adam.step()
        adam.zero_grad()
        return {}

    return step


def dense_rows(args: argparse.Namespace) -> Iterator[Row]:
    data = [tensor.to(args.device) for tensor in Rectangles(args.batch, args.dense_side).dense()]
    cases = [("transcription", partial(BroadcastMerge, CHANNELS), "reference")]
    for coalesce in ("exact", "paper"):
        make = partial(DenseMergeConv, CHANNELS, coalesce=coalesce)
        cases += [(coalesce, make, backend) for backend in args.backends]
    for name, make, backend in cases:
        row = measure(training_step(make, *data), backend, args.device, args.repeats)
        yield {"case": f"dense {name}", **row}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--backends", nargs="+", default=["reference", "auto"])
    parser.add_argument("--sides", type=int, nargs="+", default=[1024, 4096])
    parser.add_argument("--dense-side", type=int, default=16)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--train-steps", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--out", type=Path, default=Path("results/gpu/benchmarks.json"))
    args = parser.parse_args(argv)
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")

    torch.manual_seed(0)
    name = torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU"
    results: Row = {"device": name, "torch": torch.__version__, "rows": []}
    print(f"{name}, torch {torch.__version__}")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for rows in (dense_rows, sparse_rows):
        for row in rows(args):
            cells = (f"{k} {v:.1f}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items())
            print(", ".join(cells), flush=True)
            results["rows"].append(row)
            args.out.write_text(json.dumps(results, indent=1))  # a run cut short keeps its rows


if __name__ == "__main__":
    main()
