"""Coarsening as a PyG transform."""

import copy

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .. import ops
from ..graph.checks import widen
from ..graph.graph import mean_rows
from ..graph.info import SparseState

_REPLACED = {"x", "edge_index", "edge_attr", "batch", "ptr", "face", "num_nodes"}


class Coarsen(BaseTransform):
    """Replace a graph by the one that a trained sparse model merges it into.

    The result has the model's `x` and `edge_index`, the pooled `edge_attr`, and three new
    attributes: `node_size` and `edge_size` count the input's nodes and edges, and `label_index`
    maps each input node to its new one, also after batching. Other per-node and per-edge tensors
    are pooled too: floats, such as `pos`, by their mean, and the rest, such as `y`, by the most
    frequent value. Per-graph attributes stay, and `face` is dropped.

    Args:
        model: A `MergePooling`, a `SparseSequential`, or a module that is called and returns as
            they do. The transform keeps a copy of it, in `eval()`.
    """

    def __init__(self, model: Module) -> None:
        self.model = copy.deepcopy(model).eval()

    @torch.no_grad()
    def forward(self, data: Data) -> Data:
        x, edge_index, batch, info = run_on(self.model, data)
        out = Data(x=x, edge_index=edge_index, edge_attr=info.edge_attr)
        edges = info.layers()[0].input_edge_index
        for key, value in data.items():
            if key in _REPLACED:
                continue
            if isinstance(value, Tensor) and data.is_node_attr(key):
                value = _pool(value, info.labels, len(x))
            elif isinstance(value, Tensor) and data.is_edge_attr(key):
                _, total, pair = ops.quotient(edges, info.labels, len(x), torch.ones_like(edges[0]))
                value = _pool(value[pair >= 0], pair[pair >= 0], len(total))[info.pair_of_edge]
            out[key] = value
        out.node_size, out.edge_size, out.label_index = info.size, info.edge_size, info.labels
        if data.batch is not None:
            out.batch = batch
        return out

    def __repr__(self) -> str:
        return f"Coarsen({type(self.model).__name__})"


def run_on(model: Module, data: Data) -> SparseState:
    """Call a sparse model on a graph or a batch."""
    extra = {} if data.edge_attr is None else {"edge_attr": data.edge_attr}
    return model(data.x, data.edge_index, data.batch, **extra)


def _pool(values: Tensor, group: Tensor, count: int) -> Tensor:
    if count == 0:
        return values
    rows = values.reshape(len(values), -1)
    if values.is_floating_point():
        pooled = mean_rows(widen(rows), group, torch.ones_like(group), count)
    else:
        keyed, votes = torch.cat([group[:, None], rows], dim=1).unique(dim=0, return_counts=True)
        # The vote count leads and the place follows, so a tie goes to the largest value.
        rank = votes * len(keyed) + torch.arange(len(keyed), device=keyed.device)
        winner = rank.new_zeros(count).scatter_reduce_(0, keyed[:, 0], rank, "amax") % len(keyed)
        pooled = keyed[winner, 1:]
    return pooled.to(values.dtype).view(count, *values.shape[1:])
