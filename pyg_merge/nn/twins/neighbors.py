"""What a dense layer does with `adj`, in time and memory linear in the edges."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import add_self_loops, coalesce, remove_self_loops, scatter

from ... import ops
from ...graph.adjacency import Adjacency, as_edge_index
from ...graph.info import MergeInfo
from ...graph.sparse import node_weights


class Edges(NamedTuple):
    """`adj` before any merge: each edge (i, j) adds 1 to `adj[i, j]`, and self loops count."""

    edge_index: Tensor
    size: Tensor

    def with_loops(self) -> "Edges":
        """The same, with the diagonal set to 1."""
        edge_index = remove_self_loops(self.edge_index)[0]
        return Edges(add_self_loops(edge_index, num_nodes=len(self.size))[0], self.size)

    def nonzero(self) -> Tensor:
        """The places [2, entries] at which `adj` is not 0, each once."""
        return coalesce(self.edge_index, num_nodes=len(self.size))

    def sum(self, x: Tensor) -> Tensor:
        """`adj @ x`."""
        i, j = self.edge_index
        return scatter(x.index_select(0, j), i, dim_size=len(x))

    def mean(self, x: Tensor) -> Tensor:
        i, j = self.edge_index
        return scatter(x.index_select(0, j), i, dim_size=len(x), reduce="mean")


class Clusters(NamedTuple):
    """`adj` after a merge, with one row for each cluster's `size` equal rows.

    It joins a node to every node of its own cluster, itself too, and of the neighbouring ones.
    """

    pairs: Tensor
    size: Tensor
    unit: float

    def with_loops(self) -> "Clusters":
        return self

    def nonzero(self) -> Tensor:
        both = torch.cat([self.pairs, self.pairs.flip(0)], dim=1)
        return add_self_loops(both, num_nodes=len(self.size))[0]

    def sum(self, x: Tensor) -> Tensor:
        mean, total = ops.neighbor_mean(x, self.pairs, self.size)
        return mean * (total.to(mean.dtype) * self.unit)[:, None]

    def mean(self, x: Tensor) -> Tensor:
        return ops.neighbor_mean(x, self.pairs, self.size)[0]


def read_neighbors(x: Tensor, edge_index: Adjacency, info: MergeInfo | None) -> Edges | Clusters:
    edge_index, (size, unit, _) = as_edge_index(edge_index, len(x), x.device), node_weights(x, info)
    if info is None:
        return Edges(edge_index, size)
    return Clusters(ops.undirected(edge_index, len(x)), size, unit)
