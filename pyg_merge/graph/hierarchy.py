"""Nested partitions, computed once and cut cheaply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick
from .checks import as_ids, check_size, check_threshold, require
from .graph import Graph
from .partition import Partition, first_members
from .reduce import sum_rows
from .rounds import run_rounds
from .rule import ANY_SCORE, Rule, ranked
from .steps import Round, Step, outcome, with_first_nodes
from .weights import Weights, count_at_least, count_at_most

_DESCENT = 0.05  # how far the threshold falls in each round below the layer's own


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Every merge of a graph, in order. The `hierarchy` of a layer or a segmenter makes one.

    It is a spanning forest of the input graph, and a cut keeps its first edges. So cuts are
    nested, their segments are connected, and each takes time linear in the nodes.

    Attributes:
        edges: The forest [2, merges], on the input nodes.
        scores: Each merge's score, lowered to that of any merge it builds on. They never rise.
        size: The number of original nodes in each input node, or their weight.
        batch: The graph of each input node.
        leaves: The input node of each original node, or None if they are the same. For an image it
            is a NumPy label image, numbered from 1 with 0 for no node, and so are the cuts.
        threshold: Where `cut()` cuts by default.

    >>> edges, scores = torch.tensor([[0, 2, 1], [1, 3, 2]]), torch.tensor([0.9, 0.6, 0.2])
    >>> size, batch = torch.tensor([5, 5, 5, 1]), torch.tensor([0, 0, 0, 0])
    >>> path = Hierarchy(edges, scores, size, batch, None, 0.5)
    >>> path.cut(), path.cut(num_segments=3), path.cut(num_segments=3, min_size=2)
    (tensor([0, 0, 1, 1]), tensor([0, 0, 1, 2]), tensor([0, 1, 2, 2]))
    """

    edges: Tensor
    scores: Tensor
    size: Tensor
    batch: Tensor
    leaves: Tensor | NDArray[np.int32] | None
    threshold: float
    # The layer's `max_size`, and the input edges between the trees that it has kept apart.
    _bound: tuple[float, Tensor] | None = field(default=None, repr=False)

    @classmethod
    def build(
        cls,
        graph: Graph,
        rule: Rule,
        thresholds: list[float],
        size: Tensor,
        batch: Tensor,
        leaves: Tensor | NDArray[np.int32] | None,
        threshold: float,
        settle: bool = False,
    ) -> Hierarchy:
        """Run `rule` to the end at its own thresholds, and then at ever lower ones.

        With `settle`, each of `thresholds` repeats until nothing merges.
        """
        steps = run_to_end(graph, rule, runs_of(thresholds, settle))
        edges, scores = merges_of(steps)
        order = ops.ranking(scores)
        pairs = torch.stack([pick(ends, pick(edges, order)) for ends in graph.pairs])
        bound = None
        if rule.max_size is not None:
            u, v = outcome(steps).cluster[graph.pairs]
            bound = rule.max_size * graph.unit, graph.pairs[:, u != v]
        return cls(pairs, pick(scores, order), size, batch, leaves, threshold, bound)

    def cut(
        self,
        threshold: float | None = None,
        num_segments: int | Tensor | None = None,
        min_size: float | None = None,
    ) -> Any:
        """The segment of each original node, numbered in order of first nodes through the batch.

        Args:
            threshold: Keep the merges that score above it: higher values leave more segments.
            num_segments: Instead, leave exactly this many segments in each graph; a tensor gives
                a number per graph. A graph that cannot have that many or that few, given its
                nodes, its components and the size limits, gets the nearest number that it can.
            min_size: Segments of a smaller size join a neighbour, if they have one that
                `max_size` allows. Cuts with the same `min_size` are nested.
        """
        cluster = self.partition(threshold, num_segments, min_size).cluster
        if not isinstance(self.leaves, np.ndarray):
            return cluster if self.leaves is None else pick(cluster, self.leaves)
        table = torch.nn.functional.pad(cluster + 1, (1, 0)).int().cpu()
        labels = pick(table, torch.from_numpy(self.leaves).flatten())
        return labels.view(self.leaves.shape).numpy()

    def levels(
        self, num_segments: Sequence[int | Tensor], min_size: float | None = None
    ) -> list[Tensor]:
        """Several nested cuts, from fine to coarse, as the `cluster` vectors that PyG pools by.

        The first gives the segment of each original node. Each further one gives, for every
        segment of the level before, the segment that holds it. The arguments are those of `cut`.

        >>> edges, scores = torch.tensor([[0, 2, 1], [1, 3, 2]]), torch.tensor([0.9, 0.6, 0.2])
        >>> ones = torch.ones(4, dtype=torch.long)
        >>> Hierarchy(edges, scores, ones, ones - 1, None, 0.5).levels([3, 2])
        [tensor([0, 0, 1, 2]), tensor([0, 1, 1])]
        """
        if isinstance(self.leaves, np.ndarray):
            raise ValueError("`levels` is for graphs: call `cut` for each level of an image")
        clusters, finer = [], None
        for count in num_segments:
            cut = self.partition(None, count, min_size)
            if finer is None:
                clusters.append(cut.cluster if self.leaves is None else cut.cluster[self.leaves])
            else:
                clusters.append(cut.cluster[finer.first])
                nested = clusters[-1][finer.cluster] == cut.cluster
                require(nested.all(), "`num_segments` must not rise from level to level")
            finer = cut
        return clusters

    def max_segments(self, min_size: float | None = None) -> int:
        """The number of segments in the finest cut."""
        return self.partition(1.0, None, min_size).num_clusters

    def partition(
        self,
        threshold: float | None = None,
        num_segments: int | Tensor | None = None,
        min_size: float | None = None,
    ) -> Partition:
        if threshold is not None and num_segments is not None:
            raise ValueError("give `threshold` or `num_segments`, not both")
        if isinstance(threshold, int) and threshold > 1:
            raise ValueError(f"`threshold` must be between 0 and 1: pass num_segments={threshold}")
        check_size("min_size", min_size)
        edges, scores, keep = self._required_merges(min_size)
        if num_segments is None:
            keep |= scores > (self.threshold if threshold is None else check_threshold(threshold))
        else:
            keep |= self._first_merges(edges, ~keep, num_segments)
        return Partition.connected(edges, len(self.size), keep)

    def to_linkage(self, graph: int | None = None) -> NDArray[np.float64]:
        """One graph's merges as a SciPy linkage matrix on its input nodes, at distance 1 − score.

        Parts that never merge are joined last, at distance 1. `graph` picks from a batch.
        """
        if graph is None and len(self._node_counts) > 1:
            raise ValueError("the hierarchy holds several graphs: pass `graph`")
        if (graph or 0) < 0:
            raise ValueError(f"`graph` must be 0 or more, not {graph}")
        member = self.batch == (graph or 0)
        merges = flatnonzero(member[self.edges[0]])
        forest, ones = (member.cumsum(0) - 1)[self.edges[:, merges]], member[member].long()
        roots = Partition.connected(forest, len(ones)).first
        forest = torch.cat([forest, torch.stack([roots[:-1], roots[1:]])], dim=1)
        children, sizes = ops.dendrogram(forest, ones)
        linkage = np.ones((forest.size(1), 4))
        linkage[:, :2] = children.sort(dim=0).values.T.cpu().numpy()
        linkage[: len(merges), 2] -= self.scores[merges].cpu().numpy()
        linkage[:, 3] = sizes[len(ones) :].cpu().numpy()
        return linkage

    @cached_property
    def _weights(self) -> Weights:
        return Weights.of(self.size)

    @cached_property
    def _smaller_side(self) -> Tensor:
        children, sizes = ops.dendrogram(self.edges, self._weights.counts)
        return pick(sizes, children[0]).minimum(pick(sizes, children[1]))

    @cached_property
    def _node_counts(self) -> Tensor:
        return self.batch.bincount()

    def _required_merges(self, min_size: float | None) -> tuple[Tensor, Tensor, Tensor]:
        """A forest, its scores, and which of its merges take in a segment below `min_size`."""
        if min_size is None or (min_size <= 1 and self._weights.unit == 1):
            return self.edges, self.scores, torch.zeros_like(self.scores, dtype=torch.bool)
        counts, unit, _ = self._weights
        least = count_at_least(min_size, unit)
        required = self._smaller_side < least
        if self._bound is None:
            return self.edges, self.scores, required
        # A whole tree can be small, and fit beside a piece of another. It joins that piece first,
        # and the later merges that no longer fit are dropped.
        most, across = count_at_most(self._bound[0], unit), self._bound[1]
        first = self.edges[:, required]
        while (joins := _small_joins(first, across, counts, least, most)).numel():
            first = torch.cat([first, joins], dim=1)
        edges = torch.cat([first, self.edges[:, ~required]], dim=1)
        scores = torch.cat([self.scores.new_ones(first.size(1)), self.scores[~required]])
        in_turn = torch.arange(len(scores), device=edges.device)
        kept = ops.spanning_forest(edges, in_turn, counts, most)
        return edges[:, kept], scores[kept], kept < first.size(1)

    def _first_merges(self, edges: Tensor, optional: Tensor, num_segments: int | Tensor) -> Tensor:
        """As many of the first `optional` merges as leave `num_segments` in each graph.

        Sorted by graph, the optional merges are counted off in one run. A graph's share of that
        count starts where the last one's ends, and it keeps as many as it has segments to lose:

            graph            0  0  0  1  1    graph 0 must lose 1 segment, and graph 1 must lose 2
            running count    1  2  3  4  5
            last to keep     1  1  1  5  5
        """
        counts = self._node_counts
        wanted = torch.as_tensor(num_segments, device=counts.device)
        wanted = as_ids("num_segments", wanted, counts.device)
        require((wanted >= 1).all(), "`num_segments` must be at least 1")
        if wanted.dim() > 1 or (wanted.dim() == 1 and len(wanted) < len(counts)):
            raise ValueError(f"`num_segments` must be a number or have shape [{len(counts)}]")
        if wanted.dim() == 1:  # `batch` does not show the empty graphs at its end
            wanted = wanted[: len(counts)]
        if len(counts) <= 1:  # the usual case needs no sort
            return optional.cumsum(0) <= (counts - wanted).sum() - (~optional).sum()
        graph, order = pick(self.batch, edges[0]).sort(stable=True)
        optional = optional[order].long()
        required, available = (sum_rows(n, graph, len(counts)) for n in (1 - optional, optional))
        last = available.cumsum(0) - available + counts - required - wanted
        keep = optional.cumsum(0) <= last[graph]
        return torch.empty_like(keep).index_copy_(0, order, keep)


def _small_joins(forest: Tensor, across: Tensor, counts: Tensor, least: int, most: Any) -> Tensor:
    """Edges of `across`, by which trees of `forest` below `least` join their smallest neighbour."""
    cluster, first = Partition.connected(forest, len(counts))
    size = sum_rows(counts, cluster, len(first))
    edges = torch.cat([across, across.flip(0)], dim=1)
    own, other = ends = cluster[edges]
    usable = flatnonzero((own != other) & (size[own] < least) & (size[ends].sum(0) <= most))
    usable = usable[size[other[usable]].argsort(stable=True)]
    best = first_members(torch.arange(len(usable), device=size.device), own[usable], len(size))
    return edges[:, ops.spanning_forest(ends, usable[best[best < len(usable)]], size, most)]


def runs_of(thresholds: Sequence[float], settle: bool) -> list[list[float]]:
    """The thresholds of the rounds, in runs whose last one repeats until nothing merges.

    With `settle` that goes for each of `thresholds`, so that no merge is overtaken by a worse one.

    >>> runs_of([0.6, 0.05], False), runs_of([0.6, 0.05], True)
    ([[0.6, 0.05], [-1.0]], [[0.6], [0.05], [-1.0]])
    """
    if list(thresholds) != sorted(thresholds, reverse=True):
        raise ValueError("for a hierarchy, `threshold` must not rise from round to round")
    descent = [*np.arange(thresholds[-1] - _DESCENT, 0, -_DESCENT).tolist(), ANY_SCORE]
    return [*([[t] for t in thresholds] if settle else [list(thresholds)]), descent]


def run_to_end(graph: Graph, rule: Rule, runs: Sequence[Sequence[float]]) -> list[Step]:
    """The steps of all the runs, which note an edge of `graph` behind each pair."""
    graph = replace(graph, input_edge=torch.arange(graph.num_edges, device=graph.x.device))
    steps: list[Step] = []
    for thresholds in runs:
        graph, more = run_rounds(rule, graph, thresholds, None)
        steps += more
        if thresholds[-1] <= rule.floor:
            break
    return steps


def merges_of(steps: list[Step], weakest: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The input edge behind every merge, in turn, and its score after lowering.

    If 0-1 merges at 0.6, and then {0, 1}-2 at 0.9, the second is lowered to 0.6. A cluster's lowest
    score so far is kept under its first input node, here 0, which outlasts any renumbering. If
    the input nodes are clusters already, `weakest` holds theirs, and is changed.
    """
    edges, scores = [], []
    cluster = steps[0].partition.cluster
    nodes = torch.arange(len(cluster), device=cluster.device)
    for step, first_node in with_first_nodes(steps, nodes):
        assert step.input_edge is not None
        chosen = flatnonzero(step.chosen)
        u, v = (pick(ends, chosen) for ends in step.pairs)
        score = pick(step.score, chosen)
        if weakest is None:
            weakest = score.new_ones(len(first_node))
        else:
            own = pick(weakest, first_node)
            score = score.minimum(pick(own, u).minimum(pick(own, v)))
        leader = pick(pick(first_node, step.partition.first), pick(step.partition.cluster, u))
        weakest.scatter_reduce_(0, leader, score, "amin")
        if len(chosen) > step.partition.merges:
            kept = _forest(torch.stack([u, v]), score, step)
            chosen, score = pick(chosen, kept), pick(score, kept)
        edges.append(pick(step.input_edge, chosen))
        scores.append(score)
    return torch.cat(edges), torch.cat(scores)


def _forest(pairs: Tensor, score: Tensor, step: Round) -> Tensor:
    """Which of a round's chosen `pairs` to keep, so that the best close no cycle.

    A cluster of n nodes has a cycle if it has n pairs or more. Of 0-1, 1-2 and 0-2 at 0.9, 0.8 and
    0.7, the last is dropped.
    """
    cluster, first = step.partition
    joined = pick(cluster, pairs[0])
    cyclic = joined.bincount(minlength=len(first)) >= cluster.bincount(minlength=len(first))
    doubtful = pick(cyclic, joined)
    forest = ops.spanning_forest(pairs, ranked(score, doubtful), step.size, None)
    return flatnonzero((~doubtful).index_fill_(0, forest, True))
