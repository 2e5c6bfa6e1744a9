"""Graphs of each kind, with noisy regions, and a trained model to merge them."""

import copy
import functools

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from benchmarks.small_images import WIDTH, train
from pyg_merge import MergePooling, SparseSequential, grid_edge_index
from pyg_merge.datasets import Rectangles


@functools.cache
@torch.enable_grad()
def _trained() -> SparseSequential:
    return train(lambda: MergePooling(WIDTH, rounds=None), seed=0, steps=600)


def trained_pool() -> MergePooling:
    """A layer that runs to convergence."""
    return copy.deepcopy(_trained()[3])


@torch.no_grad()
def encode(x: Tensor) -> Tensor:
    """Apply the trained per-node layers, in place."""
    for rows in x.split(4096):
        rows.copy_(functools.reduce(lambda h, layer: layer(h), _trained().layers[:3], rows))
    return x


def grid(side: int) -> Data:
    data = Rectangles(1, side, seed=3, num_rectangles=200, max_side=side // 4)[0]
    encode(data.x)
    return data


def shuffled(data: Data) -> Data:
    order = torch.randperm(data.num_nodes)
    edge_index = order.argsort()[data.edge_index][:, torch.randperm(data.num_edges)]
    return Data(data.x[order], edge_index, y=data.y[order])


def volume(side: int) -> Data:
    points = np.indices((side,) * 3).reshape(3, -1).T / side
    return _with_regions(grid_edge_index((side,) * 3), _cells(points))


def point_cloud(count: int, neighbours: int = 8) -> Data:
    points = np.random.default_rng(0).random((count, 3))
    near = torch.from_numpy(KDTree(points).query(points, neighbours + 1)[1][:, 1:])
    edges = torch.stack([torch.arange(count).repeat_interleave(neighbours), near.flatten()])
    return _with_regions(to_undirected(edges), _cells(points))


def power_law(count: int, degree: int = 3) -> Data:
    """A Chung-Lu graph with exponent 2.5, in which nine edges in ten stay inside a region."""
    u, v = (torch.rand(2, degree * count) ** 3 * (count // 50)).long() * 50
    home = torch.randint(50, u.shape)
    away = torch.where(torch.rand(u.shape) < 0.9, home, torch.randint(50, u.shape))
    return _with_regions(to_undirected(torch.stack([u + home, v + away])), torch.arange(count) % 50)


def graph(kind: str, side: int) -> Data:
    """The same in every process. A grid has `side`² nodes, and the others a quarter as many."""
    count, _ = side**2 // 4, _trained()
    torch.manual_seed(0)
    return {
        "grid": lambda: grid(side),
        "shuffled grid": lambda: shuffled(grid(side // 2)),
        "3-D volume": lambda: volume(round(count ** (1 / 3))),
        "point cloud": lambda: point_cloud(count),
        "power-law graph": lambda: power_law(count),
    }[kind]()


def _cells(points: np.ndarray) -> Tensor:
    return torch.from_numpy(KDTree(np.random.default_rng(1).random((50, 3))).query(points)[1])


def _with_regions(edge_index: Tensor, y: Tensor) -> Data:
    x = Rectangles(0).class_vectors[y % 32] + torch.randn(len(y), 32)
    return Data(encode(x), edge_index, y=y)
