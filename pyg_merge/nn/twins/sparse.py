"""What `to_sparse` makes of PyG's dense convolutions."""

import torch
import torch_geometric.nn as gnn
from torch import Tensor
from torch.nn import Buffer, Module, Parameter
from torch.nn import functional as F
from torch_geometric.nn.inits import glorot, reset, zeros
from torch_geometric.utils import scatter, softmax

from ...graph.adjacency import Adjacency
from ...graph.checks import check_channels, check_features, check_finite, widen
from ...graph.info import MergeInfo
from .neighbors import Clusters, Edges, read_neighbors


class SparseConv(Module):
    """The twin of a dense layer, whose weights it takes over. Call `conv(x, edge_index, info)`.

    With `info`, it equals the dense layer on the `adj` that a merge returned, which has a unit
    diagonal and a row per original node. Without it, the edge (i, j) stands for `adj[i, j]`, and
    self loops and directions count as they do in the dense layer. So does `add_loop`.
    """

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def _read(self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None) -> Edges | Clusters:
        check_features(x, 2)
        check_width(self, x)
        check_finite("x", x)
        return read_neighbors(x, edge_index, info)


class SparseSAGEConv(SparseConv):
    def __init__(self, conv: gnn.DenseSAGEConv) -> None:
        super().__init__()
        self.lin_rel, self.lin_root, self.normalize = conv.lin_rel, conv.lin_root, conv.normalize

    @torch.compiler.disable
    def forward(self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None = None) -> Tensor:
        mean = self._read(x, edge_index, info).mean(widen(x))
        out = self.lin_rel(mean.to(x.dtype)) + self.lin_root(x)
        return F.normalize(out, dim=-1) if self.normalize else out


class SparseGraphConv(SparseConv):
    def __init__(self, conv: gnn.DenseGraphConv) -> None:
        super().__init__()
        self.lin_rel, self.lin_root, self.aggr = conv.lin_rel, conv.lin_root, conv.aggr

    @torch.compiler.disable
    def forward(self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None = None) -> Tensor:
        adj = self._read(x, edge_index, info)
        if self.aggr == "max":
            i, j = adj.nonzero()  # PyG sums along a row of `adj`, but maximises down a column
            out = scatter(x.index_select(0, i), j, dim_size=len(x), reduce="max")
        else:
            out = adj.mean(widen(x)) if self.aggr == "mean" else adj.sum(widen(x))
        return self.lin_rel(out.to(x.dtype)) + self.lin_root(x)


class SparseGINConv(SparseConv):
    def __init__(self, conv: gnn.DenseGINConv) -> None:
        super().__init__()
        self.nn, self.initial_eps = conv.nn, conv.initial_eps
        self.eps = conv.eps if isinstance(conv.eps, Parameter) else Buffer(conv.eps)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.eps.data.fill_(self.initial_eps)

    @torch.compiler.disable
    def forward(
        self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None = None, add_loop: bool = True
    ) -> Tensor:
        out = self._read(x, edge_index, info).sum(widen(x)).to(x.dtype)
        return self.nn((1 + self.eps) * x + out if add_loop else out)


class SparseGCNConv(SparseConv):
    def __init__(self, conv: gnn.DenseGCNConv) -> None:
        super().__init__()
        self.lin, self.bias, self.improved = conv.lin, conv.bias, conv.improved

    def reset_parameters(self) -> None:
        super().reset_parameters()
        zeros(self.bias)

    @torch.compiler.disable
    def forward(
        self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None = None, add_loop: bool = True
    ) -> Tensor:
        adj = self._read(x, edge_index, info)
        adj = adj.with_loops() if add_loop else adj
        extra = int(add_loop and self.improved)  # a second loop, for the node and not its cluster
        x = self.lin(x)
        scale = (adj.sum(widen(x.new_ones(len(x), 1))) + extra).clamp(min=1).rsqrt()
        scaled = scale * x
        out = (scale * (adj.sum(scaled) + extra * scaled)).to(x.dtype)
        return out if self.bias is None else out + self.bias


class SparseGATConv(SparseConv):
    def __init__(self, conv: gnn.DenseGATConv) -> None:
        super().__init__()
        self.lin, self.att_src, self.att_dst = conv.lin, conv.att_src, conv.att_dst
        self.bias, self.heads, self.concat = conv.bias, conv.heads, conv.concat
        self.negative_slope, self.dropout = conv.negative_slope, conv.dropout

    def reset_parameters(self) -> None:
        super().reset_parameters()
        glorot(self.att_src)
        glorot(self.att_dst)
        zeros(self.bias)

    @torch.compiler.disable
    def forward(
        self, x: Tensor, edge_index: Adjacency, info: MergeInfo | None = None, add_loop: bool = True
    ) -> Tensor:
        adj = self._read(x, edge_index, info)
        i, j = (adj.with_loops() if add_loop else adj).nonzero()
        x = self.lin(x).unflatten(1, (self.heads, -1))
        source, target = ((widen(x) * att[0]).sum(2) for att in (self.att_src, self.att_dst))
        logit = target.index_select(0, i) + source.index_select(0, j)
        logit = F.leaky_relu(logit, self.negative_slope) + adj.size[j, None].to(logit.dtype).log()
        attention = F.dropout(softmax(logit, i, num_nodes=len(x)), self.dropout, self.training)
        out = scatter(attention[:, :, None] * x.index_select(0, j), i, dim_size=len(x)).to(x.dtype)
        out = out.flatten(1) if self.concat else out.mean(1)
        return out if self.bias is None else out + self.bias


TWINS: dict[type[Module], type[SparseConv]] = {
    gnn.DenseSAGEConv: SparseSAGEConv,
    gnn.DenseGraphConv: SparseGraphConv,
    gnn.DenseGINConv: SparseGINConv,
    gnn.DenseGCNConv: SparseGCNConv,
    gnn.DenseGATConv: SparseGATConv,
}


def check_width(conv: Module, x: Tensor) -> None:
    """Check `x` against either form of a layer. A lazy layer or a GIN does not know its width."""
    if isinstance(root := getattr(conv, "lin_root", None), torch.nn.Linear):
        check_channels("x", x.size(-1), root.in_features)
    elif isinstance(lin := getattr(conv, "lin", None), gnn.Linear) and lin.in_channels > 0:
        check_channels("x", x.size(-1), lin.in_channels)
