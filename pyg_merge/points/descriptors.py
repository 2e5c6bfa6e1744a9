"""What a network reads of a cloud's fragments. It ignores scale, place, and turns about z."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..graph.graph import Graph
from ..ops.cpu.runtime import array
from ..ops.cpu.shapes import lowest_around, shapes, widen_moments
from .untrained import NUM_SHAPE_FEATURES, Floats, score

_WIDENINGS = (1, 2)  # each further scale takes in this many more rings of neighbours
_HOPS = (2, 6)  # likewise, for the height above the lowest fragment
_FAR = 30  # spacings: what lies across a wider gap is a stray, and no surroundings
_CHUNK = 1 << 14


class Fragments(NamedTuple):
    """The moments of each fragment's points, and the means of their attributes."""

    centre: Floats
    covariance: Floats
    spacing: Floats
    planes: Floats
    x: Floats


def describe(graph: Graph, fragments: Fragments) -> tuple[Tensor, Tensor]:
    """The features of the nodes and of the pairs. `graph.edge_attr` has each pair's mean gap."""
    assert graph.edge_attr is not None
    (u, v), spacing = array(graph.pairs), fragments.spacing
    gap = array(graph.edge_attr)[:, 0] / np.minimum(spacing[u], spacing[v])
    nodes, normals = _nodes(fragments, array(graph.size), u[gap < _FAR], v[gap < _FAR])
    own = array(score(graph).value), np.log(array(graph.edge_size)), _soft(gap)
    edges = np.empty((len(u), _pairs(fragments, normals, u[:0], v[:0]).shape[1] + len(own)), "f4")
    for start in range(0, len(u), _CHUNK):
        part = slice(start, start + _CHUNK)
        between = _pairs(fragments, normals, u[part], v[part])
        edges[part] = np.column_stack([*(column[part] for column in own), between])
    # The network's layers pass only the features of nodes, so those include their pairs' mean.
    edge_attr = torch.from_numpy(edges)
    (first, m), (second, n) = (
        ops.segment_mean(edge_attr, ends, graph.edge_size, len(nodes)) for ends in graph.pairs
    )
    around = first.lerp_(second, (n / (m + n).clamp(min=1))[:, None])
    return torch.column_stack([torch.from_numpy(nodes), around]), edge_attr


def _nodes(fragments: Fragments, size: NDArray, *pairs: NDArray) -> tuple[Floats, list[Floats]]:
    """Each fragment's shape and its place in ever wider surroundings; and the normals of those."""
    centre, covariance, spacing, planes, x = fragments

    def lengths(*columns: Floats) -> Floats:
        return _soft(np.column_stack(columns) / spacing[:, None])

    # The direction that most normals share is the one that is least in the negated sum.
    normals = [shapes(np.array([1.0, 1, 1, 0, 0, 0]) - planes)[:, 3:]]
    columns = [x, np.log(size).astype("f4"), lengths(shapes(covariance)[:, :3])]
    mean, lowest = centre, centre[:, 2].copy()
    for count in _WIDENINGS:
        for _ in range(count):
            mean, covariance = widen_moments(mean, covariance, size, *pairs)
        shape, offset = shapes(covariance), centre - mean
        normals.append(normal := shape[:, 3:])
        out, away = _dot(offset, normal), np.sqrt(_dot(offset, offset))
        columns.append(lengths(shape[:, :3], np.abs(out), out * normal[:, 2], offset[:, 2], away))
        columns += [normal[:, 2], _angle(normal, normals[0])]
    for hops in _HOPS:
        lowest = lowest_around(lowest, *pairs, hops)
        columns.append(lengths(centre[:, 2] - lowest))
    return np.column_stack(columns), normals


def _pairs(fragments: Fragments, normals: list[Floats], u: NDArray, v: NDArray) -> Floats:
    """The step between two fragments, the bend at each scale, and the user's contrasts."""
    centre, _, spacing, _, x = fragments
    step = (centre.take(v, 0) - centre.take(u, 0)) * (2 / (spacing[u] + spacing[v]))[:, None]
    step = step.clip(-1e9, 1e9).astype("f4")
    distance = np.sqrt(_dot(step, step))
    columns = [_soft(distance), _soft(np.abs(step[:, 2]))]
    for normal in normals:
        columns += _bend(normal.take(u, 0), normal.take(v, 0), step, distance)
    contrast = np.abs(x[u, NUM_SHAPE_FEATURES:] - x[v, NUM_SHAPE_FEATURES:])
    return np.column_stack([*columns, _soft(5 * contrast)])


def _bend(first: Floats, second: Floats, step: Floats, distance: Floats) -> list[Floats]:
    """The angle of two planes, how far each centre is off the other's, and their concavity.

    Normals have no sign. But each centre leaves the other's plane towards the inside of the fold,
    so the sum of those two offsets points up in a valley, and down on a ridge.
    """
    rise, fall = _dot(step, first), _dot(step, second)
    concave = (rise * first[:, 2] - fall * second[:, 2]) / (distance + 0.1)
    offsets = _soft(np.abs(rise)), _soft(np.abs(fall))
    return [_angle(first, second), np.minimum(*offsets), np.maximum(*offsets), _soft(2 * concave)]


def _dot(a: Floats, b: Floats) -> Floats:
    return a[:, 0] * b[:, 0] + a[:, 1] * b[:, 1] + a[:, 2] * b[:, 2]


def _angle(a: Floats, b: Floats) -> Floats:
    return np.sqrt((1.001 - np.abs(_dot(a, b))).clip(min=0))


def _soft(values: Floats) -> Floats:
    """Linear near 0, and logarithmic from about a quarter on, up to a bound."""
    return np.arcsinh(4 * values.clip(-1e3, 1e3).astype(np.float32, copy=False))
