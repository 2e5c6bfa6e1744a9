"""One round: how its edges are scored, and which of them merge."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick
from .graph import Graph
from .partition import Partition
from .steps import Round
from .veto import hold_to_boundaries

Linkage = Literal["absorb", "best", "all"]

ANY_SCORE = -1.0
"""A threshold that every score passes. It serves where a count or a size is imposed instead."""
MEMBERS = 8
"""The default bound on the nodes that one round puts in a cluster, where no threshold stops it."""
NEAREST = 1e-15
"""Distances below this count as 0."""


class Scores(NamedTuple):
    """A score for each pair, and whether the scorer read more than the nodes' features."""

    value: Tensor
    read_context: bool
    distance: Tensor | None = None
    """If known, what the scores fall with. It still orders pairs whose scores round to a tie."""


@dataclass(frozen=True)
class Rule:
    """A scorer, a linkage, and bounds on a cluster's original nodes and on a round's nodes."""

    scorer: Callable[[Graph], Scores]
    linkage: Linkage
    max_size: int | None = None
    max_members: int | None = None
    dropout: float = 0.0
    """The chance that a pair cannot merge in a round."""
    rounds: int | None = None
    """The most rounds that will run."""
    floor: float = -math.inf
    """Rounds may stop once no pair scores above this: no cut there takes a later merge."""

    def round(self, graph: Graph, threshold: float) -> tuple[Graph, Round]:
        """The round, and `graph` with what later rounds need to know of it."""
        graph, scores = self.score(graph)
        offers, bounds = self._offers(graph, scores, threshold), self._bounds(graph)
        # A node cannot choose between edges that nothing tells apart. In a run to the end it takes
        # them all, as they would otherwise merge one by one, from the edge of the pattern inwards.
        abstain = self.rounds is not None and not bounds
        step = record(graph, scores.value, self._choose(graph, offers, threshold, abstain))
        if not bounds:
            return graph, step
        cluster, count = step.partition.cluster, step.partition.num_clusters
        over = step.chosen.new_zeros(count)  # only these clusters need their pairs taken in turn
        for size, most in bounds:
            over |= size.new_zeros(count).index_add_(0, cluster, size) > most
        doubtful = step.chosen & pick(pick(over, cluster), graph.pairs[0])
        kept = _bounded(graph.pairs, ranked(offers, doubtful), bounds)
        chosen = (step.chosen ^ doubtful).index_fill_(0, kept, True)
        return graph, record(graph, scores.value, chosen)

    def votes(self, graph: Graph, threshold: float, own: Tensor) -> Round:
        """What the `own` nodes choose in an unbounded `"absorb"` round, in a part of a graph.

        The other nodes lack edges there. Made a little larger, they choose no pair of equal sizes,
        and so the pairs that they do choose are those with a larger node.
        """
        score, size = self.scorer(graph).value, 2 * graph.size + ~own
        chosen = ops.select_edges(score, graph.pairs, graph.x, size, threshold, False)
        edges = flatnonzero(chosen)
        u, v = graph.pairs[:, edges]
        return record(graph, score, edges[own[u.where(size[u] < size[v], v)]])

    def score(self, graph: Graph) -> tuple[Graph, Scores]:
        scores = self.scorer(graph)
        if scores.read_context or self.rounds == 1:
            return graph, scores
        graph, value = hold_to_boundaries(graph, scores.value)
        return graph, scores._replace(value=value)

    def eligible(self, score: Tensor, pairs: Tensor, size: Tensor) -> Tensor:
        """The scores, with -∞ for the pairs that are too large to merge."""
        if self.max_size is None:
            return score.detach()
        return score.detach().masked_fill(size[pairs].sum(0) > self.max_size, -torch.inf)

    def forest(self, graph: Graph, scores: Scores) -> Tensor:
        """The pairs that would merge with no threshold, best first, with no cycle."""
        offers = self._offers(graph, scores, ANY_SCORE)
        edges = ranked(offers, self._choose(graph, offers, ANY_SCORE, abstain=False))
        return _bounded(graph.pairs, edges, self._bounds(graph))

    def _bounds(self, graph: Graph) -> list[tuple[Tensor, int]]:
        """What each node weighs, and the most that a cluster may, for each bound."""
        bounds = [] if self.max_size is None else [(graph.size, self.max_size)]
        if self.max_members is not None:
            bounds.append((ops.ones(graph.num_nodes, graph.x.device), self.max_members))
        return bounds

    def _offers(self, graph: Graph, scores: Scores, threshold: float) -> Tensor:
        score = scores.value.detach()
        if threshold == ANY_SCORE and scores.distance is not None:
            score = (scores.distance.detach() + NEAREST).reciprocal_().mul_(NEAREST)
        if self.dropout > 0:
            score = score.masked_fill(torch.rand_like(score) < self.dropout, -torch.inf)
        return self.eligible(score, graph.pairs, graph.size)

    def _choose(self, graph: Graph, offers: Tensor, threshold: float, abstain: bool) -> Tensor:
        if self.linkage == "all":
            return offers > threshold
        size = graph.size if self.linkage == "absorb" else None
        return ops.select_edges(offers, graph.pairs, graph.x.detach(), size, threshold, abstain)


def _bounded(pairs: Tensor, edges: Tensor, bounds: list[tuple[Tensor, int]]) -> Tensor:
    for size, most in bounds:
        edges = ops.spanning_forest(pairs, edges, size, most)
    return edges


def record(graph: Graph, score: Tensor, chosen: Tensor) -> Round:
    """The round that merges the `chosen` pairs, which are a mask or a list."""
    if chosen.dtype != torch.bool:
        chosen = torch.zeros_like(score, dtype=torch.bool).index_fill_(0, chosen, True)
    partition = Partition.connected(graph.pairs, graph.num_nodes, chosen)
    return Round(graph.pairs, graph.size, graph.input_edge, score, chosen, partition)


def ranked(score: Tensor, chosen: Tensor) -> Tensor:
    """The places that the mask `chosen` marks, from the highest score to the lowest."""
    edges = flatnonzero(chosen)
    return pick(edges, ops.ranking(pick(score, edges)))
