"""Agglomeration by bioimage-cpp and waterz, of given supervoxels or from a boundary map."""

import itertools
from collections.abc import Callable

import numpy as np
from bioimage_cpp import filters, graph, segmentation

from benchmarks.volumes.shared import Array, Volume
from pyg_merge.graph.overlaps import Overlaps

BIASES = np.arange(0.05, 0.99, 0.025)
"""The mean boundary above which a contact repels."""


class Problem:
    def __init__(self, volume: Volume) -> None:
        ids, known = volume.supervoxels.astype(np.uint32), volume.labels > 0
        self.rag = graph.region_adjacency_graph(ids)
        self.mean, self.size = graph.features.edge_map_features(self.rag, ids, volume.boundaries).T
        self.truth = Overlaps.of(volume.labels[known], ids[known], np.ones(known.sum()))

    def vi(self, segment: Array) -> float:
        region, supervoxel, area = self.truth
        table = Overlaps.of(region, segment.astype(int)[supervoxel], area)
        return table.variation_of_information()


def gasp(problem: Problem, linkage: str, bias: float) -> Array:
    policy = graph.agglomeration.GaspClusterPolicy(linkage=linkage)
    return policy.optimize(problem.rag, bias - problem.mean, edge_sizes=problem.size)


def multicut(problem: Problem, power: float, bias: float) -> Array:
    chance, solvers = problem.mean.clip(0.001, 0.999), graph.multicut
    costs = np.log((1 - chance) / chance * bias / (1 - bias))
    objective = solvers.MulticutObjective(
        problem.rag, costs * (problem.size / problem.size.max()) ** power
    )
    chain = [solvers.GreedyAdditiveMulticut(), solvers.KernighanLinMulticut()]
    return solvers.ChainedMulticutSolvers(chain).optimize(objective)


PEERS: dict[str, tuple[Callable, tuple]] = {
    "average linkage": (gasp, ("mean",)),
    "multicut": (multicut, (0, 0.5, 1)),
    "mutex watershed": (gasp, ("mutex_watershed",)),
}


def tuned_scores(training: Volume, test: Volume) -> dict[str, float]:
    """Each peer's VI on `test`, with the setting that is best on `training`."""
    seen, unseen, scores = Problem(training), Problem(test), {}
    for name, (solve, kinds) in PEERS.items():
        best = min(itertools.product(kinds, BIASES), key=lambda x: seen.vi(solve(seen, *x)))
        scores[name] = unseen.vi(solve(unseen, *best))
    return scores


def by_waterz(boundaries: Array, level: float, sure: float) -> Array:
    import waterz

    affinities = np.empty((3, *boundaries.shape), np.float32)
    for axis, out in enumerate(affinities):
        np.subtract(1, np.maximum(boundaries, np.roll(boundaries, 1, axis), out=out), out=out)
    return next(waterz.agglomerate(affinities, [level], aff_threshold_high=sure))


def by_bioimage_cpp(boundaries: Array, level: float, seed: float) -> Array:
    height = filters.gaussian_smoothing(boundaries, 1.0)
    ids = segmentation.watershed(height, segmentation.label(height < seed, connectivity=1))
    rag = graph.region_adjacency_graph(ids, number_of_threads=1)
    mean, size = graph.features.edge_map_features(rag, ids, boundaries, number_of_threads=1).T
    segment = graph.agglomeration.GaspClusterPolicy().optimize(rag, level - mean, edge_sizes=size)
    return graph.project_node_labels_to_pixels(rag, ids, segment, number_of_threads=1)
