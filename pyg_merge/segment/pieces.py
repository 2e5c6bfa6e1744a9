"""Compact parts of a large graph, to train on and to hold out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from torch import Tensor

from ..graph.graph import Graph
from ..graph.regions import RegionTable
from .region_graph import Labelled

_PIECE = 16_000  # nodes and pairs
_SMALL_PIECE = 4000
_MOST_PIECES = 200
_SPLITTABLE = 200  # labelled nodes
_PARTS = 4
_HELD_OUT = 0.2


def cost(graph: Graph) -> int:
    return graph.num_nodes + graph.num_edges


def labelled_pieces(graph: Graph, y: Tensor, rng: np.random.Generator) -> Iterator[Labelled]:
    """The graph with its ids `y` [annotators, N], or if it is large, some pieces of it."""
    parts = [(graph, y)]
    if (count := -(-cost(graph) // _PIECE)) > 1:
        u, v = y[:, graph.pairs].unbind(1)
        seeds = _seeds(graph, ((u != v) & (u.minimum(v) >= 0)).any(0), (y >= 0).any(0), rng)
        balls = _balls(graph, seeds, cost(graph) / count, min(count, _MOST_PIECES))
        parts = [(graph.subgraph(nodes, edges), y[:, nodes]) for nodes, edges in balls]
    for piece, ids in parts:
        if piece.num_edges and (ids >= 0).any():
            yield Labelled(piece, RegionTable.from_labels(ids, piece.pairs, piece.node_weights))


def boundary_pieces(example: Labelled, rng: np.random.Generator) -> Iterator[Labelled]:
    """Small pieces of a graph of fragments, of which few show no boundary."""
    graph, truth = example
    count = -(-cost(graph) // _SMALL_PIECE)
    seeds = _seeds(graph, *_marks(example), rng)
    plain = -1
    for nodes, edges in _balls(graph, seeds, cost(graph) / count, min(count, _MOST_PIECES)):
        piece = Labelled(graph.subgraph(nodes, edges), truth.restrict(nodes))
        plain += not (useful := piece.truth.has_boundary())
        if len(edges) and len(piece.truth.count) and (useful or plain < 1):
            yield piece


def boundary_odds(examples: Sequence[Labelled]) -> NDArray[np.float64]:
    """Chances with which to draw examples, by their pairs that lie on a boundary."""
    counts = np.array([float(_marks(example)[0].sum()) + 10 for example in examples])
    return counts / counts.sum()


def split_labels(example: Labelled, rng: np.random.Generator) -> tuple[Labelled, Labelled] | None:
    """The same graph twice: with most of its labels, and with those around a few boundaries."""
    graph, truth = example
    boundary, labelled = _marks(example)
    if labelled.sum() < _SPLITTABLE:
        return None
    size = cost(graph) * _HELD_OUT / _PARTS
    size *= float(labelled.float().mean()) ** 0.5  # labels may be scattered, or all in one place
    seeds = _seeds(graph, boundary, labelled, rng)
    balls = [nodes for nodes, _ in _balls(graph, seeds, size, _PARTS)]
    held = torch.isin(truth.entries[0], torch.cat(balls))
    training, held_out = (
        Labelled(graph, replace(truth, entries=truth.entries[:, own], count=truth.count[own]))
        for own in (~held, held)
    )
    return (
        (training, held_out)
        if training.truth.has_boundary() and held_out.truth.has_boundary()
        else None
    )


def _marks(example: Labelled) -> tuple[Tensor, Tensor]:
    """Which pairs lie on a boundary, and which nodes are labelled."""
    graph, truth = example
    together, known = truth.agreement(graph.pairs, graph.x.dtype)
    labelled = torch.zeros_like(graph.size, dtype=torch.bool).index_fill_(0, truth.entries[0], True)
    return known & (together < 0.5), labelled


def _seeds(graph: Graph, boundary: Tensor, labelled: Tensor, rng: np.random.Generator) -> NDArray:
    """The ends of the `boundary` pairs, and then all `labelled` nodes, each in random order."""
    groups = graph.pairs[0, boundary], labelled.nonzero()[:, 0]
    return np.concatenate([rng.permutation(nodes.cpu().numpy()) for nodes in groups])


def _balls(graph: Graph, seeds: NDArray, size: float, count: int) -> Iterator[tuple[Tensor, ...]]:
    """The sorted nodes and pairs of up to `count` parts, each with a `cost` of about `size`.

    A part grows breadth first from the next free seed, and from more if it runs out of room. Parts
    share only hubs, without which the nodes around them would have no edges.
    """
    (u, v), shape = graph.pairs.cpu().numpy(), (graph.num_nodes,) * 2
    upward = coo_array((np.arange(1, len(u) + 1), (u, v)), shape).tocsr()
    both = upward + upward.T
    price = 1 + np.diff(both.indptr) / 2
    hubs = np.flatnonzero(price > (most := max(size / 50, 50)))
    price[hubs] = most
    owner = np.full(graph.num_nodes, -1)
    starts = (seed for seed in seeds if owner[seed] < 0)
    for part in range(count):
        room, found, restarts, owner[hubs] = size, [], 0, -1
        front: NDArray[np.int64] = np.empty(0, np.int64)
        while room > 0:
            if len(front) == 0:
                restarts += 1
                if len(front := np.unique([*islice(starts, restarts)])) == 0:
                    break
            front = front[: np.searchsorted(price[front].cumsum(), room) + 1]
            owner[front], room = part, room - price[front].sum()
            found.append(front)
            reached = np.unique(both[front].indices)
            front = reached[owner[reached] < 0]
        if found:
            rows = upward[nodes := np.sort(np.concatenate(found))]
            edges = np.sort(rows.data[owner[rows.indices] == part]) - 1
            yield tuple(torch.from_numpy(a).to(graph.pairs) for a in (nodes, edges))
