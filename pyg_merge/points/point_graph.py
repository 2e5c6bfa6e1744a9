"""The neighbour graph of a point cloud, as a PyG transform."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from ..graph.checks import MAX_COUNT, check_finite, check_tensor
from ..ops.cpu.kd_tree import KDTree
from ..ops.cpu.shapes import local_shapes
from .cloud import Cloud
from .precision import check_precision
from .untrained import NUM_SHAPE_FEATURES, Floats, fragments

_SHAPE_NEIGHBORS = 16
_MOST_NEIGHBORS = 64
_CHUNK = 1 << 16


class PointGraph(BaseTransform):
    """Turn a cloud with `pos` [N, 3] into a connected graph that a `GraphSegmenter` takes.

    Node i is point i. An optional `x` [N] or [N, C] holds colours, intensity or any other
    features, on any scale. The order of the points, their unit and their origin do not matter, but
    z should point up, or along the line of sight. The result has:

    - `x` [N, 6 + C]: the linearity, planarity, scattering and verticality of each point's 16
      nearest, the logarithm of its spacing against the cloud's median, its rise above their plane
      in spacings, and then the given `x`.
    - `edge_index` [2, E]: an edge to each point from its `k` nearest, as in PyG's `KNNGraph`, and
      the shortest ones that join separate pieces.
    - `normal` [N, 3] and `spacing` [N]: unit normals that do not point down, and the mean distance
      to the nearest eight.
    - `fragment` [N]: groups of about eight like points. Segments are unions of them.
    - `repeat` [N]: whether a point lies exactly on an earlier one. Its only edge comes from that
      one, and all copies share the mean of their features.

    `pos` and other attributes, such as labels in `y`, are kept as they are.

    Args:
        k: The number of neighbours, at most 64.

    >>> graph = PointGraph()(Data(pos=torch.rand(100, 3), x=torch.rand(100, 3)))
    >>> graph.x.shape, graph.edge_index.shape
    (torch.Size([100, 9]), torch.Size([2, 800]))
    """

    num_features = NUM_SHAPE_FEATURES

    def __init__(self, k: int = 8) -> None:
        if not (isinstance(k, int) and 1 <= k <= _MOST_NEIGHBORS):
            raise ValueError(f"`k` must be a whole number from 1 to {_MOST_NEIGHBORS}, not {k}")
        self.k = k

    def forward(self, data: Data) -> Data:
        pos, own = _read_cloud(data, self.k)
        tree, first, site = _distinct(pos)
        own = _mean_of_copies(own, first, site)
        nearest = tree.nearest(min(max(self.k, _SHAPE_NEIGHBORS), len(first) - 1))
        x, normal, spacing = _describe(tree.points, nearest, own)
        check_precision(tree.points, np.median(spacing[:: len(spacing) // _CHUNK + 1]))
        nearest = np.ascontiguousarray(nearest[:, : self.k])
        bridges = tree.bridges(nearest)
        fragment = fragments(tree.points, spacing, normal, x, nearest)
        del tree, own
        repeat = np.ones(len(pos), bool)
        repeat[first] = False
        made = {"repeat": repeat, "x": x.take(site, 0), "normal": normal.take(site, 0)}
        made |= {"spacing": spacing.take(site), "fragment": fragment.take(site)}
        del x, normal, spacing, fragment
        made["edge_index"] = _edges(nearest, bridges, first, site, repeat)
        kept = {key: value for key, value in data if key not in ("edge_attr", "edge_weight")}
        tensors = {key: torch.from_numpy(value).to(data.pos.device) for key, value in made.items()}
        return Cloud(**kept | tensors | {"k": self.k})

    def __repr__(self) -> str:
        return f"PointGraph(k={self.k})"


def _read_cloud(data: Data, k: int) -> tuple[Floats, Floats]:
    pos, x = data.pos, data.x
    check_tensor("pos", pos)
    if data.batch is not None:
        raise ValueError("`data` is a batch: transform each cloud, and then batch the graphs")
    if isinstance(data, Cloud):
        raise ValueError("`data` has been through `PointGraph` already")
    if pos.dim() != 2 or pos.size(1) != 3 or len(pos) == 0:
        raise ValueError(
            f"`pos` must have shape [points, 3], with at least one point, not {list(pos.shape)}"
        )
    if len(pos) > (most := MAX_COUNT // (k + 1)):
        raise ValueError(f"`pos` may hold at most {most} points, not {len(pos)}: cut it into tiles")
    x = pos.new_zeros(len(pos), 0) if x is None else x
    check_tensor("x", x)
    if x.dim() not in (1, 2) or len(x) != len(pos):
        raise ValueError(f"`x` must have a row for each of {len(pos)} points, not {list(x.shape)}")
    check_finite("pos", pos)
    check_finite("x", x := (x[:, None] if x.dim() == 1 else x).float())
    # Placeholders such as 1e38 must not overflow float32 distances.
    return pos.double().clamp(-1e17, 1e17).numpy(force=True), x.numpy(force=True)


def _distinct(pos: Floats) -> tuple[KDTree, NDArray[Any], NDArray[Any]]:
    """A tree of the distinct places, the first point at each, and the place of each point."""
    tree, site = KDTree.build(pos), np.empty(len(pos), np.int32)
    differs = tree.points[1:] != tree.points[:-1]
    new = np.append(True, differs[:, 0] | differs[:, 1] | differs[:, 2])
    if not new.all():  # build it again, so that copies change nothing
        first = np.minimum.reduceat(tree.order, np.flatnonzero(new))
        order, tree = tree.order, KDTree.build(tree.points[new])
        site[order] = _inverse(tree.order)[new.cumsum() - 1]
        return tree, first[tree.order], site
    return tree, tree.order, _inverse(tree.order)


def _inverse(order: NDArray[np.int32]) -> NDArray[np.int32]:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


def _mean_of_copies(x: Floats, first: NDArray[Any], site: NDArray[Any]) -> Floats:
    mean = x.take(first, 0)
    if len(first) < len(site):
        count = np.bincount(site)
        for column in range(x.shape[1]):
            mean[:, column] = np.bincount(site, x[:, column]) / count
    return mean


def _describe(pos: Floats, nearest: NDArray[np.int32], own: Floats) -> tuple[Floats, ...]:
    """`x`, `normal` and `spacing`."""
    nearest = np.ascontiguousarray(nearest[:, :_SHAPE_NEIGHBORS])
    shape = local_shapes(pos, nearest, min(8, nearest.shape[1]))
    spacing = shape[:, 6].clip(min=1e-30)
    usual = np.log(np.median(spacing))
    x = np.empty((len(pos), NUM_SHAPE_FEATURES + own.shape[1]), np.float32)
    for start in range(0, len(pos), _CHUNK):
        part = slice(start, start + _CHUNK)
        long, wide, thick, _, _, up, _, rise = shape[part].T
        wide, thick = (side / long.clip(min=1e-30) for side in (wide, thick))
        columns = [1 - wide, (wide - thick).clip(min=0), thick, 1 - up]
        sparsity = (np.log(spacing[part]) - usual).clip(-5, 5)
        x[part] = np.column_stack(
            [*columns, sparsity, (rise / spacing[part]).clip(-3, 3), own[part]]
        )
    return x, shape[:, 3:6].copy(), spacing


def _edges(
    nearest: NDArray[np.int32],
    bridges: NDArray[Any],
    first: NDArray[Any],
    site: NDArray[Any],
    repeat: NDArray[np.bool_],
) -> NDArray[np.int64]:
    """`edge_index`, from edges between places."""
    (count, k), copies, originals = nearest.shape, np.flatnonzero(repeat), np.flatnonzero(~repeat)
    rest = np.hstack([first[bridges], [first[site[copies]], copies]])
    edges = np.empty((2, count * k + rest.shape[1]), np.int64)
    edges[:, count * k :] = rest
    sources, targets = (row[: count * k].reshape(count, k) for row in edges)
    for start in range(0, count, _CHUNK):
        part = slice(start, start + _CHUNK)
        sources[part] = first.take(nearest.take(site.take(originals[part]), 0))
        targets[part] = originals[part, None]
    return edges
