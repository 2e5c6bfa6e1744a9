"""Classify the points of street scenes with a small PyG model on two levels of superpoints.

    python examples/superpoint_classification.py

It generates scenes of ground, houses, trees and cars. The superpoints need no training, and the
model sees about a thirtieth as many nodes as there are points.
"""

from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, SAGEConv
from torch_geometric.nn.pool.pool import pool_edge
from torch_geometric.utils import scatter, to_undirected

from pyg_merge import GraphSegmenter
from pyg_merge.points import PointGraph

CLASSES = ("ground", "house", "tree", "car")
DENSITY = 25  # points per square metre


def box(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    """Points on the walls and the top of a box that stands on the origin."""
    sides = []
    for axis, end in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 1)):
        points = rng.random((int(DENSITY * size.prod() / size[axis]), 3))
        points[:, axis] = end
        sides.append((points - [0.5, 0.5, 0]) * size)
    return np.vstack(sides)


def tree(rng: np.random.Generator) -> np.ndarray:
    crown = rng.normal(0, rng.uniform(0.5, 0.8), (700, 3)) + np.array([0, 0, 4])
    return np.vstack([crown, box(rng, np.array([0.3, 0.3, 3]))])


def scene(rng: np.random.Generator) -> Data:
    """Nine things on a square of ground, with the class of each point in `y`."""
    parts = [(rng.random((DENSITY * 21**2, 3)) * [21, 21, 0], 0)]
    for place, kind in enumerate(rng.permutation([1, 2, 3] * 3)):
        size = rng.uniform(3, 5, 3) if kind == 1 else rng.uniform([3, 1.5, 1.2], [4, 2, 1.6])
        centre = np.array([3.5 + 7 * (place // 3), 3.5 + 7 * (place % 3), 0])
        parts.append(((tree(rng) if kind == 2 else box(rng, size)) + centre, kind))
    pos = np.vstack([points for points, _ in parts])
    y = np.concatenate([np.full(len(points), kind) for points, kind in parts])
    return Data(pos=torch.tensor(pos + rng.normal(0, 0.02, pos.shape)), y=torch.tensor(y))


class Superpoints(Data):
    """A graph of superpoints, with the `parent` of each in a coarser graph."""

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key in ("parent", "parent_edges"):  # in a batch, they count the coarser nodes
            return int(self.parent.max()) + 1
        return super().__inc__(key, value, *args, **kwargs)

    def __cat_dim__(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return 1 if key == "parent_edges" else super().__cat_dim__(key, *args, **kwargs)


def to_superpoints(cloud: Data) -> Superpoints:
    graph = PointGraph()(cloud)
    counts = [graph.num_nodes // 30, graph.num_nodes // 300]
    cluster, parent = GraphSegmenter().hierarchy(graph).levels(counts)
    edge_index = to_undirected(pool_edge(cluster, graph.edge_index)[0])
    rows = torch.column_stack([graph.x, graph.pos[:, 2].float() / 3])
    return Superpoints(
        x=scatter(rows, cluster, reduce="mean"),
        edge_index=edge_index,
        parent=parent,
        parent_edges=pool_edge(parent, edge_index)[0],
        points=scatter(one_hot(graph.y, len(CLASSES)).float(), cluster),  # of each class
    )


class Classifier(torch.nn.Module):
    """A convolution on each level, and a head that reads both."""

    def __init__(self, in_channels: int, width: int = 32) -> None:
        super().__init__()
        self.fine, self.coarse = SAGEConv(in_channels, width), SAGEConv(width, width)
        self.head = MLP([2 * width, width, len(CLASSES)])

    def forward(self, batch: Superpoints) -> Tensor:
        x = self.fine(batch.x, batch.edge_index).relu()
        context = self.coarse(scatter(x, batch.parent, reduce="max"), batch.parent_edges).relu()
        return self.head(torch.cat([x, context[batch.parent]], dim=1))


def main(
    quick: Annotated[bool, typer.Option(help="Train briefly, on a few scenes.")] = False,
    device: Annotated[str, typer.Option(help="Where the model runs.")] = "cpu",
) -> None:
    """Train on generated scenes, and score the points of unseen ones."""
    torch.manual_seed(0)
    rng, (count, epochs) = np.random.default_rng(0), (4, 20) if quick else (24, 40)
    train, test = ([to_superpoints(scene(rng)) for _ in range(n)] for n in (count, count // 4))
    model = Classifier(train[0].num_features).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(epochs):
        for batch in DataLoader(train, batch_size=2, shuffle=True):
            batch = batch.to(device)
            optimizer.zero_grad()
            cross_entropy(model(batch), batch.points / batch.points.sum(1).mean()).backward()
            optimizer.step()

    batch = next(iter(DataLoader(test, len(test)))).to(device)
    found, points = model.eval()(batch).argmax(1, keepdim=True), batch.points
    print(f"{int(points.sum())} unseen points in {len(points)} superpoints")
    print(f"Accuracy on the points: {points.gather(1, found).sum() / points.sum():.3f}")
    print(f"The most that these superpoints allow: {points.amax(1).sum() / points.sum():.3f}")


if __name__ == "__main__":
    typer.run(main)
