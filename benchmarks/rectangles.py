"""Sparse training on 8×8 rectangles at σ = 1, scored on small images and large ones.

python -m benchmarks.rectangles
"""

import argparse

import torch
from torch.nn import BatchNorm1d, Linear, ReLU
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from pyg_merge import MergePooling, SparseSequential, choose_threshold, merge_loss, partition_score
from pyg_merge.datasets import Rectangles


def large_image(side: int = 1024, seed: int = 3) -> Data:
    return Rectangles(1, side, seed=seed, num_rectangles=200, max_side=side // 4)[0]


def train(steps: int, seed: int = 0) -> SparseSequential:
    torch.manual_seed(seed)
    pool = MergePooling(32, rounds=None, gate=False)
    model = SparseSequential(Linear(32, 32), ReLU(), BatchNorm1d(32), pool)
    batches = list(DataLoader(Rectangles(8192), 32))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        data = batches[step % len(batches)]
        optimizer.zero_grad()
        merge_loss(model(data.x, data.edge_index, data.batch).info, data.y).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    valid, test = (Batch.from_data_list(list(Rectangles(512, seed=seed))) for seed in (1, 2))
    print("| Seed | Threshold | ARI, 512 of 8×8 | ARI, 1024×1024 | Loss of a 1024×1024 step |")
    print("|---|---|---|---|---|")
    for seed in range(args.seeds):
        model, large = train(args.steps, seed), large_image(seed=3 + seed)
        model[3].threshold = choose_threshold(model, valid, [0.3, 0.4, 0.5, 0.6, 0.7]).threshold
        small_ari, large_ari = (partition_score(model, data) for data in (test, large))
        loss = merge_loss(model.train()(large.x, large.edge_index).info, large.y)
        loss.backward()
        print(
            f"| {seed} | {model[3].threshold} | {small_ari:.3f} | {large_ari:.4f} | {loss:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
