"""From dense layers and models to sparse ones."""

import copy
from collections.abc import Collection
from typing import Any

import torch_geometric.nn as gnn
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import type_before_parametrizations

from ..graph.rounds import Linkage
from .aggregate import DenseSAGEAggregate, SAGEAggregate
from .dense_merge_conv import DenseMergeConv
from .merge_pooling import MergePooling
from .sequential import PER_NODE, MergeSequential, SparseSequential, mixes_rows
from .twins.sparse import TWINS


def to_sparse(
    model: nn.Module,
    threshold: float = 0.5,
    linkage: Linkage = "all",
    rounds: int | None = 1,
    per_node: Collection[type] = (),
) -> Any:
    """Copy a dense layer or `MergeSequential` into its sparse form, in the same train/eval mode.

    With the default `linkage` and `rounds`, in `eval()` and on a 0/1 adjacency, the result has the
    partition, edges and features of the exact dense model with `threshold` in every merge. A
    `"paper"` model is closed fully. On large graphs, use `linkage="best", rounds=None`.

    Args:
        model: A `MergeSequential`, `DenseMergeConv`, `DenseSAGEAggregate`, PyG's `DenseSAGEConv`,
            `DenseGCNConv`, `DenseGINConv`, `DenseGraphConv` or `DenseGATConv`, or a standard
            per-node module. Anything else raises a TypeError that names it.
        threshold, linkage, rounds: The settings of every `MergePooling`. A dense layer's own
            `threshold` is not read.
        per_node: Further module types that you know to treat each row on its own.

    >>> to_sparse(DenseMergeConv(8), threshold=0.7).threshold
    0.7
    """
    if any(map(is_lazy, model.parameters())):
        raise ValueError("`model` has uninitialised lazy weights: call it once before converting")

    def convert(layer: nn.Module, name: str) -> nn.Module:
        sparse: nn.Module
        if type(layer) is MergeSequential:
            sparse = SparseSequential(*(convert(m, f"{name}[{i}]") for i, m in enumerate(layer)))
        elif type(layer) is DenseMergeConv:
            sparse = MergePooling(
                layer.in_channels,
                linkage=linkage,
                rounds=rounds,
                threshold=threshold,
                gate=False,
                scorer=layer.scorer,
            )
        elif type(layer) is DenseSAGEAggregate:
            sparse = SAGEAggregate(-1, 0)  # an empty shell, which draws no random numbers
            sparse.in_channels, sparse.out_channels = layer.in_channels, layer.out_channels
            sparse.lin = layer.lin
        elif type(layer) in TWINS:
            if isinstance(layer, gnn.DenseGINConv):
                _check_per_node(layer.nn, f"{name}.nn", per_node)
            sparse = TWINS[type(layer)](layer)
        else:
            _check_per_node(layer, name, per_node)
            return layer
        sparse.training = layer.training
        return sparse

    return convert(copy.deepcopy(model), "model")


def _check_per_node(layer: nn.Module, name: str, vouched: Collection[type]) -> None:
    kind = type_before_parametrizations(layer)
    if kind in vouched:
        return
    if kind not in PER_NODE:
        raise TypeError(
            f"to_sparse cannot convert {name} ({kind.__name__}). If it treats each row on its own, "
            f"pass per_node=[{kind.__name__}]; if it holds graph layers, convert them one by one"
        )
    if mixes_rows(layer):
        raise TypeError(
            f"to_sparse cannot convert {name} ({kind.__name__}): it mixes rows, and the dense form "
            "repeats a cluster's row for each of its nodes"
        )
    for child_name, child in layer.named_children():
        if child_name != "parametrizations":  # those compute weights, and never see the rows
            _check_per_node(child, f"{name}.{child_name}", vouched)
