"""The forms in which PyG users hold their edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from .checks import MAX_COUNT, as_ids, check_finite, check_tensor, extremes

Adjacency = Any
"""An `edge_index` tensor, an `EdgeIndex`, a torch sparse `adj_t` or a `SparseTensor`."""


def as_edge_index(edges: Adjacency, num_nodes: int, device: torch.device) -> Tensor:
    """Edges in any form as an int64 [2, E] tensor, in their stored order, with checked indices."""
    if isinstance(edges, EdgeIndex):
        edges = edges.as_tensor()
    elif isinstance(edges, SparseTensor):
        _check_square(edges.sparse_sizes(), num_nodes)
        edges = torch.stack(edges.coo()[:2]).flip(0)
    elif isinstance(edges, Tensor) and edges.layout != torch.strided:
        _check_square(edges.shape[:2], num_nodes)
        edges = edges.to_sparse_coo()._indices().flip(0)
    return as_indices("edge_index", edges, num_nodes, device)


def as_weighted_edges(
    edges: Adjacency, weight: Tensor | None, num_nodes: int, device: torch.device
) -> tuple[Tensor, Tensor | None]:
    """`as_edge_index`, and the checked weights [E]: `weight`, or else the values of an `adj_t`.

    Values that are booleans, or have several channels, are not weights.
    """
    if isinstance(edges, Tensor) and edges.layout != torch.strided:
        edges = edges.to_sparse_coo()
    edge_index, name = as_edge_index(edges, num_nodes, device), "edge_weight"
    count = edge_index.size(1)
    shapes = (count,), (count, 1)
    if weight is None:
        weight, name = _stored_values(edges), "adj_t"
        if weight is None or weight.dtype == torch.bool or weight.shape not in shapes:
            return edge_index, None
    check_tensor(name, weight, device)
    if weight.shape not in shapes:
        raise ValueError(
            f"`{name}` must have shape [{count}], one per edge, not {list(weight.shape)}"
        )
    if weight.is_complex():
        raise TypeError(f"`{name}` must hold real numbers, not {weight.dtype}")
    check_finite(name, weight)
    return edge_index, weight.flatten()


@torch.compiler.disable
def as_indices(name: str, edges: Tensor, num_nodes: int, device: torch.device) -> Tensor:
    """A [2, E] tensor of node indices as int64, checked."""
    check_tensor(name, edges)
    if edges.dim() != 2 or len(edges) != 2:
        raise ValueError(f"`{name}` must have shape [2, edges], not {list(edges.shape)}")
    if edges.size(1) > MAX_COUNT:
        raise ValueError(f"`{name}` may hold at most {MAX_COUNT} edges")
    if edges.dtype == torch.bool:
        raise TypeError(f"`{name}` must hold integers, not {edges.dtype}")
    edges = as_ids(name, edges, device)
    if edges.numel():
        low, high = extremes(edges)
        if low < 0:
            raise ValueError(f"`{name}` has the negative index {low}")
        if high >= num_nodes:
            raise ValueError(f"`{name}` has the index {high}, but `x` has {num_nodes} nodes")
    return edges


def to_adj_t(edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> SparseTensor:
    """A layer's output edges as a `torch_sparse.SparseTensor`, for models that pass `adj_t`."""
    sizes = (num_nodes, num_nodes)
    return SparseTensor.from_edge_index(edge_index.flip(0), edge_attr, sparse_sizes=sizes)


def _stored_values(edges: Adjacency) -> Tensor | None:
    """The value of each stored entry of a `SparseTensor` or a COO tensor."""
    if isinstance(edges, SparseTensor):
        return edges.storage.value()
    if not edges.is_sparse:
        return None
    if edges.is_coalesced():
        return edges.values()
    if not edges.requires_grad:
        return edges._values()
    # Only coalesced values have a gradient, so repeated entries share theirs.
    row, column = edges._indices()
    _, entry, repeats = (row << 32 | column).unique(return_inverse=True, return_counts=True)
    values = edges.coalesce().values()
    return (values / repeats.view(-1, *[1] * (values.dim() - 1)))[entry]


def _check_square(shape: tuple[int, ...], num_nodes: int) -> None:
    if tuple(shape) != (num_nodes, num_nodes):
        raise ValueError(f"`adj_t` has shape {list(shape)}, but `x` has {num_nodes} nodes")
