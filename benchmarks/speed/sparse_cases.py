"""The sparse layers, their loss and the hierarchy, beside their peers."""

import itertools
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import torch
from bioimage_cpp.graph import UndirectedGraph
from bioimage_cpp.graph.agglomeration import GaspClusterPolicy
from bioimage_cpp.segmentation import mutex_watershed
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import ClusterPooling, EdgePooling, SAGEConv

from benchmarks.speed import inputs
from benchmarks.speed.measure import Case, Work
from benchmarks.speed.pooling import released, step
from pyg_merge import MergePooling, SAGEAggregate
from pyg_merge.nn.scorers import ScorerContext


class Recorded(nn.Module):
    """Hands back the scores of an earlier run, so that scoring costs nothing."""

    def __init__(self, scores: list[torch.Tensor]) -> None:
        super().__init__()
        self.scores = itertools.cycle(scores)

    def forward(self, x: torch.Tensor, pairs: torch.Tensor, context: ScorerContext) -> torch.Tensor:
        _ = context.size  # as the scorer did, so that the rounds take the scores as they are
        return next(self.scores)


def grid(args: Namespace) -> Iterator[Case]:
    side, data, pool = args.side, inputs.grid(args.side), inputs.trained_pool()
    scores = []
    with torch.no_grad(), pool.scorer.register_forward_hook(lambda _, __, s: scores.append(s)):
        u, v = pairs = pool(data.x, data.edge_index).info._record.pairs
    first = scores[0].numpy()
    affinities = np.zeros((4, side * side), "f")
    affinities[(v - u == 1).long(), u], affinities[(v - u == 1).long() + 2, u] = first, 1 - first
    offsets = [[1, 0], [0, 1]] * 2
    peers = {
        "mutex watershed": lambda: mutex_watershed(affinities.reshape(4, side, side), offsets, 2)
    }
    unscored = MergePooling(32, rounds=None, scorer=Recorded(scores))
    yield Case(f"Inference without scoring, {side}² grid", step(unscored, data), peers)

    graph = UndirectedGraph.from_unique_edges(side * side, pairs.T.numpy().astype(np.uint64))
    peers = {"average linkage, one cut": lambda: GaspClusterPolicy().optimize(graph, first - 0.5)}
    yield Case(
        f"Hierarchy and one cut, {side}² grid",
        lambda: pool.hierarchy(data.x, data.edge_index).cut(),
        peers,
    )
    tree = pool.hierarchy(data.x, data.edge_index)
    yield Case(f"A further cut, {side}² grid", lambda: tree.cut(num_segments=300), peers)

    def convolve(layer: nn.Module) -> Work:
        return lambda: layer(data.x.detach().requires_grad_(), data.edge_index).sum().backward()

    peers = {"SAGEConv": convolve(SAGEConv(32, 32))}
    yield Case(f"SAGEAggregate with backward, {side}² grid", convolve(SAGEAggregate(32, 32)), peers)


def graphs(args: Namespace) -> Iterator[Case]:
    kinds = "grid", "shuffled grid", "point cloud", "3-D volume", "power-law graph"
    sized = [("grid", args.side // 16), *((kind, args.side) for kind in kinds)]
    with released(args.release) as released_step:
        for kind, side in sized:
            data, pool = inputs.graph(kind, side), inputs.trained_pool()
            for backward, work in ((False, "Inference"), (True, "Training step")):
                peers = {
                    "EdgePooling, one step": step(EdgePooling(32), data, backward),
                    "the last release": released_step(kind, side, backward),
                }
                name = f"{work}, {kind}, {data.num_nodes:,} nodes"
                yield Case(name, step(pool, data, backward, loss=True), peers, data.num_nodes)


def tiny_graphs(args: Namespace) -> Iterator[Case]:
    data = Batch.from_data_list(list(TUDataset(str(args.data / "TU"), "PROTEINS").shuffle()[:128]))
    data.x = torch.randn(data.num_nodes, 32)
    peers = {kind.__name__: step(kind(32), data, True) for kind in (EdgePooling, ClusterPooling)}
    yield Case(
        "One step with backward, 128 PROTEINS graphs", step(MergePooling(32), data, True), peers
    )


def there_and_back(layer: nn.Module, data: Data, **given: Tensor) -> Work:
    """A layer in a U-Net: the loss passes through `unpool`, and teaches the scorer."""
    batch = torch.zeros(data.num_nodes, dtype=torch.long)

    def work() -> None:
        x, _, _, info = layer(data.x.detach().requires_grad_(), data.edge_index, batch, **given)
        layer.unpool(x, info)[0].square().mean().backward()

    return work


def options(args: Namespace) -> Iterator[Case]:
    for side in (args.side // 16, args.side // 2):
        data = inputs.grid(side)
        weights = {"edge_weight": torch.rand(data.num_edges), "node_weight": torch.rand(side**2)}
        peers = {"EdgePooling": there_and_back(EdgePooling(32), data)}
        layers = {
            "defaults": there_and_back(MergePooling(32), data),
            "ratio and weights": there_and_back(MergePooling(32, ratio=0.25), data, **weights),
        }
        for name, work in layers.items():
            yield Case(f"Pool, unpool and backward, {name}, {side}² grid", work, peers, side**2)


def growth(args: Namespace) -> Iterator[Case]:
    for side in (
        args.side // 16,
        args.side // 4,
        args.side // 2,
        args.side,
        args.side * 2,
        args.side * 4,
    ):
        data = inputs.grid(side)
        peers = (
            {"EdgePooling, one step": step(EdgePooling(32), data)} if side <= args.side // 4 else {}
        )
        yield Case(f"Growth, {side}² grid", step(inputs.trained_pool(), data), peers, side**2)
