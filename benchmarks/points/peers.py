"""Cut pursuit and torch-graph-components, on the features that Superpoint Transformer gives them.

They need `pip install pycut-pursuit pgeof torch-graph-components torch-scatter`. The wheels of
pycut-pursuit are for NumPy 1: under NumPy 2, add `--no-binary pycut-pursuit --no-build-isolation`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data


class Settings(NamedTuple):
    """The neighbours for features and for edges, the features' weights, and the smallest size."""

    shape_neighbors: int = 25
    neighbors: int = 10
    position: float = 0.1
    height: float = 0.5
    colour: float = 1.0
    min_size: int = 1


class Problem(NamedTuple):
    """Rows to approximate, and each point's nearest others with the weight of the edge to each."""

    x: NDArray[np.float32]
    neighbors: NDArray[np.uint32]
    weight: NDArray[np.float32]


Solver = Callable[[Problem, float, int], NDArray[np.int64]]


def problem_of(cloud: Data, settings: Settings) -> Problem:
    """Linearity, planarity, scattering, verticality, position, height, and colour or intensity."""
    import pgeof

    pos = (cloud.pos - cloud.pos.mean(0)).float().numpy()
    k = max(settings.shape_neighbors, settings.neighbors + 1)
    nearest, squares = pgeof.knn_search(pos, pos, k)
    shape = pgeof.compute_features(pos, nearest.ravel(), k * np.arange(len(pos) + 1, dtype="u4"))
    columns = [shape[:, :4], settings.position * pos, settings.height * pos[:, 2:]]
    if cloud.x is not None:
        columns.append((settings.colour * cloud.x / cloud.x.max()).numpy())
    others = slice(1, settings.neighbors + 1)
    distance = np.sqrt(squares[:, others])
    return Problem(np.hstack(columns), nearest[:, others], 1 / (1 + distance / distance.mean()))


def cut_pursuit(problem: Problem, strength: float, min_size: int) -> NDArray[np.int64]:
    from pycut_pursuit.cp_d0_dist import cp_d0_dist

    x, neighbors, weight = problem
    starts = neighbors.shape[1] * np.arange(len(x) + 1, dtype=np.uint32)
    labels, _ = cp_d0_dist(
        x.shape[1],
        x.T,
        starts,
        neighbors.ravel(),
        edge_weights=strength * weight.ravel(),
        min_comp_weight=min_size,
        cp_dif_tol=1e-2,
        cp_it_max=15,
        split_damp_ratio=0.7,
        verbose=False,
        max_num_threads=1,
    )
    return labels.astype(np.int64)


def graph_components(problem: Problem, strength: float, min_size: int) -> NDArray[np.int64]:
    from torch_graph_components import merge_components_by_contour_prior

    x, weight = torch.from_numpy(problem.x), torch.from_numpy(problem.weight.ravel())
    own = np.arange(len(x)).repeat(problem.neighbors.shape[1])
    edges = torch.from_numpy(np.stack([own, problem.neighbors.ravel()]))
    size = torch.ones(len(x), dtype=torch.long)
    return merge_components_by_contour_prior(x, size, edges, weight, strength, min_size)[0].numpy()


def reach_count(
    solver: Solver, problem: Problem, min_size: int, count: int, strength: float = 0.02
) -> tuple[NDArray[np.int64], float]:
    """The partition nearest to `count` segments, within 3% if ten tries find one; its strength."""
    tries, slope = [], -0.8
    for _ in range(10):
        labels = solver(problem, strength, min_size)
        miss = np.log((labels.max() + 1) / count)
        if tries:
            slope = np.clip((miss - tries[-1][0]) / np.log(strength / tries[-1][2]), -2, -0.25)
        tries.append((miss, labels, strength))
        if abs(miss) < 0.03:
            break
        strength *= float(np.exp(-miss / slope))
    return min(tries, key=lambda one: abs(one[0]))[1:]
