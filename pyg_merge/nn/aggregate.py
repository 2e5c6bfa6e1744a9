"""The paper's AGGREGATE, dense and sparse."""

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import UninitializedParameter
from torch_geometric.nn import Linear

from .. import ops
from ..graph import dense
from ..graph.adjacency import Adjacency, as_edge_index
from ..graph.checks import check_channels, check_features, check_finite, check_tensor, widen
from ..graph.info import MergeInfo
from ..graph.sparse import node_weights


class _Aggregate(Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.lin = Linear(-1 if in_channels == -1 else 2 * in_channels, out_channels)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()

    def _update(self, x: Tensor, mean: Tensor) -> Tensor:
        lin = self.lin
        check_tensor("x", x, lin.bias.device)
        if not isinstance(lin.weight, UninitializedParameter):
            check_channels("x", x.size(-1), lin.weight.size(1) // 2)
        hooked = getattr(lin, "_forward_pre_hooks", True) or getattr(lin, "_forward_hooks", True)
        if type(lin) is not Linear or hooked:
            return lin(torch.cat([x, mean], dim=-1)).relu()  # it is lazy, pruned or wrapped
        arguments = [x.flatten(0, -2), mean.flatten(0, -2), lin.weight, lin.bias]
        if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
            arguments = [t.to(torch.get_autocast_dtype(x.device.type)) for t in arguments]
        return ops.linear_relu(*arguments).unflatten(0, x.shape[:-1])

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"


class DenseSAGEAggregate(_Aggregate):
    """relu(W[xᵢ | x̄ᵢ] + b), where x̄ᵢ is the mean of node i and its neighbours, weighted by `adj`.

    Args:
        in_channels: The width of the features, or -1 to take it from the first input.
        out_channels: The width of the output.
    """

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> Tensor:
        """Take `x` [B, N, D], `adj` [B, N, N] and `mask` [B, N], as `DenseMergeConv` does."""
        x, adj, mask = dense.read_dense(x, adj, mask)
        return dense.masked(self._update(x, dense.row_mean(adj, x)), mask)


class SAGEAggregate(_Aggregate):
    """The sparse twin of `DenseSAGEAggregate`, with the same arguments and weights.

    A cluster counts in the mean once for each of its original nodes.
    """

    @torch.compiler.disable
    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        info: MergeInfo | None = None,
        node_weight: Tensor | None = None,
    ) -> Tensor:
        """Take `x` [N, D], the edges, and `info` or `node_weight`, as `MergePooling` does."""
        return self._update(x, neighborhood_mean(x, edge_index, info, node_weight))


def neighborhood_mean(
    x: Tensor, edge_index: Adjacency, info: MergeInfo | None, node_weight: Tensor | None = None
) -> Tensor:
    """The mean over the original nodes in each node and its neighbours."""
    check_features(x, 2)
    check_finite("x", x)
    pairs = ops.undirected(as_edge_index(edge_index, len(x), x.device), len(x))
    counts = node_weights(x, info, node_weight).counts
    return ops.neighbor_mean(widen(x), pairs, counts)[0].to(x.dtype)
