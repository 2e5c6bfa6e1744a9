"""Grid graphs, and images as graphs. Nodes are pixels or voxels in row-major order."""

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import Data

from .. import ops
from .checks import MAX_COUNT, as_ids
from .memory import check_memory

Device = torch.device | str | None


def grid_pairs(shape: Sequence[int], diagonal: bool = False, device: Device = None) -> Tensor:
    """The edges [2, E] of a grid, each once and sorted: the cheapest `edge_index` for our layers.

    A pixel has 4 neighbours and a voxel 6; with `diagonal` they have 8 and 26.

    >>> grid_pairs((2, 2)).tolist()
    [[0, 0, 1, 2], [1, 2, 3, 3]]
    """
    shape = _read_shape(shape)
    moves = _moves(shape, diagonal, directions=1)
    inside = torch.zeros(*shape, len(moves), dtype=torch.bool, device=device)
    for kind, move in enumerate(moves):
        axes = tuple(slice(max(-d, 0), n - max(d, 0)) for d, n in zip(move, shape, strict=True))
        inside[..., kind][axes] = True
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    jumps = torch.tensor([sum(map(operator.mul, move, strides)) for move in moves], device=device)
    u, kinds = inside.view(-1, len(moves)).nonzero().T
    return torch.stack([u, u + jumps[kinds]])


def grid_edge_index(shape: Sequence[int], diagonal: bool = False, device: Device = None) -> Tensor:
    """The edges of `grid_pairs` in both directions, as PyG's convolutions need them."""
    shape = _read_shape(shape)
    _moves(shape, diagonal, directions=2)
    return ops.directed(grid_pairs(shape, diagonal, device), math.prod(shape))[0]


def grid_adjacency(shape: Sequence[int], diagonal: bool = False, device: Device = None) -> Tensor:
    """The dense [N, N] adjacency of a grid, with a unit diagonal."""
    nodes = math.prod(_read_shape(shape))
    check_memory("shape", torch.empty((), device=device).expand(1, nodes), matrices=1)
    adj = torch.eye(nodes, device=device)
    u, v = grid_edge_index(shape, diagonal, device)
    adj[u, v] = 1
    return adj


def image_to_graph(
    image: Tensor | ArrayLike,
    labels: Tensor | ArrayLike | None = None,
    diagonal: bool = False,
    ndim: int = 2,
) -> Data:
    """An image [H, W] or [H, W, C] as a graph with `x`, `edge_index` and, given `labels`, `y`.

    With `ndim=3` it takes a volume, [Z, H, W] or [Z, H, W, C]. Values are not rescaled.

    >>> image_to_graph(torch.zeros(2, 3, 5))
    Data(x=[6, 5], edge_index=[2, 14])
    """
    pixels = _as_tensor(image)
    if pixels.dim() not in (ndim, ndim + 1):
        raise ValueError(f"`image` must have {ndim} or {ndim + 1} axes, not {list(pixels.shape)}")
    shape = pixels.shape[:ndim]
    edge_index = grid_edge_index(shape, diagonal, pixels.device)
    x = pixels.reshape(math.prod(shape), math.prod(pixels.shape[ndim:]))
    data = Data(x if x.is_floating_point() else x.float(), edge_index)
    if labels is not None:
        y = as_ids("labels", _as_tensor(labels).to(x.device), x.device)
        if y.shape != shape:
            raise ValueError(f"`labels` must have shape {list(shape)}, not {list(y.shape)}")
        data.y = y.flatten()
    return data


def graph_to_image(values: Tensor, shape: Sequence[int], labels: Tensor | None = None) -> Tensor:
    """Per-pixel `values` as an image; with `labels`, per-cluster values painted on their pixels.

    >>> graph_to_image(torch.tensor([.5, 2.]), (2, 2), labels=torch.tensor([0, 0, 1, 0])).tolist()
    [[0.5, 0.5], [2.0, 0.5]]
    """
    shape = _read_shape(shape)
    values = values if labels is None else values[labels]
    if len(values) != math.prod(shape):
        raise ValueError(f"`shape` {shape} does not hold {len(values)} pixels")
    return values.unflatten(0, shape)


def _read_shape(shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]  # NumPy's integers would overflow
    except TypeError:
        raise TypeError(f"`shape` must list integers, such as (8, 8), not {shape!r}") from None
    if not sizes or min(sizes) < 0:
        raise ValueError(f"`shape` must list sizes of at least 0, not {sizes}")
    if math.prod(sizes) > MAX_COUNT:
        raise ValueError(f"`shape` {sizes} gives more than {MAX_COUNT} nodes")
    return sizes


def _moves(shape: list[int], diagonal: bool, directions: int) -> list[tuple[int, ...]]:
    """The steps to a node's later neighbours, if the layers can take that many edges."""
    moves = [
        move
        for move in itertools.product((-1, 0, 1), repeat=len(shape))
        if move > (0,) * len(shape) and (diagonal or sum(map(abs, move)) == 1)
    ]
    starts = (zip(move, shape, strict=True) for move in moves)
    edges = sum(math.prod(max(n - abs(d), 0) for d, n in axes) for axes in starts)
    if directions * edges > MAX_COUNT:
        raise ValueError(f"`shape` {shape} gives more than {MAX_COUNT} edges")
    return moves


def _as_tensor(array: Tensor | ArrayLike) -> Tensor:
    if isinstance(array, Tensor):
        return array
    # Torch cannot share flipped, read-only or big-endian arrays, so NumPy copies them.
    values = np.asarray(array)
    return torch.from_numpy(values.astype(values.dtype.newbyteorder("="), order="C"))
