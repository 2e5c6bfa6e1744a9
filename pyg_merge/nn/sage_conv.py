"""The sparse twin of PyG's `DenseSAGEConv`."""

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import normalize
from torch_geometric.nn import DenseSAGEConv
from torch_geometric.utils import scatter

from ..graph.adjacency import Adjacency, as_edge_index
from ..graph.checks import check_channels, check_features, check_finite, widen
from ..graph.info import MergeInfo
from .aggregate import neighborhood_mean


class SparseSAGEConv(Module):
    """What `to_sparse` makes of a `DenseSAGEConv`, whose weights it takes over.

    After a merge the dense `adj` has a unit diagonal and a row per original node, so with `info`
    the mean covers a cluster and its neighbours, by size. Without it, the edge (i, j) stands for
    `adj[i, j]`, and self loops and directions count as they do in the dense layer.
    """

    def __init__(self, conv: DenseSAGEConv) -> None:
        super().__init__()
        self.lin_rel, self.lin_root, self.normalize = conv.lin_rel, conv.lin_root, conv.normalize

    def reset_parameters(self) -> None:
        self.lin_rel.reset_parameters()
        self.lin_root.reset_parameters()

    @torch.compiler.disable
    def forward(self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None = None) -> Tensor:
        check_features(x, 2)
        check_channels("x", x.size(1), self.lin_root.in_features)
        if info is None:
            i, j = as_edge_index(edge_index, len(x), x.device)
            check_finite("x", x)
            mean = scatter(widen(x)[j], i, dim_size=len(x), reduce="mean").to(x.dtype)
        else:
            mean = neighborhood_mean(x, edge_index, info)
        out = self.lin_rel(mean) + self.lin_root(x)
        return normalize(out, dim=-1) if self.normalize else out
