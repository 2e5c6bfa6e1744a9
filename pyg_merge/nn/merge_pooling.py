"""MERGE on sparse graphs."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from ..graph.adjacency import Adjacency
from ..graph.checks import check_channels, check_positive, check_tensor, check_threshold
from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..graph.info import MergeInfo, SparseState, check_info
from ..graph.rounds import Agglomeration, Linkage
from ..graph.sparse import SparseInput, node_sizes
from ..graph.steps import outcome
from ..ops import take
from .gate import guard, merge_gate
from .scorers import PairScorer, ScorerContext, run_scorer


class MergePooling(Module):
    """Score the edges, contract those above a threshold, and average the merged nodes' features.

    It takes the place of PyG's `EdgePooling`. The partition is discrete, and the same in `train()`
    and `eval()`. A round takes time and memory linear in the edges.

    Args:
        in_channels: The width of the features, or -1 to take it from the first input.
        hidden_channels: The hidden width of the default scorer.
        linkage: `"all"` merges every edge above the threshold. `"best"` merges only those that
            score highest for either end, so one wrong edge rarely joins two large regions.
            `"absorb"` merges only those that score highest for their smaller end, so a sliver
            cannot join the regions on its two sides either: use it for images and meshes.
        rounds: How often to score and contract. With None, until nothing merges.
        threshold: A pair merges when it scores strictly above this. A sequence gives each round
            its own, and the last one repeats.
        gate: Scale each output row by the mean score of the edges that merged it, so that any
            loss on the output reaches the scorer. Rows that did not merge are not scaled. In
            `train()`, the backward pass also pushes back when that loss alone would drive the
            layer to merge everything or nothing.
        scorer: A module called as `scorer(x, pairs, context)`, in place of a `PairScorer`.
        max_size: No cluster grows past this many original nodes.
        directed: The output has the edge (a, b) only if an input edge runs from a to b. Merging
            still treats edges as undirected.

    >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    >>> x, edge_index, batch, info = MergePooling(1)(torch.tensor([[0.], [1.], [8.], [9.]]), path)
    >>> info.cluster, edge_index.tolist()
    (tensor([0, 0, 1, 1]), [[0, 1], [1, 0]])
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 64,
        linkage: Linkage = "best",
        rounds: int | None = 1,
        threshold: float | Sequence[float] = 0.5,
        gate: bool = True,
        scorer: Module | None = None,
        max_size: int | None = None,
        *,
        directed: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.linkage = linkage
        self.rounds = rounds
        self.threshold = threshold
        self.gate = gate
        self.max_size = max_size
        self.directed = directed
        self._settings()
        self.scorer = PairScorer(in_channels, hidden_channels) if scorer is None else scorer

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
                as `info.edge_weight`, and do not affect what merges.
        """
        rule, thresholds = self._settings()
        source = self._read(x, edge_index, batch, info, edge_attr, edge_weight)
        merged, steps = rule.run(source.graph, thresholds, self.rounds)
        partition = outcome(steps)
        gate = None
        if self.gate:
            gate = merge_gate(steps, partition)
            if self.training and gate.requires_grad and self._learns():
                gate = guard(gate, steps, merged, thresholds[-1])
        return source.report(merged, partition, steps, gate, directed=self.directed)

    def unpool(
        self, x: Tensor, info: MergeInfo, layers: int | None = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Undo a layer: copy each row to its cluster's nodes, less the gate, as `EdgePooling` does.

        Returns `(x, edge_index, batch)` for that layer's input. `layers` undoes several layers
        that passed their `info` on; None undoes them all.
        """
        check_tensor("x", x)
        node_sizes(check_info(info), x)
        check_positive("layers", layers)
        stack = info.layers()[::-1]
        if layers is not None and layers > len(stack):
            raise ValueError(f"`layers` is {layers}, but `info` has passed through {len(stack)}")
        for info in stack[:layers]:
            if info.gate is not None and x.is_floating_point():
                x = (x / info.gate.view(-1, *[1] * (x.dim() - 1))).to(x.dtype)
            x = take(x, info.cluster)
        return x, info.input_edge_index, info.input_batch.contiguous()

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
    ) -> Hierarchy:
        """Merge to the end, and return every merge, to be cut at any level.

        It takes the arguments of `forward`. Rounds run as with `rounds=None`, and then at ever
        lower thresholds, until no pair is left that `max_size` allows.
        """
        source = self._read(x, edge_index, batch, info, edge_attr, edge_weight)
        return Hierarchy.build(source, *self._settings())

    def _settings(self) -> tuple[Agglomeration, list[float]]:
        """Check the attributes, which users may change between calls."""
        if self.linkage not in get_args(Linkage):
            raise ValueError(f"`linkage` must be one of {get_args(Linkage)}, not {self.linkage!r}")
        check_positive("rounds", self.rounds)
        check_positive("max_size", self.max_size)
        thresholds = [check_threshold(t) for t in np.ravel(self.threshold)]
        if not 1 <= len(thresholds) <= (self.rounds or len(thresholds)):
            raise ValueError(f"`threshold` has {len(thresholds)} values for rounds={self.rounds}")
        return Agglomeration(self._score, self.linkage, self.max_size), thresholds

    def _learns(self) -> bool:
        return any(weight.requires_grad for weight in self.scorer.parameters())

    def _read(self, x: Tensor, *rest: Any) -> SparseInput:
        source = SparseInput.read(x, *rest)
        if self.in_channels != -1:
            check_channels("x", x.size(1), self.in_channels)
        return source

    def _score(self, graph: Graph) -> Tensor:
        dtype = graph.x.dtype
        context = ScorerContext(
            lambda: graph.size.to(dtype), lambda: graph.edge_size.to(dtype), graph.edge_attr
        )
        return run_scorer(self.scorer, graph.x, graph.pairs, context)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, linkage={self.linkage!r}, rounds={self.rounds}, "
            f"threshold={self.threshold}, gate={self.gate}, max_size={self.max_size}, "
            f"directed={self.directed}"
        )
