"""The way in and out of the sparse form: checking a user's graph, and reporting its merges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import ops
from ..ops import pick
from .adjacency import Adjacency
from .checks import as_ids, check_features, check_finite, check_tensor, require, widen
from .edge_data import InputEdges
from .graph import Graph
from .info import MergeInfo, Record, SparseState, check_info
from .partition import Partition
from .steps import Step
from .weights import Weights


@dataclass(frozen=True, eq=False)
class SparseInput:
    """A checked input: its working `graph`, and what the output needs to know of the rest."""

    graph: Graph
    weights: Weights
    edges: InputEdges
    batch: Tensor
    previous: MergeInfo | None
    dtype: torch.dtype

    @classmethod
    def read(
        cls,
        x: Tensor,
        edge_index: Adjacency,
        batch: Tensor | None = None,
        info: MergeInfo | None = None,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> SparseInput:
        check_features(x, 2)
        check_finite("x", x)
        weights = node_weights(x, info, node_weight)
        previous = None if info is None else info._record.pooled_edges
        edges = InputEdges.read(x, edge_index, edge_attr, edge_weight, previous)
        pairs, features = edges.columns.pairs, widen(x)
        batch = _read_batch(batch, pairs, len(x))
        pair_attr = None if edges.pair_attr is None else edges.pair_attr.to(features.dtype)
        lengths = edges.pair_weights
        graph = Graph(features, pairs, weights.counts, lengths.counts, pair_attr)
        graph = replace(graph, unit=weights.unit, edge_unit=lengths.unit)
        return cls(graph, weights, edges, batch, info, x.dtype)

    def report(
        self,
        merged: Graph,
        partition: Partition,
        steps: Sequence[Step] = (),
        gate: Tensor | None = None,
        choices: Tensor | None = None,
        *,
        directed: bool = False,
    ) -> SparseState:
        """The output for `merged`, which is this input contracted by `partition`."""
        edge_index, edges = self.edges.contract(merged, partition, directed)
        cluster, pooled = partition.cluster, self.weights._replace(counts=merged.size)
        given = self.edges.columns.edge_index, self.graph.pairs, self.batch, self.weights
        record = Record(*given, partition, pooled, edges, steps, choices)
        labels = cluster if self.previous is None else pick(cluster, self.previous.labels)
        info = MergeInfo(cluster, labels, pooled.values(), gate, self.previous, record)
        x = merged.x if gate is None else merged.x * gate[:, None]
        last = steps[-1].partition if steps else partition
        if gate is None and last.merges == 0:
            x = x.clone()  # it is the input, or saved for backward, and users change it in place
        return SparseState(x.to(self.dtype), edge_index, self.batch[partition.first], info)


@torch.compiler.disable
def contract(
    x: Tensor,
    edge_index: Adjacency,
    cluster: Tensor,
    batch: Tensor | None = None,
    info: MergeInfo | None = None,
    edge_attr: Tensor | None = None,
    edge_weight: Tensor | None = None,
    node_weight: Tensor | None = None,
    *,
    directed: bool = False,
) -> SparseState:
    """Merge the nodes that share an id in `cluster` [N], such as a user's own superpixels.

    The other arguments and the result are those of `MergePooling`.

    >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    >>> state = contract(torch.tensor([[1.], [3.], [5.], [7.]]), path, torch.tensor([9, 9, 4, 4]))
    >>> state.x.flatten(), state.info.size
    (tensor([2., 6.]), tensor([2, 2]))
    """
    source = SparseInput.read(x, edge_index, batch, info, edge_attr, edge_weight, node_weight)
    partition = Partition.from_ids(as_ids("cluster", cluster, x.device, len(x)))
    within = source.batch[partition.first][partition.cluster] == source.batch
    require(within.all(), "`cluster` has an id that covers two graphs of `batch`")
    return source.report(source.graph.contract(partition), partition, directed=directed)


def node_weights(x: Tensor, info: MergeInfo | None, node_weight: Tensor | None = None) -> Weights:
    """What each row of `x` weighs: `node_weight`, or else its original nodes."""
    if info is not None:
        check_tensor("info", check_info(info).size, x.device)
        if len(info.size) != len(x):
            raise ValueError(f"`info` describes {len(info.size)} nodes, but `x` has {len(x)}")
    if node_weight is not None:
        return Weights.read("node_weight", node_weight, x)
    return Weights(ops.ones(len(x), x.device)) if info is None else info._record.pooled_weights


def _read_batch(batch: Tensor | None, pairs: Tensor, num_nodes: int) -> Tensor:
    if batch is None:
        return pairs.new_zeros(1).expand(num_nodes)
    batch = as_ids("batch", batch, pairs.device, num_nodes)
    require((batch >= 0).all(), "`batch` has a negative graph id")
    within = pick(batch, pairs[0]) == pick(batch, pairs[1])
    require(within.all(), "`edge_index` has an edge between two graphs of `batch`")
    return batch
