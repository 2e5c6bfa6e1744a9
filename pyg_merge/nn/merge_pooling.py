"""MERGE on sparse graphs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from ..graph.adjacency import Adjacency
from ..graph.checks import check_channels, check_positive, check_size, check_tensor, check_threshold
from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..graph.info import MergeInfo, SparseState, check_info
from ..graph.quota import run_to_ratio
from ..graph.reduce import Reduce, check_reduce, pool_rows
from ..graph.rounds import run_rounds
from ..graph.rule import ANY_SCORE, MEMBERS, Linkage, Rule, Scores
from ..graph.sparse import SparseInput, node_weights
from ..graph.steps import Step, outcome
from ..graph.weights import count_at_most
from ..ops import pick
from .distance_scorer import DistanceScorer
from .gate import merge_gate
from .scorers import context_of, run_scorer
from .straight_through import edge_choices, teach_from_pooled, teach_from_unpooled


class MergePooling(Module):
    """Score the edges, contract the best, and pool the merged nodes' features.

    With its defaults it takes the place of PyG's `EdgePooling`: each node joins the neighbour that
    it scores highest, in clusters of at most 8, and any loss on the output teaches the scorer. With
    `rounds=None` it segments: it merges until no pair scores above the threshold. The partition is
    discrete. A round takes time and memory linear in the edges.

    Args:
        in_channels: The width of the features, or -1 to take it from the first input.
        hidden_channels: The hidden width of the default scorer.
        linkage: `"all"` merges every edge above the threshold. `"best"` merges only those that
            score highest for either end, so one wrong edge rarely joins two large regions.
            `"absorb"` merges only those that score highest for their smaller end, so a sliver
            cannot join the regions on its two sides either.
        rounds: How often to score and contract. With None, until nothing merges.
        threshold: A pair merges when it scores strictly above this. A sequence gives each round
            its own, and the last one repeats. By default it is 0.5, but one round of `"absorb"` or
            `"best"` with a `DistanceScorer` has the bound of 8 in its place. Only `merge_loss` and
            `task_merge_loss` teach a layer where its threshold lies.
        gate: Scale each output row by the mean score of the edges that merged it, as `EdgePooling`
            does. Rows that did not merge are not scaled.
        scorer: A module called as `scorer(x, pairs, context)`, in place of a `DistanceScorer`.
        max_size: No cluster grows past this size, as in `info.size`. It replaces the bound of 8.
        ratio: Leave ⌈ratio·nodes⌉ nodes in each graph, or as few as its components and `max_size`
            allow. It takes the place of `threshold` and `rounds`.
        reduce: The output row is the `"mean"`, `"sum"`, `"max"` or `"min"` of the cluster's rows.
        directed: The output has the edge (a, b) only if an input edge runs from a to b. Merging
            still treats edges as undirected.
        dropout: In `train()`, the chance that a pair cannot merge in a round.
        add_to_edge_score: With `gate`, this is added to the scores that scale the rows. By default
            it is 0.5 where no threshold keeps them from 0, and otherwise 0.

    >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    >>> x, edge_index, batch, info = MergePooling(1)(torch.tensor([[0.], [1.], [8.], [9.]]), path)
    >>> info.cluster, edge_index.tolist()
    (tensor([0, 0, 1, 1]), [[0, 1], [1, 0]])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 16,
        linkage: Linkage = "absorb",
        rounds: int | None = 1,
        threshold: float | Sequence[float] | None = None,
        gate: bool = False,
        scorer: Module | None = None,
        max_size: float | None = None,
        *,
        ratio: float | None = None,
        reduce: Reduce = "mean",
        directed: bool = False,
        dropout: float = 0.0,
        add_to_edge_score: float | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.linkage = linkage
        self.rounds = rounds
        self.threshold = threshold
        self.gate = gate
        self.max_size = max_size
        self.ratio = ratio
        self.reduce = reduce
        self.directed = directed
        self.dropout = dropout
        self.add_to_edge_score = add_to_edge_score
        self._settings()
        self.scorer = DistanceScorer(in_channels, hidden_channels) if scorer is None else scorer

    def reset_parameters(self) -> None:
        reset(self.scorer)

    @torch.compiler.disable
    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        batch: Tensor | None = None,
        info: MergeInfo | None = None,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> SparseState:
        """Merge, and return `(x, edge_index, batch, info)`.

        Args:
            x: Features [N, D].
            edge_index: The edges [2, E], or an `adj_t`. They count as undirected and simple.
                The output is sorted, has no self loops, and lists both directions unless
                the layer is `directed`.
            batch: The graph of each node.
            info: The previous merge's `info`, which weights means by size and carries its labels
                and edge data on.
            edge_attr: Edge features [E] or [E, C]. They come out as `info.edge_attr`.
            edge_weight: Edge weights [E], by default the values of an `adj_t`. They come out summed
                as `info.edge_weight`. The magnitudes of those given here also weight the means of
                `edge_attr`, and are the scorer's `edge_size`.
            node_weight: How much each node counts [N], such as its pixels or its area, in place of
                1 or `info.size`. Sizes, means, `max_size` and the losses follow it.
        """
        source = self._read(x, edge_index, batch, info, edge_attr, edge_weight, node_weight)
        graph, (merged, steps) = source.graph, self._merge(source)
        partition, rows = outcome(steps), merged.x
        if self.reduce != "mean":
            rows = pool_rows(graph.x, partition.cluster, graph.size, len(rows), self.reduce)
        choices, gate = edge_choices(self.scorer, graph), None
        if self.gate:
            given, usual = self.add_to_edge_score, 0.5 if self._pools() else 0.0
            gate = merge_gate(steps, partition, usual if given is None else given)
        elif choices is not None:
            rows = teach_from_pooled(
                rows, choices, graph, partition.cluster, merged.size, self.reduce
            )
        merged = replace(merged, x=rows)
        return source.report(merged, partition, steps, gate, choices, directed=self.directed)

    def unpool(
        self,
        x: Tensor,
        info: MergeInfo | None = None,
        layers: int | None = 1,
        *,
        unpool_info: MergeInfo | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Undo a layer: copy each row to its cluster's nodes, less the gate, as `EdgePooling` does.

        Returns `(x, edge_index, batch)` for that layer's input. `layers` undoes several layers
        that passed their `info` on; None undoes them all. A loss on the result teaches their
        scorers which neighbour's row would have served each node better. `unpool_info` is
        `EdgePooling`'s name for `info`.
        """
        check_tensor("x", x)
        info = check_info(unpool_info if info is None else info)
        node_weights(x, info)
        check_positive("layers", layers)
        stack = info.layers()[::-1]
        if layers is not None and layers > len(stack):
            raise ValueError(f"`layers` is {layers}, but `info` has passed through {len(stack)}")
        for info in stack[:layers]:
            if info.gate is not None and x.is_floating_point():
                x = (x / info.gate.view(-1, *[1] * (x.dim() - 1))).to(x.dtype)
            rows, x = x, pick(x, info.cluster)
            if info._record.choices is not None and x.requires_grad:
                x = teach_from_unpooled(x, rows, info)
        return x, info.edge_index, info.batch

    @torch.compiler.disable
    @torch.no_grad()
    def hierarchy(
        self,
        x: Tensor,
        edge_index: Adjacency,
        batch: Tensor | None = None,
        info: MergeInfo | None = None,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> Hierarchy:
        """Merge to the end, and return every merge, to be cut at any level.

        It takes the arguments of `forward`. Rounds run as with `rounds=None` and no `ratio`, and
        then at ever lower thresholds, until no pair is left that `max_size` allows.
        """
        source = self._read(x, edge_index, batch, info, edge_attr, edge_weight, node_weight)
        rule, thresholds = self._settings(source.graph.unit)
        nodes = source.weights.values(), source.batch, None if info is None else info.labels
        return Hierarchy.build(source.graph, rule, thresholds, *nodes, thresholds[-1])

    def _merge(self, source: SparseInput) -> tuple[Graph, list[Step]]:
        rule, thresholds = self._settings(source.graph.unit)
        if self.training and self.dropout > 0:
            rule = replace(rule, dropout=self.dropout)
        if self.ratio is not None:
            return run_to_ratio(rule, source.graph, source.batch, self.ratio)
        if self._pools():
            rule = replace(rule, max_members=None if self.max_size else MEMBERS)
            thresholds = [ANY_SCORE]
        return run_rounds(rule, source.graph, thresholds, self.rounds)

    def _pools(self) -> bool:
        """Whether there is no threshold. With no labels, distances drift to one side of any."""
        plain = self.threshold is None and self.rounds == 1 and self.linkage != "all"
        return self.ratio is not None or (plain and isinstance(self.scorer, DistanceScorer))

    def _settings(self, unit: float = 1.0) -> tuple[Rule, list[float]]:
        """Check the attributes, which users may change between calls."""
        if self.linkage not in get_args(Linkage):
            raise ValueError(f"`linkage` must be one of {get_args(Linkage)}, not {self.linkage!r}")
        check_positive("rounds", self.rounds)
        check_size("max_size", self.max_size)
        check_reduce(self.reduce)
        if self.ratio is not None and not 0 < self.ratio <= 1:
            raise ValueError(f"`ratio` must be above 0 and at most 1, not {self.ratio}")
        if self.ratio is not None and self.threshold is not None:
            raise ValueError("give `ratio` or `threshold`, not both")
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"`dropout` must be between 0 and 1, not {self.dropout}")
        if not 0 <= (self.add_to_edge_score or 0) < np.inf:
            raise ValueError(f"`add_to_edge_score` must be 0 or more, not {self.add_to_edge_score}")
        given = [0.5] if self.threshold is None else np.ravel(self.threshold)
        thresholds = [check_threshold(t) for t in given]
        if not 1 <= len(thresholds) <= (self.rounds or len(thresholds)):
            raise ValueError(f"`threshold` has {len(thresholds)} values for rounds={self.rounds}")
        return Rule(self._score, self.linkage, count_at_most(self.max_size, unit)), thresholds

    def _read(self, x: Tensor, *rest: Any) -> SparseInput:
        source = SparseInput.read(x, *rest)
        if self.in_channels != -1:
            check_channels("x", x.size(1), self.in_channels)
        return source

    def _score(self, graph: Graph) -> Scores:
        context = context_of(graph)
        score = run_scorer(self.scorer, graph.x, graph.pairs, context)
        distance, stretch = context._distance or (None, None)
        plain = type(self.scorer) is DistanceScorer and stretch is None
        return Scores(score, context._was_read, distance if plain else None)

    def extra_repr(self) -> str:
        always = "linkage", "rounds", "threshold", "reduce"
        if_set = "ratio", "max_size", "gate", "directed", "dropout", "add_to_edge_score"
        names = *always, *(name for name in if_set if getattr(self, name))
        return ", ".join([str(self.in_channels), *(f"{k}={getattr(self, k)!r}" for k in names)])
