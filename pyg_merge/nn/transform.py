"""Coarsening as a PyG transform."""

import copy
import hashlib
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from .. import ops
from ..graph.checks import check_tensor, widen
from ..graph.graph import mean_rows
from ..graph.info import MergeInfo, SparseState
from ..graph.partition import first_members
from .sequential import is_dense

_REPLACED = {"x", "edge_index", "adj_t", "edge_attr", "batch", "ptr", "face", "num_nodes"}


class Coarsen(BaseTransform):
    """Replace a graph by the one that a trained sparse model merges it into.

    The result has the model's `x` and `edge_index`, the pooled `edge_attr`, and three new
    attributes: `node_size` and `edge_size` count the input's nodes and edges, and `label_index`
    maps each input node to its new one, also after batching. Other per-node and per-edge tensors
    are pooled too: floats, such as `pos`, by their mean, and the rest, such as `y`, by the most
    frequent value that is not negative. Lists and arrays keep the first member's. Attributes with
    `index` in their name are mapped to the new nodes. Per-graph ones stay, as do the labels of
    links, such as `edge_label` beside `edge_label_index`, and `face` is dropped.

    Args:
        model: A `MergePooling`, a `SparseSequential`, or a module that is called and returns as
            they do. The transform keeps a copy of it, in `eval()`, which runs on the data's device.
    """

    def __init__(self, model: Module) -> None:
        if any(map(is_lazy, model.parameters())):  # each DataLoader worker would draw its own
            raise ValueError("`model` has uninitialised lazy weights: train it before coarsening")
        self.model = copy.deepcopy(model).eval().cpu()  # a forked worker cannot use CUDA

    @torch.no_grad()
    def forward(self, data: Data) -> Data:
        x, edge_index, batch, info = run_on(self.model.to(features_of(data).device), data)
        out = Data(x=x, edge_index=edge_index, edge_attr=info.edge_attr)
        edges = info.layers()[0].input_edge_index
        for key, value in data.items():
            if key in _REPLACED:
                continue
            own_rows = f"{key}_index" in data  # a row per link, however many those are
            if "index" in key and isinstance(value, Tensor) and not value.is_floating_point():
                value = info.labels[value]  # node ids, by PyG's naming rule
            elif not own_rows and data.is_node_attr(key):
                value = _pool(value, info.labels, len(x))
            elif not own_rows and _is_edge_attr(data, key):
                _, total, pair = ops.quotient(edges, info.labels, len(x), torch.ones_like(edges[0]))
                value = _select(
                    _pool(value, pair, len(total)), ops.directed(info.edges.pairs, len(x))[1]
                )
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
    """Call a sparse model on a graph or a batch, and check that its `info` describes that input."""
    if is_dense(model):
        raise TypeError("`model` has dense layers: convert it with to_sparse")
    x = features_of(data)
    edges = data.adj_t if "adj_t" in data and data.edge_index is None else data.edge_index
    extra = {} if data.edge_attr is None else {"edge_attr": data.edge_attr}
    state = model(x, edges, data.batch, **extra)
    if not isinstance(state, tuple | list) or not isinstance(state[-1], MergeInfo):
        raise TypeError("`model` must return a merge's `info` last, as MergePooling does")
    if len(state[-1].labels) != len(x):
        raise ValueError("`model` must pass each merge's `info` on to the next merge")
    return cast(SparseState, state)


def features_of(data: Data) -> Tensor:
    if not isinstance(data, Data):
        raise TypeError(f"`data` must be a Data, not {type(data).__name__}: try to_homogeneous()")
    check_tensor("data.x", data.x)
    return data.x


def _is_edge_attr(data: Data, key: str) -> bool:
    """PyG goes by length, so in a graph with one edge it takes the graph's label for the edge's."""
    return data.is_edge_attr(key) and ("edge" in key or data.num_edges != 1)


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
