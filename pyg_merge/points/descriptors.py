"""What a network reads of a cloud's fragments. It ignores scale, place, and turns about z."""

from typing import NamedTuple

import numpy as np
import torch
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
    centre, covariance, spacing, planes, x = fragments
    (u, v), size = array(graph.pairs), array(graph.size)
    assert graph.edge_attr is not None
    gap = array(graph.edge_attr)[:, 0] / np.minimum(spacing[u], spacing[v])
    near = u[gap < _FAR], v[gap < _FAR]
    # The direction that most normals share is the one that is least in the negated sum.
    normals = [shapes(np.array([1.0, 1, 1, 0, 0, 0]) - planes)[:, 3:]]
    lengths, plain = [shapes(covariance)[:, :3]], [x, np.log(size)]
    mean, lowest = centre, centre[:, 2].copy()
    for count in _WIDENINGS:
        for _ in range(count):
            mean, covariance = widen_moments(mean, covariance, size, *near)
        shape, offset = shapes(covariance), centre - mean
        normals.append(normal := shape[:, 3:])
        out = _dot(offset, normal)
        lengths += [shape[:, :3], np.abs(out), out * normal[:, 2], offset[:, 2]]
        lengths.append(np.sqrt(_dot(offset, offset)))
        plain += [normal[:, 2], _angle(normal, normals[0])]
    for hops in _HOPS:
        lowest = lowest_around(lowest, *near, hops)
        lengths.append(centre[:, 2] - lowest)
    nodes = np.column_stack([*plain, _soft(np.column_stack(lengths) / spacing[:, None])])

    likeness, contact = array(score(graph).value), array(graph.edge_size)
    edges = None
    for start in range(0, max(len(u), 1), _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b = u[part], v[part]
        unit = (spacing[a] + spacing[b]) / 2
        step = ((centre.take(b, 0) - centre.take(a, 0)) / unit[:, None]).clip(-1e9, 1e9).astype("f")
        distance = np.sqrt(_dot(step, step))
        columns = [
            likeness[part],
            np.log(contact[part]),
            _soft(distance),
            _soft(np.abs(step[:, 2])),
        ]
        columns.append(_soft(gap[part]))
        for normal in normals:
            columns += _bend(normal.take(a, 0), normal.take(b, 0), step, distance)
        own = x[a, NUM_SHAPE_FEATURES:] - x[b, NUM_SHAPE_FEATURES:]
        rows = np.column_stack([*columns, _soft(5 * np.abs(own))])
        edges = np.empty((len(u), rows.shape[1]), np.float32) if edges is None else edges
        edges[part] = rows
    # The network's layers pass only the features of nodes.
    edges = torch.from_numpy(edges)
    sides = (ops.segment_mean(edges, ends, graph.edge_size, len(size)) for ends in graph.pairs)
    (first, m), (second, n) = sides
    around = first.lerp_(second, (n / (m + n).clamp(min=1))[:, None])
    return torch.column_stack([torch.from_numpy(nodes.astype(np.float32)), around]), edges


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
