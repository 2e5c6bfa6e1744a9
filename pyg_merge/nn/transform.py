"""Coarsening as a PyG transform."""

import copy
import hashlib
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .. import ops
from ..graph.checks import widen
from ..graph.graph import mean_rows
from ..graph.info import SparseState
from ..graph.partition import first_members

_REPLACED = {"x", "edge_index", "adj_t", "edge_attr", "batch", "ptr", "face", "num_nodes"}


class Coarsen(BaseTransform):
    """Replace a graph by the one that a trained sparse model merges it into.

    The result has the model's `x` and `edge_index`, the pooled `edge_attr`, and three new
    attributes: `node_size` and `edge_size` count the input's nodes and edges, and `label_index`
    maps each input node to its new one, also after batching. Other per-node and per-edge tensors
    are pooled too: floats, such as `pos`, by their mean, and the rest, such as `y`, by the most
    frequent value that is not negative. Lists and arrays keep the first member's. Attributes with
    `index` in their name are mapped to the new nodes, per-graph ones stay, and `face` is dropped.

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
            if isinstance(value, Tensor) and "index" in key:  # node ids, by PyG's naming rule
                value = info.labels[value]
            elif data.is_node_attr(key):
                value = _pool(value, info.labels, len(x))
            elif data.is_edge_attr(key) and not key.endswith("edge_label"):
                _, total, pair = ops.quotient(edges, info.labels, len(x), torch.ones_like(edges[0]))
                value = _select(_pool(value, pair, len(total)), info.pair_of_edge)
            out[key] = value
        out.node_size, out.edge_size, out.label_index = info.size, info.edge_size, info.labels
        if data.batch is not None:
            out.batch = batch
        return out

    def __repr__(self) -> str:
        # PyG tells from this text whether a dataset's `pre_transform` has changed.
        digest = hashlib.sha256(repr(self.model).encode())
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            digest.update(tensor.detach().cpu().double().numpy().tobytes())
        return f"Coarsen({type(self.model).__name__}, {digest.hexdigest()[:12]})"


def run_on(model: Module, data: Data) -> SparseState:
    """Call a sparse model on a graph or a batch."""
    if not isinstance(data, Data):
        raise TypeError(f"`data` must be a Data, not {type(data).__name__}: try to_homogeneous()")
    edges = data.adj_t if "adj_t" in data and data.edge_index is None else data.edge_index
    extra = {} if data.edge_attr is None else {"edge_attr": data.edge_attr}
    return model(data.x, edges, data.batch, **extra)


def _pool(values: Any, group: Tensor, count: int) -> Any:
    """One value for each of `count` groups. Group -1 is left out."""
    if not isinstance(values, Tensor):
        places = torch.arange(len(group), device=group.device)
        return _select(values, first_members(places, group, count))
    values, group = values[group >= 0], group[group >= 0]
    if count == 0:
        return values
    rows = values.reshape(len(values), -1)
    if values.is_floating_point():
        pooled = mean_rows(widen(rows), group, torch.ones_like(group), count)
    else:
        keyed, votes = torch.cat([group[:, None], rows], dim=1).unique(dim=0, return_counts=True)
        votes *= (keyed >= 0).all(dim=1)
        # The vote count leads and the place follows, so a tie goes to the largest value.
        rank = votes * len(keyed) + torch.arange(len(keyed), device=keyed.device)
        winner = rank.new_zeros(count).scatter_reduce_(0, keyed[:, 0], rank, "amax") % len(keyed)
        pooled = keyed[winner, 1:]
    return pooled.to(values.dtype).view(count, *values.shape[1:])


def _select(values: Any, index: Tensor) -> Any:
    if isinstance(values, list | tuple):
        return [values[i] for i in index.tolist()]
    return values[index if isinstance(values, Tensor) else index.cpu().numpy()]
