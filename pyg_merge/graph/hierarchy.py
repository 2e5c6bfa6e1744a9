"""Nested partitions, computed once and cut cheaply."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick
from .checks import as_ids, check_positive, check_threshold, require
from .partition import Partition
from .rounds import run_rounds
from .rule import ANY_SCORE, Rule, ranked
from .sparse import SparseInput
from .steps import Round, Step, with_first_nodes

_DESCENT = 0.05  # how far the threshold falls in each round below the layer's own


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Every merge of a graph, in order. `MergePooling.hierarchy` makes one.

    It is a spanning forest of the input graph, and a cut keeps its first edges. So cuts are
    nested, their segments are connected, and each takes time linear in the nodes.

    Attributes:
        edges: The forest [2, merges], on the layer's input nodes.
        scores: Each merge's score, lowered to that of any merge it builds on. They never rise.
        size: The number of original nodes in each input node.
        batch: The graph of each input node.
        leaves: The input node of each original node, or None if they are the same.
        threshold: The layer's threshold, where `cut()` cuts by default.
    """

    edges: Tensor
    scores: Tensor
    size: Tensor
    batch: Tensor
    leaves: Tensor | None
    threshold: float

    @classmethod
    def build(cls, source: SparseInput, rule: Rule, thresholds: list[float]) -> Hierarchy:
        """Run `rule` to the end at its own thresholds, and then at ever lower ones."""
        if thresholds != sorted(thresholds, reverse=True):
            raise ValueError("for a hierarchy, `threshold` must not rise from round to round")
        graph, threshold = source.graph, thresholds[-1]
        input_edge = torch.arange(graph.num_edges, device=graph.x.device)
        merged, steps = run_rounds(rule, replace(graph, input_edge=input_edge), thresholds, None)
        descent = [*np.arange(threshold - _DESCENT, 0, -_DESCENT).tolist(), ANY_SCORE]
        edges, scores = _merges(steps + run_rounds(rule, merged, descent, None)[1])
        order = ops.ranking(scores)
        pairs = torch.stack([pick(ends, pick(edges, order)) for ends in graph.pairs])
        leaves = None if source.previous is None else source.previous.labels
        return cls(pairs, pick(scores, order), graph.size, source.batch, leaves, threshold)

    def cut(
        self,
        threshold: float | None = None,
        num_segments: int | Tensor | None = None,
        min_size: int = 1,
    ) -> Tensor:
        """The segment of each original node, numbered in order of first nodes through the batch.

        Args:
            threshold: Keep the merges that score above it. The default is the layer's own, or 0.5.
            num_segments: Instead, leave exactly this many segments in each graph; a tensor gives
                a number per graph. A graph that cannot have that many or that few, given its
                nodes, its components and the size limits, gets the nearest number that it can.
            min_size: Segments with fewer original nodes join a neighbour, if they have one that
                `max_size` allows. Cuts with the same `min_size` are nested.
        """
        if threshold is not None and num_segments is not None:
            raise ValueError("give `threshold` or `num_segments`, not both")
        check_positive("min_size", min_size)
        if min_size > 1:
            keep = self._smaller_side < min_size
        else:
            keep = torch.zeros_like(self.scores, dtype=torch.bool)
        if num_segments is None:
            threshold = self.threshold if threshold is None else check_threshold(threshold)
            keep |= self.scores > threshold
        else:
            keep |= self._first_merges(~keep, num_segments)
        cluster = Partition.connected(self.edges, len(self.size), keep).cluster
        return cluster if self.leaves is None else pick(cluster, self.leaves)

    def to_linkage(self, graph: int | None = None) -> NDArray[np.float64]:
        """One graph's merges as a SciPy linkage matrix on its input nodes, at distance 1 − score.

        Parts that never merge are joined last, at distance 1. `graph` picks from a batch.
        """
        if graph is None and len(self._node_counts) > 1:
            raise ValueError("the hierarchy holds several graphs: pass `graph`")
        if not 0 <= (graph or 0) < max(len(self._node_counts), 1):
            raise ValueError(f"`graph` is {graph}, but the batch has {len(self._node_counts)}")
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
    def _smaller_side(self) -> Tensor:
        children, sizes = ops.dendrogram(self.edges, self.size)
        return pick(sizes, children[0]).minimum(pick(sizes, children[1]))

    @cached_property
    def _node_counts(self) -> Tensor:
        return self.batch.bincount()

    @cached_property
    def _by_graph(self) -> tuple[Tensor, Tensor]:
        """The merges' graphs in rising order, and which merges those are."""
        return pick(self.batch, self.edges[0]).sort(stable=True)

    def _first_merges(self, optional: Tensor, num_segments: int | Tensor) -> Tensor:
        """As many of the first `optional` merges as leave `num_segments` in each graph."""
        counts = self._node_counts
        wanted = torch.as_tensor(num_segments, device=counts.device)
        wanted = as_ids("num_segments", wanted, counts.device)
        require((wanted >= 1).all(), "`num_segments` must be at least 1")
        if wanted.dim() > 1 or (wanted.dim() == 1 and len(wanted) != len(counts)):
            raise ValueError(f"`num_segments` must be a number or have shape [{len(counts)}]")
        if len(counts) <= 1:  # the usual case needs no sort
            return optional.cumsum(0) <= (counts - wanted).sum() - (~optional).sum()
        graph, order = self._by_graph
        optional = optional[order].long()
        forced = torch.zeros_like(counts).index_add_(0, graph, 1 - optional)
        available = torch.zeros_like(counts).index_add_(0, graph, optional)
        last = available.cumsum(0) - available + counts - forced - wanted
        keep = optional.cumsum(0) <= last[graph]
        return torch.empty_like(keep).index_copy_(0, order, keep)


def _merges(steps: list[Step]) -> tuple[Tensor, Tensor]:
    """The input edge behind every merge, in turn, and its score after lowering."""
    edges, scores, weakest = [], [], None
    cluster = steps[0].partition.cluster
    for step, first_node in with_first_nodes(
        steps, torch.arange(len(cluster), device=cluster.device)
    ):
        assert step.input_edge is not None
        chosen = flatnonzero(step.chosen)
        u, v = (pick(ends, chosen) for ends in step.pairs)
        score = pick(step.score, chosen)
        if weakest is None:  # the weakest merge inside the cluster that each input node leads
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
    """Which of a round's chosen `pairs` to keep, so that the best close no cycle."""
    cluster, first = step.partition
    joined = pick(cluster, pairs[0])
    cyclic = joined.bincount(minlength=len(first)) >= cluster.bincount(minlength=len(first))
    doubtful = pick(cyclic, joined)
    forest = ops.spanning_forest(pairs, ranked(score, doubtful), step.size, None)
    return flatnonzero((~doubtful).index_fill_(0, forest, True))
