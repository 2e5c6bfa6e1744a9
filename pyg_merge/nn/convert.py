"""From dense layers and models to sparse ones."""

import copy
from collections.abc import Collection
from types import EllipsisType
from typing import Any

import torch_geometric.nn as gnn
from torch import nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import type_before_parametrizations

from ..graph.rule import Linkage
from .aggregate import DenseSAGEAggregate, SAGEAggregate
from .dense_merge_conv import DenseMergeConv
from .merge_pooling import MergePooling
from .sequential import PER_NODE, MergeSequential, SparseSequential, mixes_rows
from .twins.sparse import TWINS


def to_sparse(
    model: nn.Module,
    threshold: float | None = None,
    linkage: Linkage | None = None,
    rounds: int | EllipsisType | None = ...,
    per_node: Collection[type] = (),
) -> Any:
    """Copy a dense layer or `MergeSequential` into its sparse form, in the same train/eval mode.

    A soft merge becomes the rule that holds on graphs of any size: `"absorb"`, until nothing scores
    above 0.5. A merge with its own `threshold` becomes its exact twin, one round of `"all"` at that
    threshold. In `eval()` and on a 0/1 adjacency, the twin has the partition, edges and features of
    the exact dense model. A `"paper"` model is closed fully.

    Args:
        model: A `MergeSequential`, `DenseMergeConv`, `DenseSAGEAggregate`, PyG's `DenseSAGEConv`,
            `DenseGCNConv`, `DenseGINConv`, `DenseGraphConv` or `DenseGATConv`, or a standard
            per-node module. Anything else raises a TypeError that names it.
        threshold, linkage, rounds: Settings for every `MergePooling`, in place of those above.
            `rounds` is by default 1 for `"all"`, and None for the other linkages.
        per_node: Further module types that you know to treat each row on its own.

    >>> [to_sparse(DenseMergeConv(8, threshold=t)).linkage for t in (None, 0.7)]
    ['absorb', 'all']
    """
    if any(map(is_lazy, model.parameters())):
        raise ValueError("`model` has uninitialised lazy weights: call it once before converting")

    def convert(layer: nn.Module, name: str) -> nn.Module:
        sparse: nn.Module
        if type(layer) is MergeSequential:
            sparse = SparseSequential(*(convert(m, f"{name}[{i}]") for i, m in enumerate(layer)))
        elif type(layer) is DenseMergeConv:
            rule = linkage or ("absorb" if layer.threshold is None else "all")
            sparse = MergePooling(
                layer.in_channels,
                linkage=rule,
                rounds=(1 if rule == "all" else None) if rounds is ... else rounds,
                threshold=next(t for t in (threshold, layer.threshold, 0.5) if t is not None),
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
