"""Graph classification with one backbone and each pooling layer, on the same ten folds.

    python -m benchmarks.graph_classification --data FOLDER_WITH_TU_DATASETS

Fold k tests on part k, picks its epoch on part k + 1, and trains on the other eight. Finished
folds are kept in `--out`, so the command resumes. Epochs are timed afresh in every run.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import ClusterPooling, EdgePooling, GraphConv, global_add_pool

from pyg_merge import MergePooling

POOLS = {
    "none": None,
    "MergePooling": MergePooling,
    "MergePooling(max_size=3)": functools.partial(MergePooling, max_size=3),
    "EdgePooling": EdgePooling,
    "ClusterPooling": ClusterPooling,
}
FOLDS, WIDTH, BATCH = 10, 64, 32


class Net(nn.Module):
    """Two convolutions, the pooling layer, two more, and a sum readout after each pair."""

    def __init__(
        self, channels: int, classes: int, pool: Callable[[int], nn.Module] | None
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(GraphConv(c, WIDTH) for c in (channels, WIDTH, WIDTH, WIDTH))
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in self.convs)
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * WIDTH),
            nn.Linear(2 * WIDTH, WIDTH),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(WIDTH, classes),
        )
        self.pool = None if pool is None else pool(WIDTH)

    def forward(self, data: Batch) -> tuple[Tensor, int]:
        """The logits, and the number of nodes left after pooling."""
        x, edge_index, batch, readouts = data.x, data.edge_index, data.batch, []
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            if depth == 2 and self.pool is not None:
                x, edge_index, batch, _ = self.pool(x, edge_index, batch)
            x = norm(conv(x, edge_index)).relu()
            if depth % 2 == 1:
                readouts.append(global_add_pool(x, batch, data.num_graphs))
        return self.head(torch.cat(readouts, dim=1)), len(x)


class Run:
    """One model on one fold."""

    def __init__(self, graphs: list[Data], method: str, fold: int, epochs: int) -> None:
        y = [int(graph.y) for graph in graphs]
        parts = [
            part for _, part in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(y, y)
        ]
        test, valid, *train = ([graphs[i] for i in part] for part in parts[fold:] + parts[:fold])
        self.held_out = [list(DataLoader(part, BATCH)) for part in (valid, test)]
        order = torch.Generator().manual_seed(fold)
        train = [graph for part in train for graph in part]
        self.loader = DataLoader(train, BATCH, shuffle=True, drop_last=True, generator=order)
        torch.manual_seed(fold)
        self.model = Net(graphs[0].num_features, max(y) + 1, POOLS[method])
        self.optimizer = torch.optim.Adam(self.model.parameters(), 3e-3, fused=True)
        steps = epochs * len(self.loader)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)

    def epoch(self) -> float:
        """Train for an epoch, and return its CPU seconds, batching included."""
        self.model.train()
        start = time.process_time()
        for data in self.loader:
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(self.model(data)[0], data.y).backward()
            self.optimizer.step()
            self.schedule.step()
        return time.process_time() - start

    @torch.no_grad()
    def evaluate(self, batches: list[Batch]) -> tuple[float, float]:
        """The accuracy, and the share of nodes that pooling removed."""
        self.model.eval()
        logits, left = zip(*map(self.model, batches), strict=True)
        right = torch.cat(logits).argmax(1) == torch.cat([data.y for data in batches])
        return right.float().mean().item(), 1 - sum(left) / sum(d.num_nodes for d in batches)


def run_fold(graphs: list[Data], method: str, fold: int, epochs: int) -> dict[str, float]:
    """The test results at the last of the epochs with the best validation accuracy."""
    run, best = Run(graphs, method, fold, epochs), {"validation": 0.0}
    for epoch in range(1, epochs + 1):
        run.epoch()
        validation = run.evaluate(run.held_out[0])[0]
        if validation >= best["validation"]:
            accuracy, removed = run.evaluate(run.held_out[1])
            best = {"validation": validation, "test": accuracy, "removed": removed, "epoch": epoch}
    return best


def epoch_seconds(graphs: list[Data], methods: list[str], epochs: int) -> dict[str, float]:
    """The median of three epochs after a first, with the methods taking turns."""
    runs = {method: Run(graphs, method, 0, epochs) for method in methods}
    seconds = np.array([[run.epoch() for run in runs.values()] for _ in range(4)])
    return dict(zip(methods, np.median(seconds[1:], axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", default=["PROTEINS", "NCI1"])
    parser.add_argument("--methods", nargs="+", default=list(POOLS), choices=POOLS)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--out", type=Path, default=Path("results/graph_classification"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)

    print("| Data | Pooling | Validation | Test (%) | Minus default | Nodes removed | Epoch time |")
    print("|---|---|---|---|---|---|---|")
    for name in args.datasets:
        graphs, results = list(TUDataset(str(args.data), name)), {}
        for method in args.methods:
            files = [args.out / f"{name}-{method}-{args.epochs}-{k}.json" for k in range(FOLDS)]
            for fold, file in enumerate(files):
                if not file.exists():
                    file.write_text(json.dumps(run_fold(graphs, method, fold, args.epochs)))
            folds = [json.loads(file.read_text()) for file in files]
            results[method] = (
                100 * np.array([[f["test"], f["removed"], f["validation"]] for f in folds]).T
            )
        seconds = epoch_seconds(graphs, args.methods, args.epochs)
        ours = "MergePooling" if "MergePooling" in results else args.methods[0]
        for method, (accuracy, removed, validation) in results.items():
            gap = accuracy - results[ours][0]
            print(
                f"| {name} | {method} | {validation.mean():.1f} "
                f"| {accuracy.mean():.1f} ± {accuracy.std(ddof=1):.1f} "
                f"| {gap.mean():+.1f} ± {gap.std(ddof=1) / FOLDS**0.5:.1f} "
                f"| {removed.mean():.0f}% ({removed.min():.0f}-{removed.max():.0f}) "
                f"| {seconds[method] / seconds[ours]:.2f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
