"""Stacks of merges, aggregations and per-node layers."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch_geometric.nn as gnn
from torch import Tensor, nn
from torch.nn import Module
from torch_geometric.nn.inits import reset

from .. import ops
from ..graph import dense
from ..graph.adjacency import Adjacency, as_edge_index
from ..graph.checks import check_features
from ..graph.dense import DenseState
from ..graph.info import MergeInfo, SparseState
from ..graph.sparse import contract
from .aggregate import DenseSAGEAggregate, SAGEAggregate
from .dense_merge_conv import DenseMergeConv
from .merge_pooling import MergePooling
from .twins.soft import soft_attention, soft_maximum
from .twins.sparse import TWINS, SparseConv, check_width

DENSE_CONVS = tuple(TWINS)
DENSE_LAYERS = (DenseMergeConv, DenseSAGEAggregate, *DENSE_CONVS)
SPARSE_LAYERS = (MergePooling, SAGEAggregate, *TWINS.values())

# Modules that, in eval(), give each row a result that depends on that row alone, provided that
# their children do. Types must match exactly, since a subclass may do anything. It is a tuple
# because torch 2.8 cannot trace a look-up in a set of types.
PER_NODE = (
    *(nn.Linear, nn.Identity, nn.Dropout, nn.AlphaDropout, nn.Sequential, nn.ModuleList),
    *(nn.BatchNorm1d, nn.SyncBatchNorm, nn.LayerNorm, nn.RMSNorm, nn.GroupNorm),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.RReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU),
    *(nn.SiLU, nn.Mish, nn.Sigmoid, nn.LogSigmoid, nn.Tanh, nn.Softplus, nn.Softsign),
    *(nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid, nn.Softmax, nn.LogSoftmax, nn.GLU),
    *(nn.Hardshrink, nn.Softshrink, nn.Tanhshrink, nn.Softmin, nn.Threshold),
    *(gnn.Linear, gnn.BatchNorm, gnn.LayerNorm, gnn.MLP),
)


class _Stack(Module):
    def __init__(self, layers: tuple[Module, ...], own: tuple[type, ...], advice: str) -> None:
        super().__init__()
        for layer in layers:
            if not isinstance(layer, Module):
                raise TypeError(f"each layer must be a module instance, not {layer!r}")
            if isinstance(layer, gnn.DenseGINConv) and not isinstance(layer.nn, Module):
                raise TypeError(f"a GIN's `nn` must be a module instance, not {layer.nn!r}")
            if not isinstance(layer, (*own, type(self))) and _takes_a_graph(layer):
                names = ", ".join(kind.__name__ for kind in own)
                raise TypeError(
                    f"{type(self).__name__} cannot hold {type(layer).__name__}: it passes the "
                    f"graph only to {names}. {advice}"
                )
        # A stack within a stack is its layers.
        nested = (layer if isinstance(layer, type(self)) else [layer] for layer in layers)
        self.layers = nn.ModuleList(layer for part in nested for layer in part)
        on_rows = [layer.nn if isinstance(layer, gnn.DenseGINConv) else layer for layer in self]
        self._batched = [type(layer) for layer in on_rows if "batch" in _arguments(layer)]

    def reset_parameters(self) -> None:
        reset(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            part = type(self)(*self.layers[index])
            part.training = self.training
            return part
        return self.layers[index]

    def _on_rows(self, layer: Module, rows: Tensor, batch: Tensor | None) -> Tensor:
        # PyG's norms count the graphs by `batch.max()`, which fails if there are no rows.
        if type(layer) in self._batched and (torch.compiler.is_compiling() or len(rows) > 0):
            return layer(rows, batch=batch)
        return layer(rows)


class MergeSequential(_Stack):
    """A dense model: it passes `(x, adj, eq)` through its layers, and `to_sparse` converts it.

    `DenseMergeConv`, `DenseSAGEAggregate` and PyG's `DenseSAGEConv`, `DenseGCNConv`,
    `DenseGINConv`, `DenseGraphConv` and `DenseGATConv` get the graph. Any other module, and a GIN's
    `nn`, gets the real nodes as rows [nodes, D], so padding never enters a BatchNorm's statistics,
    and their graph ids if it has a `batch` argument, as `GraphNorm` does.

    PyG's layers get `adj` without its diagonal until the first merge, and then as the merge returns
    it. After a soft merge, `DenseGATConv` and `aggr="max"` weigh each neighbour by `adj`, where on
    their own they would count any entry above 0 in full.

    >>> model = MergeSequential(torch.nn.Linear(3, 8), DenseMergeConv(8), DenseMergeConv(8))
    >>> len(model.trace(torch.randn(2, 5, 3), torch.ones(5, 5)))
    2
    """

    def __init__(self, *layers: Module) -> None:
        super().__init__(layers, DENSE_LAYERS, "For sparse layers, use SparseSequential")

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> DenseState:
        """The state after the last layer. The arguments are those of `DenseMergeConv`."""
        return self._run(x, adj, mask, None)

    def trace(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> list[DenseState]:
        """The state after each merge, so that each can have a loss."""
        states: list[DenseState] = []
        self._run(x, adj, mask, states)
        return states

    def _run(
        self, x: Tensor, adj: Tensor, mask: Tensor | None, states: list[DenseState] | None
    ) -> DenseState:
        x, input_adj, mask = dense.read_dense(x, adj, mask)
        adj, eq, soft = input_adj, None, False
        for layer in self.layers:
            if isinstance(layer, DenseMergeConv):
                x, adj, eq = state = layer(x, adj, mask, eq, input_adj)
                soft = layer.threshold is None
                if states is not None:
                    states.append(state)
                    x = x.clone()  # the next layer may work in place
            elif isinstance(layer, DenseSAGEAggregate):
                x = layer(x, adj, mask)
            elif isinstance(layer, DENSE_CONVS):
                edges = adj - dense.identity(adj) if eq is None else adj
                x = dense.masked(self._convolve(layer, x, edges, mask, soft), mask)
            else:
                x = self._per_node(layer, x, mask)
        return DenseState(x, adj, dense.identity(adj) if eq is None else eq)

    def _convolve(
        self, conv: Any, x: Tensor, adj: Tensor, mask: Tensor | None, soft: bool
    ) -> Tensor:
        check_width(conv, x)
        if _runs_as(conv, gnn.DenseGINConv):
            return self._per_node(conv.nn, (1 + conv.eps) * x + adj.to(x.dtype) @ x, mask)
        if soft and _runs_as(conv, gnn.DenseGATConv):
            return soft_attention(conv, x, adj)
        if soft and _runs_as(conv, gnn.DenseGraphConv) and conv.aggr == "max":
            return soft_maximum(conv, x, adj)
        return conv(x, adj.to(x.dtype))

    def _per_node(self, layer: Module, x: Tensor, mask: Tensor | None) -> Tensor:
        compiling = torch.compiler.is_compiling()
        # A trace is better off with fixed shapes, where the padding cannot reach the real rows.
        if mask is None or (compiling and all(map(_ignores_other_rows, layer.modules()))):
            batch = torch.arange(len(x), device=x.device).repeat_interleave(x.size(1))
            rows = self._on_rows(layer, x.flatten(0, 1), batch)
            return dense.masked(rows.unflatten(0, x.shape[:2]), mask)
        real = mask.nonzero(as_tuple=True)
        if compiling and hasattr(torch, "_check"):
            torch._check(real[0].size(0) > 1)  # BatchNorm asks this, and a trace cannot know
        rows = self._on_rows(layer, x[real], real[0])
        return rows.new_zeros(*mask.shape, rows.size(1)).index_put(real, rows)


class SparseSequential(_Stack):
    """A sparse model: it passes `(x, edge_index, batch, info)` through its layers.

    `MergePooling`, `SAGEAggregate` and PyG's converted dense layers get the graph, and any
    other module gets `x`, and `batch` if it has that argument. `to_sparse` makes one from a
    `MergeSequential`.
    """

    def __init__(self, *layers: Module) -> None:
        super().__init__(layers, SPARSE_LAYERS, "Convert dense layers with to_sparse")

    def forward(
        self,
        x: Tensor,
        edge_index: Adjacency,
        batch: Tensor | None = None,
        info: MergeInfo | None = None,
        edge_attr: Tensor | None = None,
        edge_weight: Tensor | None = None,
        node_weight: Tensor | None = None,
    ) -> SparseState:
        """The state after the last layer. The arguments are those of `MergePooling`."""
        check_features(x, 2)
        merged, given = False, (edge_attr, edge_weight, node_weight)
        for layer in self.layers:
            if isinstance(layer, MergePooling):
                x, edge_index, batch, info = layer(x, edge_index, batch, info, *given)
                merged, given = True, (None, None, None)
            elif isinstance(layer, SAGEAggregate):
                x = layer(x, edge_index, info, given[2])
            elif isinstance(layer, SparseConv) and info is None:
                x = layer(x, _simple_edges(edge_index, x))
            elif isinstance(layer, SparseConv):
                x = layer(x, edge_index, info)
            else:
                x = self._on_rows(layer, x, batch)
        if merged and batch is not None and info is not None:
            return SparseState(x, edge_index, batch, info)
        alone = torch.arange(len(x), device=x.device)
        return contract(x, edge_index, alone, batch, info, *given)


def is_dense(model: Module) -> bool:
    return any(isinstance(module, DENSE_LAYERS) for module in model.modules())


def mixes_rows(layer: Module) -> bool:
    """Whether the settings of a `PER_NODE` module make it read other rows even in `eval()`."""
    return (
        not getattr(layer, "track_running_stats", True)
        or getattr(layer, "mode", None) == "graph"
        or getattr(layer, "dim", None) in (0, -2)
    )


def _ignores_other_rows(layer: Module) -> bool:
    return not layer.training and type(layer) in PER_NODE and not mixes_rows(layer)


def _runs_as(layer: Module, kind: type[Module]) -> bool:
    """Whether the layer has that class's `forward`. A subclass with its own is always called."""
    return type(layer).forward is kind.forward


def _arguments(layer: Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(layer.forward).parameters


def _takes_a_graph(layer: Module) -> bool:
    arguments = _arguments(layer).values()
    return sum(a.default is a.empty and a.kind is a.POSITIONAL_OR_KEYWORD for a in arguments) > 1


@torch.compiler.disable
def _simple_edges(edge_index: Adjacency, x: Tensor) -> Tensor:
    pairs = ops.undirected(as_edge_index(edge_index, len(x), x.device), len(x))
    return ops.directed(pairs, len(x))[0]
