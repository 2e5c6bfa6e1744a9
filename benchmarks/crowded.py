"""Train on 8×8 images, and merge large, crowded inputs with default settings: does any seed fail?

    python -m benchmarks.crowded

Every model is Linear, ReLU, BatchNorm and one merge, with no threshold chosen afterwards. Even
seeds train on rectangles, and odd ones on Voronoi cells.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from benchmarks.small_images import WIDTH, train
from pyg_merge import (
    DenseMergeConv,
    DistanceScorer,
    MergePooling,
    PairScorer,
    grid_pairs,
    partition_score,
)
from pyg_merge.datasets import Rectangles, Voronoi
from pyg_merge.graph.regions import split_regions
from pyg_merge.metrics import compare

MERGES: dict[str, Callable[[], nn.Module]] = {
    "Sparse": lambda: MergePooling(WIDTH, rounds=None),
    "Sparse, PairScorer": lambda: MergePooling(WIDTH, rounds=None, scorer=PairScorer(WIDTH)),
    "Dense": lambda: DenseMergeConv(WIDTH),
    "Dense, DistanceScorer": lambda: DenseMergeConv(WIDTH, scorer=DistanceScorer(WIDTH)),
}
NOISES = {1.0: (1.0, 1.25, 1.5, 2.0), 2.0: (2.0,)}
"""The σ of training, and those of its tests."""


def cells(points: np.ndarray, pairs: Tensor, count: int, seed: int) -> Data:
    """Voronoi cells of random classes, on points in the unit cube, with no noise."""
    rng = np.random.default_rng(seed)
    cell = KDTree(rng.random((count, points.shape[1]))).query(points)[1]
    classes = torch.from_numpy(rng.integers(32, size=count)[cell])
    return Data(Rectangles(0).class_vectors[classes], pairs, y=split_regions(classes, pairs))


def grid_cells(shape: tuple[int, ...], count: int, seed: int) -> Data:
    points = np.indices(shape).reshape(len(shape), -1).T / shape
    return cells(points, grid_pairs(shape), count, seed)


def cloud_cells(nodes: int, count: int, seed: int) -> Data:
    points = np.random.default_rng([1, seed]).random((nodes, 3))
    near = torch.from_numpy(KDTree(points).query(points, 9)[1][:, 1:])
    return cells(
        points, torch.stack([torch.arange(nodes).repeat_interleave(8), near.flatten()]), count, seed
    )


def rectangles(side: int, count: int, seed: int, noise: float = 0.0) -> Data:
    longest = min(round(3.5 * side / count**0.5), side // 2)
    return Rectangles(1, side, noise, seed, count, longest)[0]


def large_inputs(seed: int) -> Iterator[tuple[str, Data]]:
    for side, count in ((256, 20), (256, 2000), (512, 300), (1024, 20), (1024, 2000)):
        yield f"Voronoi {side}², {count}", grid_cells((side, side), count, seed)
        yield f"rectangles {side}², {count}", rectangles(side, count, seed)
    yield "volume 64³, 300", grid_cells((64, 64, 64), 300, seed)
    yield "cloud of 100,000, 300", cloud_cells(100_000, 300, seed)


@torch.no_grad()
def score(model: nn.Module, data: Data, x: Tensor) -> tuple[float, float]:
    """The adjusted Rand index, and the segments found for each true one."""
    labels = model(x, data.edge_index).info.labels
    return compare(labels, data.y).ari, (int(labels.max()) + 1) / len(data.y.unique())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--merges", nargs="+", default=list(MERGES), choices=MERGES)
    parser.add_argument("--linkage", help="in place of the default")
    args = parser.parse_args()
    torch.set_num_threads(1)
    inputs = dict(large_inputs(seed=100))
    print("| Training | σ, training / test | 8×8 | Mean | Worst | Worst input | Segments ÷ true |")
    print("|---|---|---|---|---|---|---|")
    for name in args.merges:
        for trained_at, noises in NOISES.items():
            seeds = range(args.seeds)
            models = [train(MERGES[name], seed, args.steps, trained_at) for seed in seeds]
            for model in models:
                model[3].linkage = args.linkage or model[3].linkage
            for noise in noises:
                print(
                    f"| {name} | {trained_at} / {noise} | {row(models, inputs, noise)} |",
                    flush=True,
                )


def row(models: list[nn.Module], inputs: dict[str, Data], noise: float) -> str:
    """The cells for the worst seed, apart from the mean over all the seeds and large inputs."""
    small = Batch.from_data_list([*Rectangles(256, 8, noise, 100), *Voronoi(256, 8, noise, 100)])
    scores = []
    for data in inputs.values():
        x = torch.randn(data.x.shape).mul_(noise).add_(data.x)
        scores.append([score(model, data, x) for model in models])
    ari, segments = np.moveaxis(scores, 2, 0)
    return (
        f"{min(partition_score(model, small) for model in models):.3f} | {ari.mean():.3f} "
        f"| {ari.min():.3f} | {list(inputs)[ari.min(1).argmin()]} | {segments.mean(0).max():.2f}"
    )


if __name__ == "__main__":
    main()
