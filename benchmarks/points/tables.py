"""Objects on tables, against region growing on normals.

    python -m benchmarks.points.tables --data Points/tables [--seeds 3] [--test FOLDER]

The folder holds `train/` and `val/`, with PLY files that have a `label` for each point. The table
counts as an object. F1 is over all the objects of the scored scans, at an IoU of 0.5.
"""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numba
import numpy as np
import typer
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_merge import GraphSegmenter, metrics
from pyg_merge.points import PointGraph

from .data import read_tables

SHAPE_NEIGHBORS = (15, 30, 60)
NEIGHBORS = (8, 20, 40)
ANGLES = (7, 14, 24, 40)  # in degrees
CURVATURES = (0.015, 0.03, 0.06)
MIN_SIZES = (20, 80, 300)
TUNING_STEP = 4  # the baseline is tuned on every fourth training scan


@numba.njit
def grow(normal, curvature, neighbors, least_cosine, most_curvature):
    """Rabbani et al. (2006), as in PCL: regions start at the flattest points, and stop at bends."""
    labels = np.full(len(normal), -1)
    for seed in np.argsort(curvature):
        if labels[seed] < 0:
            labels[seed], front = seed, [seed]
            while front:
                point = front.pop()
                for other in neighbors[point]:
                    a, b = normal[point], normal[other]
                    cosine = abs(a[0] * b[0] + a[1] * b[1] + a[2] * b[2])
                    if labels[other] < 0 and cosine > least_cosine:
                        labels[other] = seed
                        if curvature[other] < most_curvature:
                            front.append(other)
    return labels


@numba.njit
def absorb(labels, neighbors, min_size):
    """Spread the large regions over the points of the small ones, ring by ring."""
    labels = np.where(np.bincount(labels)[labels] >= min_size, labels, -1)
    loose = np.flatnonzero(labels < 0)
    while len(loose):
        before = labels.copy()
        for point in loose:
            for other in neighbors[point]:
                if before[other] >= 0:
                    labels[point] = before[other]
                    break
        if (labels[loose] < 0).all():
            break
        loose = loose[labels[loose] < 0]
    return labels


def region_growing(cloud: Data, grid: list[tuple]) -> Iterator[NDArray[np.int64]]:
    """The segments for each setting, from 1. Points that no region reaches get 0: no object."""
    pos = cloud.pos.numpy()
    nearest = KDTree(pos).query(pos, max(*SHAPE_NEIGHBORS, *NEIGHBORS))[1]
    for k, group in itertools.groupby(grid, lambda setting: setting[0]):
        offsets = pos[nearest[:, :k]] - pos[nearest[:, :k]].mean(axis=1, keepdims=True)
        variances, axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
        normal, curvature = axes[:, :, 0].copy(), variances[:, 0] / variances.sum(axis=1)
        for (count, angle, most), sizes in itertools.groupby(group, lambda setting: setting[1:4]):
            near = nearest[:, 1 : count + 1].copy()
            labels = grow(normal, curvature, near, np.cos(np.radians(angle)), most)
            yield from (absorb(labels, near, setting[4]) + 1 for setting in sizes)


def matches(labels: NDArray[np.int64], cloud: Data) -> metrics.Matches:
    return metrics.match_objects(labels, cloud.y + 1, background=0)


def report(name: str, results: list[NDArray[np.int64]], clouds: list[Data]) -> None:
    pairs = list(zip(results, clouds, strict=True))
    total = metrics.Matches(*np.sum([matches(*pair) for pair in pairs], axis=0).tolist())
    covering = np.mean([metrics.covering(labels, cloud.y) for labels, cloud in pairs])
    print(f"{name}: F1 {total.f1:.3f}, covering {covering:.3f}, {total}", flush=True)


def baseline(train: list[Data], scored: list[Data]) -> None:
    grid = list(itertools.product(SHAPE_NEIGHBORS, NEIGHBORS, ANGLES, CURVATURES, MIN_SIZES))
    counts = [
        [matches(labels, cloud) for labels in region_growing(cloud, grid)]
        for cloud in tqdm(train[::TUNING_STEP], "Tuning region growing")
    ]
    best = grid[np.argmax([metrics.Matches(*row).f1 for row in np.sum(counts, axis=0)])]
    results = [next(region_growing(cloud, [best])) for cloud in scored]
    report(f"Region growing with {best}", results, scored)


def main(
    data: Annotated[Path, typer.Option(help="The folder with train/ and val/.")],
    test: Annotated[Path | None, typer.Option(help="Score these scans in place of val/.")] = None,
    seeds: Annotated[int, typer.Option(min=0, help="How many models to train.")] = 1,
    growing: Annotated[bool, typer.Option(help="Tune and score region growing.")] = True,
) -> None:
    """Train with the defaults, and score the objects of unseen scans."""
    train, scored = read_tables(data / "train"), read_tables(test or data / "val")
    for seed in range(seeds):
        start = time.process_time()
        model = GraphSegmenter().fit(map(PointGraph(), train), seed=seed)
        name = f"Seed {seed}, trained in {time.process_time() - start:.0f} CPU s"
        report(name, [model.segment(PointGraph()(cloud)).numpy() + 1 for cloud in scored], scored)
    if growing:
        baseline(train, scored)


if __name__ == "__main__":
    typer.run(main)
