"""The working form of a sparse graph."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import ops
from .partition import Partition, first_members
from .weights import Weights


@dataclass(frozen=True, eq=False)
class Graph:
    """Checked nodes and canonical pairs, with features in float32 or float64."""

    x: Tensor
    pairs: Tensor
    size: Tensor
    """The number of original nodes in each node, or their weight in multiples of `unit`."""
    edge_size: Tensor
    """The number of original edges behind each pair, or their weight, in `edge_unit`."""
    edge_attr: Tensor | None = None
    input_edge: Tensor | None = None
    """If tracked, one edge of the first round behind each pair."""
    boundary: Tensor | None = None
    """If tracked, the means along each pair of what `veto` noted in the first round."""
    unit: float = 1.0
    edge_unit: float = 1.0

    @property
    def num_nodes(self) -> int:
        return self.size.size(0)

    @property
    def num_edges(self) -> int:
        return self.edge_size.size(0)

    @property
    def node_weights(self) -> Weights:
        return Weights(self.size, self.unit)

    @property
    def edge_weights(self) -> Weights:
        return Weights(self.edge_size, self.edge_unit)

    def subgraph(self, nodes: Tensor, edges: Tensor) -> Graph:
        """Some sorted nodes, and some sorted pairs among them."""
        per_edge = "edge_size", "edge_attr", "input_edge", "boundary"
        kept = {k: v[edges] for k in per_edge if (v := getattr(self, k)) is not None}
        pairs = torch.searchsorted(nodes, self.pairs[:, edges])
        return replace(self, x=self.x[nodes], pairs=pairs, size=self.size[nodes], **kept)

    def contract(self, partition: Partition) -> Graph:
        """One node per cluster, with features averaged over the original nodes and edges."""
        cluster, count = partition.cluster, partition.num_clusters
        if count == self.num_nodes:
            return self
        x, size = ops.segment_mean(self.x, cluster, self.size, count)
        pairs, edge_size, edge_map = ops.quotient(self.pairs, cluster, count, self.edge_size)
        edge_attr, boundary = (
            None if values is None else mean_rows(values, edge_map, self.edge_size, len(edge_size))
            for values in (self.edge_attr, self.boundary)
        )
        input_edge = None
        if self.input_edge is not None:
            input_edge = first_members(self.input_edge, edge_map, len(edge_size))
        units = self.unit, self.edge_unit
        return Graph(x, pairs, size, edge_size, edge_attr, input_edge, boundary, *units)


def mean_rows(values: Tensor, group: Tensor, weight: Tensor, count: int) -> Tensor:
    """The weighted mean in each group, for a vector or a matrix of values."""
    if values.dim() == 1:
        return mean_rows(values[:, None], group, weight, count)[:, 0]
    return ops.segment_mean(values, group, weight, count)[0]
