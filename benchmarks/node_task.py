"""Learning to merge from a per-node task, with no region labels.

    python -m benchmarks.node_task

Each pixel of a noisy 8×8 Voronoi image has a class. A linear layer, the pooling and a linear head
predict it for each cluster. Every method gets the same steps, and its depth (rounds or layers) and
learning rate are chosen on validation images.
"""

import argparse
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.nn import ClusterPooling, EdgePooling

from pyg_merge import MergePooling, task_merge_loss
from pyg_merge.datasets import Voronoi

WIDTH = 32


def frozen(depth: int) -> list[nn.Module]:
    pool = MergePooling(WIDTH, rounds=depth, gate=False)
    for lin in pool.scorer.lins:
        lin.reset_parameters()
    with torch.no_grad():
        lin.bias.fill_(1)  # so that it merges
    return [pool.requires_grad_(False)]


# Name -> the pooling layers for a depth, and the depths to try.
METHODS: dict[str, tuple[Callable[[int], list[nn.Module]], list[int]]] = {
    "No merging": (lambda depth: [], [0]),
    "Frozen random scorer": (frozen, [1, 2]),
    "Frozen fresh scorer": (
        lambda depth: [MergePooling(WIDTH, rounds=depth, gate=False).requires_grad_(False)],
        [1, 2],
    ),
    "MergePooling, plain drop-in": (
        lambda depth: [MergePooling(WIDTH) for _ in range(depth)],
        [1, 2],
    ),
    "MergePooling, task_merge_loss": (
        lambda depth: [MergePooling(WIDTH, rounds=depth, gate=False)],
        [4],
    ),
    "EdgePooling": (lambda depth: [EdgePooling(WIDTH) for _ in range(depth)], [1, 2]),
    "ClusterPooling": (lambda depth: [ClusterPooling(WIDTH) for _ in range(depth)], [1]),
}


class Net(nn.Module):
    def __init__(self, pools: list[nn.Module], taught: bool) -> None:
        super().__init__()
        self.encoder, self.head = nn.Linear(32, WIDTH), nn.Linear(WIDTH, 32)
        self.pools, self.taught = nn.ModuleList(pools), taught

    def forward(self, data: Batch) -> tuple[Tensor, Tensor, int]:
        """The pixels' logits, the loss, and the number of clusters."""
        x = features = self.encoder(data.x)
        edge_index, batch, labels = data.edge_index, data.batch, torch.arange(len(x))
        for pool in self.pools:
            x, edge_index, batch, info = pool(x, edge_index, batch)
            labels = info.cluster[labels]
        logits = self.head(x)[labels]
        loss = nn.functional.cross_entropy(logits, data.classes)
        if self.taught and self.training:
            loss = loss + task_merge_loss(info, features, data.classes, self.head)
        return logits, loss, len(x)


def train(model: Net, batches: list[Batch], rate: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for data in batches:
        optimizer.zero_grad()
        model(data)[1].backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def evaluate(model: Net, batches: list[Batch]) -> tuple[float, float]:
    """The accuracy, and the clusters per image."""
    logits, _, clusters = zip(*map(model.eval(), batches), strict=True)
    right = torch.cat(logits).argmax(1) == torch.cat([data.classes for data in batches])
    return right.float().mean().item(), sum(clusters) / sum(data.num_graphs for data in batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rates", type=float, nargs="+", default=[5e-3, 2e-2])
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    training, valid, test = (
        list(DataLoader(Voronoi(count, seed=3 * args.seed + part), 8))
        for part, count in enumerate((8 * args.steps, 512, 512))
    )
    print("| Method | Depth | Rate | Validation | Test accuracy | Clusters per image |")
    print("|---|---|---|---|---|---|")
    for name in args.methods:
        (pools, depths), candidates = METHODS[name], []
        for depth, rate in itertools.product(depths, args.rates):
            torch.manual_seed(args.seed)
            model = Net(pools(depth), taught="task_merge_loss" in name)
            train(model, training, rate)
            candidates.append((evaluate(model, valid)[0], depth, rate, model))
        score, depth, rate, model = max(candidates, key=lambda candidate: candidate[0])
        accuracy, clusters = evaluate(model, test)
        print(
            f"| {name} | {depth} | {rate} | {score:.3f} | {accuracy:.3f} | {clusters:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
