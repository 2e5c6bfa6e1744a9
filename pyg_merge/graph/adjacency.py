"""The forms in which PyG users hold their edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from .checks import MAX_COUNT, as_ids, check_tensor, extremes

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


def _check_square(shape: tuple[int, ...], num_nodes: int) -> None:
    if tuple(shape) != (num_nodes, num_nodes):
        raise ValueError(f"`adj_t` has shape {list(shape)}, but `x` has {num_nodes} nodes")
