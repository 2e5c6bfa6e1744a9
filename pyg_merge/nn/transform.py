"""Coarsening as a PyG transform."""

import copy
import hashlib
import inspect
from collections.abc import Iterable
from typing import Any, cast, get_args

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from ..graph.adjacency import as_weighted_edges
from ..graph.checks import check_tensor
from ..graph.info import MergeInfo, SparseState
from .attribute_kinds import Kind, attribute_kinds, row_dim
from .attribute_pooling import pool_edges, pool_nodes
from .distance_scorer import DistanceScorer
from .sequential import is_dense

_REPLACED = {
    *("x", "edge_index", "adj_t", "edge_attr", "batch", "ptr", "face", "num_nodes"),
    *("node_size", "edge_size", "label_index"),
}


class Coarsen(BaseTransform):
    """Replace a graph by the one that a trained sparse model merges it into.

    The result has the model's `x` and `edge_index`, the pooled `edge_attr`, and three new
    attributes: `node_size` and `edge_size` count the input's nodes and edges, and `label_index`
    maps each input node to its new one, also after batching. `face` is dropped. Of the rest:

    - `node_weight` is summed, and so are `edge_weight` or else the values of `adj_t`. A model that
      takes them gets them, and then `node_weight` counts in `node_size`, means and votes.
    - Other per-node and per-edge floats, such as `pos`, take their mean, less any NaN. Other
      tensors take the most frequent value that is not negative, and lists and arrays the first
      member's. Each direction of an edge is pooled on its own.
    - A new node is in `train_mask` if any member is, or else in `val_mask`, or else in
      `test_mask`. Its labels come only from the members in that split.
    - Node ids, such as `edge_label_index`, are mapped to the new nodes.
    - Per-graph values stay, as do the labels of links, such as `edge_label`.

    An attribute's length tells its kind, and its name settles a tie, as when there are as many
    edges as nodes. If neither tells, a ValueError asks for it to be named below.

    Args:
        model: A `MergePooling`, a `SparseSequential`, or a module that is called and returns as
            they do. The transform keeps a copy of it, in `eval()`, which runs on the data's device.
        node_attrs: Attributes with a row per node.
        edge_attrs: Attributes with a row per edge.
        graph_attrs: Attributes to leave as they are.
        index_attrs: Attributes that hold node ids.
        label_attrs: Attributes that are labels, besides `y` and those with `label`, `target` or
            `class` in their name.
    """

    def __init__(
        self,
        model: Module,
        *,
        node_attrs: Iterable[str] = (),
        edge_attrs: Iterable[str] = (),
        graph_attrs: Iterable[str] = (),
        index_attrs: Iterable[str] = (),
        label_attrs: Iterable[str] = (),
    ) -> None:
        if any(map(is_lazy, model.parameters())):  # each DataLoader worker would draw its own
            raise ValueError("`model` has uninitialised lazy weights: train it before coarsening")
        self.model = copy.deepcopy(model).eval().cpu()  # a forked worker cannot use CUDA
        self.label_attrs = _names(label_attrs)
        self.kinds: dict[str, Kind] = {}
        lists = node_attrs, edge_attrs, graph_attrs, index_attrs
        for kind, keys in zip(get_args(Kind), lists, strict=True):
            for key in _names(keys):
                if self.kinds.setdefault(key, kind) != kind:
                    raise ValueError(f"`{key}` is in `{self.kinds[key]}_attrs` and `{kind}_attrs`")

    @torch.no_grad()
    def forward(self, data: Data) -> Data:
        fresh = any(
            isinstance(m, DistanceScorer) and not m.measured[0] for m in self.model.modules()
        )
        model = copy.deepcopy(self.model) if fresh else self.model  # each graph sets its own unit
        x, edge_index, batch, info = run_on(model.to(features_of(data).device), data)
        out = Data(x=x, edge_index=edge_index, edge_attr=info.edge_attr)
        out.update(self._pool_attributes(data, info))
        out.node_size, out.edge_size, out.label_index = info.size, info.edge_size, info.labels
        if data.batch is not None:
            out.batch = batch
        return out

    def _pool_attributes(self, data: Data, info: MergeInfo) -> dict[str, Any]:
        values = {key: value for key, value in data.items() if key not in _REPLACED}
        if data.edge_index is None and "edge_weight" not in values:
            weight = as_weighted_edges(data.adj_t, None, len(data.x), data.x.device)[1]
            values |= {} if weight is None else {"edge_weight": weight}
        kinds = attribute_kinds(data, values, info.layers()[0].edge_index.size(1), self.kinds)
        parts: dict[Kind, dict[str, Any]] = {kind: {} for kind in get_args(Kind)}
        dims = {}
        for key, value in values.items():
            if kinds[key] in ("node", "edge") and (dim := row_dim(data, key, value)):
                value, dims[key] = value.movedim(dim, 0), dim
            parts[kinds[key]][key] = value
        values |= pool_nodes(parts["node"], parts["index"], parts["graph"], info, self.label_attrs)
        values |= pool_edges(parts["edge"], info, self.label_attrs)
        return values | {key: values[key].movedim(0, dim) for key, dim in dims.items()}

    def __repr__(self) -> str:
        # PyG tells from this text whether a dataset's `pre_transform` has changed.
        digest = hashlib.sha256(repr((self.model, self.kinds, self.label_attrs)).encode())
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            digest.update(tensor.detach().cpu().double().numpy().tobytes())
        return f"Coarsen({type(self.model).__name__}, {digest.hexdigest()[:12]})"


def run_on(model: Module, data: Data) -> SparseState:
    """Call a sparse model on a graph or a batch, and check that its `info` describes that input."""
    if is_dense(model):
        raise TypeError("`model` has dense layers: convert it with to_sparse")
    x = features_of(data)
    extra = {} if data.edge_attr is None else {"edge_attr": data.edge_attr}
    for key in {"node_weight", "edge_weight"} & inspect.signature(model.forward).parameters.keys():
        weight = getattr(data, key, None)
        if isinstance(weight, Tensor) and weight.shape[1:] in ((), (1,)):
            extra[key] = weight.flatten()
    state = model(x, edges_of(data), data.batch, **extra)
    if not isinstance(state, tuple | list) or not isinstance(state[-1], MergeInfo):
        raise TypeError("`model` must return a merge's `info` last, as MergePooling does")
    if len(state[-1].labels) != len(x):
        raise ValueError("`model` must pass each merge's `info` on to the next merge")
    return cast(SparseState, state)


def features_of(data: Data) -> Tensor:
    if not isinstance(data, Data):
        hint = "to_homogeneous()" if hasattr(data, "to_homogeneous") else "one graph or a Batch"
        raise TypeError(f"`data` must be a Data, not {type(data).__name__}: try {hint}")
    check_tensor("data.x", data.x)
    return data.x


def edges_of(data: Data) -> Any:
    if data.edge_index is None and "adj_t" not in data:
        raise ValueError("`data` has no `edge_index`")
    return data.adj_t if data.edge_index is None else data.edge_index


def _names(keys: Iterable[str]) -> list[str]:
    return [keys] if isinstance(keys, str) else sorted(keys)
