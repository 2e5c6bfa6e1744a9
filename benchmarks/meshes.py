"""Part segmentation of the Princeton meshes, against average linkage on dihedral angles.

    python -m benchmarks.meshes --data PATH [--extra PATH]

A folder holds `off/N.off` and `seg/N/*.seg`, as published by Chen, Golovinskiy and Funkhouser
(2009). The meshes are dealt into five folds. Each run has its own seed, tests on one fold,
and gives the other four to `fit`, whose model is cut as it stands, and to the baseline's
search. Every run also scores the meshes in `--extra`, which take no part in any choice.
"""

import heapq
import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from scipy.sparse import csc_array
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.io import read_off
from torch_geometric.utils import scatter
from tqdm import tqdm

from pyg_merge import Hierarchy
from pyg_merge.mesh import FaceGraph, MeshSegmenter

FOLDS = 5
MIN_SHARES = (0.0, 0.01, 0.02, 0.04, 0.08)  # of a mesh's faces, below which a segment is absorbed
CONVEX_WEIGHTS = (-2.0, -1.0, -0.3, 0.0, 0.2, 1.0)  # of convex angles, where concave ones have 1
SMOOTHINGS = (0, 2, 10, 30, 90)  # how often the angles are averaged with those of adjacent edges
ANGLES = np.geomspace(0.0004, 1.5, 30)
BASELINE_THRESHOLDS = 0.5 - np.concatenate([-ANGLES[:21:2], ANGLES]) / (2 * np.pi)
RULES = ("one threshold", "number of parts given", "one threshold and a bare baseline")


class Cut(NamedTuple):
    """Where to cut a hierarchy. With no threshold, at the annotators' median number of parts."""

    min_share: float
    threshold: float | None


Errors = dict[tuple[str, Cut], NDArray[np.float64]]
"""The Rand error of each mesh, for each variant of a method and each cut."""


@dataclass
class Mesh:
    """A face graph with its annotators' parts in `y`."""

    name: str
    graph: Data

    def __post_init__(self) -> None:
        self.y = self.graph.y.numpy()
        self.parts = np.hstack([row[:, None] == np.unique(row) for row in self.y]).astype("float32")
        self.num_parts = int(np.median([len(np.unique(row)) for row in self.y]))
        self.together = np.square(self.parts.sum(axis=0), dtype=float).sum()

    def rand_error(self, labels: NDArray[np.int64]) -> float:
        """The share of pairs of faces on which `labels` and an annotator disagree, on average."""
        count = len(labels)
        table = csc_array((np.ones(count, "float32"), labels, np.arange(count + 1))) @ self.parts
        theirs = (self.together - 2 * np.square(table, dtype=float).sum()) / len(self.y)
        return (np.square(np.bincount(labels)).sum() + theirs) / (count * (count - 1))

    def human_error(self) -> float:
        """The Rand error between two different annotators, on average."""
        errors = [self.rand_error(np.unique(row, return_inverse=True)[1]) for row in self.y]
        return sum(errors) / max(len(errors) - 1, 1)

    def lower_bound(self) -> float:
        """The error left if every pair of faces followed the annotators' majority."""
        kinds, count = np.unique(self.y.T, axis=0, return_counts=True)
        agree = sum(ids[:, None] == ids for ids in kinds.T) / len(self.y)
        return count @ np.minimum(agree, 1 - agree) @ count / (count.sum() * (count.sum() - 1))

    def cut_errors(self, hierarchy: Hierarchy, cuts: list[Cut]) -> list[float]:
        errors, known = [], {}
        for share, threshold in cuts:
            count = self.num_parts if threshold is None else None
            min_size = max(1, round(share * len(self.parts)))
            labels = hierarchy.cut(threshold, count, min_size).numpy()
            key = (share, labels.max())  # cuts are nested, so equally many segments are the same
            if key not in known:
                known[key] = self.rand_error(labels)
            errors.append(known[key])
        return errors


def load(folder: Path) -> list[Mesh]:
    meshes = []
    for path in tqdm(sorted(folder.glob("off/*.off"), key=lambda p: int(p.stem)), desc="meshes"):
        mesh = read_off(str(path))
        files = sorted(folder.glob(f"seg/{path.stem}/*.seg"))
        mesh.y = torch.from_numpy(np.stack([np.loadtxt(file, dtype=np.int64) for file in files]))
        meshes.append(Mesh(path.stem, FaceGraph()(mesh)))
    if not meshes:
        raise typer.BadParameter(f"{folder} has no off/*.off")
    return meshes


def average_linkage(pairs: Tensor, angle: Tensor, length: Tensor, num_nodes: int) -> Hierarchy:
    """Always join the two segments whose boundary has the lowest mean angle, by length."""
    sides: list[dict[int, tuple[float, float, int]]] = [{} for _ in range(num_nodes)]
    heap = []
    rows = zip(pairs.T.tolist(), angle.tolist(), length.tolist(), strict=True)
    for edge, ((u, v), mean, weight) in enumerate(rows):
        sides[u][v] = sides[v][u] = side = (mean, weight + 1e-12, edge)
        heap.append((mean, u, v, side))
    heapq.heapify(heap)
    edges, means = [], []
    while heap:
        _, u, v, side = heapq.heappop(heap)
        if sides[u].get(v) is not side:
            continue
        means.append(side[0])
        edges.append(side[2])
        u, v = (u, v) if len(sides[u]) >= len(sides[v]) else (v, u)
        del sides[u][v], sides[v][u]
        for other, side in sides[v].items():
            del sides[other][v]
            if old := sides[u].get(other):
                weight = old[1] + side[1]
                side = ((old[0] * old[1] + side[0] * side[1]) / weight, weight, old[2])
            sides[u][other] = sides[other][u] = side
            heapq.heappush(heap, (side[0], u, other, side))
        sides[v] = {}
    scores = 0.5 - torch.tensor(means, dtype=torch.float64) / (2 * np.pi)
    ones = torch.ones(num_nodes, dtype=torch.long)
    return Hierarchy(pairs[:, edges], scores, ones, ones - 1, None, 0.5)


def dihedral_hierarchy(graph: Data, convex_weight: float, smoothing: int) -> Hierarchy:
    (u, v), (concave, convex, length) = graph.edge_index, graph.edge_attr.T
    angle = concave - convex
    for _ in range(smoothing):
        around = scatter(angle, u, dim_size=graph.num_nodes, reduce="mean")
        angle = (around[u] + around[v]) / 2
    angle = torch.where(angle > 0, angle, -convex_weight * angle)
    return average_linkage(graph.edge_index[:, u < v], angle[u < v], length[u < v], graph.num_nodes)


def sweep(
    variant: str, meshes: list[Mesh], hierarchies: list[Hierarchy], thresholds: NDArray[np.float64]
) -> Errors:
    cuts = [Cut(share, level) for share in MIN_SHARES for level in [None, *thresholds.tolist()]]
    table = np.array([m.cut_errors(h, cuts) for m, h in zip(meshes, hierarchies, strict=True)])
    return {(variant, cut): column for cut, column in zip(cuts, table.T, strict=True)}


def baseline_errors(meshes: list[Mesh]) -> Errors:
    errors: Errors = {}
    for convex, smoothing in tqdm(list(itertools.product(CONVEX_WEIGHTS, SMOOTHINGS)), "baseline"):
        hierarchies = [dihedral_hierarchy(mesh.graph, convex, smoothing) for mesh in meshes]
        variant = f"convex weight {convex}, smoothing {smoothing}"
        errors |= sweep(variant, meshes, hierarchies, BASELINE_THRESHOLDS)
    return errors


def bare(baseline: Errors) -> Errors:
    """The baseline's settings that have no smoothing and no minimum size."""
    return {
        (variant, cut): errors
        for (variant, cut), errors in baseline.items()
        if variant.endswith("smoothing 0") and cut.min_share == 0
    }


def our_errors(
    meshes: list[Mesh], train: NDArray[np.bool_], seed: int, steps: int
) -> NDArray[np.float64]:
    """Each mesh's error [2, meshes]: at the model's threshold, and given the number of parts."""
    model = MeshSegmenter()
    start = time.process_time()
    model.fit([mesh.graph for mesh in itertools.compress(meshes, train)], steps, seed=seed)
    print(f"Run {seed}: trained on {train.sum()} meshes in {time.process_time() - start:.0f} CPU s")
    cuts = [Cut(0, model.threshold), Cut(0, None)]
    return np.array([mesh.cut_errors(model(mesh.graph), cuts) for mesh in meshes]).T


def tune(errors: Errors, chosen_on: NDArray[np.bool_], count_given: bool) -> NDArray[np.float64]:
    """Every mesh's error under the setting that does best on the meshes `chosen_on`."""
    settings = [key for key in errors if (key[1].threshold is None) == count_given]
    best = min(settings, key=lambda key: errors[key][chosen_on].mean())
    print(f"  {best[0]}, {best[1]}")
    return errors[best]


def report(
    title: str, meshes: list[Mesh], results: NDArray[np.float64], scored: NDArray[np.bool_]
) -> None:
    """Print `results` [runs, rules, method, meshes] wherever `scored` [runs, meshes] holds."""
    shown = np.flatnonzero(scored.any(axis=0))
    meshes, mask = [meshes[place] for place in shown], scored[:, None, None, shown]
    by_mesh = results[..., shown].mean(axis=0, where=mask)
    by_run = results[..., shown].mean(axis=3, where=mask)
    human = np.array([mesh.human_error() for mesh in meshes])
    print(f"\n{title}: Rand error (ours, baseline) with {' | '.join(RULES)} | between annotators")
    for mesh, rules, between in zip(meshes, by_mesh.transpose(2, 0, 1), human, strict=True):
        print(f"{mesh.name:>6}", *(f"{a:.3f} {b:.3f} |" for a, b in rules), f"{between:.3f}")
    print(f"Mean ± standard deviation over {len(meshes)} meshes")
    print(f"  between annotators: {human.mean():.3f} ± {human.std():.3f}")
    print(f"  lower bound: {np.mean([mesh.lower_bound() for mesh in meshes]):.3f}")
    draws = np.random.default_rng(0).integers(len(meshes), size=(10_000, len(meshes)))
    for rule, (ours, theirs), runs in zip(RULES, by_mesh, by_run.transpose(1, 2, 0), strict=True):
        low, high = np.quantile(ours[draws].mean(1) / theirs[draws].mean(1), [0.025, 0.975])
        print(
            f"  {rule}: ours {ours.mean():.3f} ± {ours.std():.3f}, "
            f"baseline {theirs.mean():.3f} ± {theirs.std():.3f}, "
            f"ratio {ours.mean() / theirs.mean():.3f} (95% of resamples: {low:.2f} to {high:.2f})"
        )
        print(f"    by run: ours {runs[0].round(3)}, baseline {runs[1].round(3)}")


def main(
    data: Annotated[Path, typer.Option(help="The meshes to train, tune and test on.")],
    extra: Annotated[Path | None, typer.Option(help="Further meshes, only to be scored.")] = None,
    runs: Annotated[int, typer.Option(min=1, max=FOLDS, help="How many folds to test.")] = FOLDS,
    steps: Annotated[int, typer.Option(min=1, help="Training steps in each run.")] = 600,
) -> None:
    """Compare learned merging with average linkage on dihedral angles."""
    own, further = load(data), [] if extra is None else load(extra)
    if len(own) < FOLDS:
        raise typer.BadParameter(f"{data} has fewer than {FOLDS} meshes")
    meshes = own + further
    fold = np.array([place % FOLDS for place in range(len(own))] + [-1] * len(further))
    baseline, results = baseline_errors(meshes), []
    for run in range(runs):
        seen = (fold >= 0) & (fold != run)
        learned = our_errors(meshes, seen, run, steps)
        results.append(
            [
                [learned[0], tune(baseline, seen, False)],
                [learned[1], tune(baseline, seen, True)],
                [learned[0], tune(bare(baseline), seen, False)],
            ]
        )
    fixed = MeshSegmenter()
    untrained = np.mean([mesh.rand_error(fixed.segment(mesh.graph).numpy()) for mesh in own])
    print(f"With no training: Rand error {untrained:.3f}")
    report("Test folds", meshes, np.array(results), fold == np.arange(runs)[:, None])
    if further:
        report("Extra meshes", meshes, np.array(results), np.tile(fold < 0, (runs, 1)))


if __name__ == "__main__":
    typer.run(main)
