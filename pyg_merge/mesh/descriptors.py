"""Shape descriptors of each face that rotation, reflection, translation and scale leave alone."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from torch import Tensor

from .surface import Floats, Ints, Surface

_SAMPLES = 768  # points that stand for the surface in a face's surroundings
_SOURCES = 48  # the first of them, from which geodesic distances are measured
_WIDTHS = (0.07, 0.14, 0.28, 0.56)  # of the surroundings, in radii of the mesh
_REACHES = (0.3, 0.6, 1.2)  # of the geodesic balls, likewise
_CHUNK = 128  # faces whose distances to all samples stay in the cache
_BATCH = 8192  # and whose sums do

NUM_DESCRIPTORS = 2 + 8 + 3 + len(_REACHES) + 9 * len(_WIDTHS)
NEAR_SURROUNDINGS = slice(-9 * len(_WIDTHS), -9 * (len(_WIDTHS) - 2))
"""The columns for the two narrowest windows."""


def describe(surface: Surface) -> Floats:
    """The descriptors [faces, NUM_DESCRIPTORS], in time and memory about linear in the faces."""
    samples = _farthest_faces(surface.centre)
    return np.column_stack(
        [
            *_curvature(surface),
            *_placement(surface),
            *_geodesics(surface, samples[:_SOURCES]),
            _surroundings(surface, samples),
        ]
    )


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->i", a, b)


def _farthest_faces(centre: Floats) -> Ints:
    """Faces spread evenly: each is the farthest from those before it."""
    squares = _dot(centre, centre)
    chosen, gap = [squares.argmax()], np.full(len(centre), np.inf)
    for _ in range(min(_SAMPLES, len(centre)) - 1):
        np.minimum(gap, squares + squares[chosen[-1]] - centre @ (2 * centre[chosen[-1]]), out=gap)
        chosen.append(gap.argmax())
    return np.array(chosen)


def _cell_sums(surface: Surface, samples: Ints, values: Floats) -> Floats:
    """For each sample, the sum of `values` over the faces nearest to it, by share of the area."""
    cell = KDTree(surface.centre[samples]).query(surface.centre)[1]
    share = surface.area / surface.area.sum()
    shape = (len(samples), len(cell))
    return csr_array((share, (cell, np.arange(len(cell)))), shape=shape) @ values


def _curvature(surface: Surface) -> list[Floats]:
    """The concave and the convex bending along each face's sides, per unit of area."""
    area = surface.area[surface.pairs].sum(axis=0) + 1e-9
    bend = np.tile(surface.angle * surface.length / area, 2)
    faces, count = surface.pairs.ravel(), len(surface.area)
    return [np.arcsinh(np.bincount(faces, b.clip(min=0), count) / 4) for b in (bend, -bend)]


def _placement(surface: Surface) -> list[Floats]:
    """Where each face lies and points, against the second and third moments of the whole mesh.

    Coordinates along principal axes would jump where two axes are about as long. These do not.
    """
    p, n, share = surface.centre, surface.normal, surface.area / surface.area.sum()
    inertia = (p.T * share) @ p
    whitening = np.linalg.inv(inertia + 0.01 * np.eye(3))
    skew = (share * _dot(p, p)) @ p
    skew /= np.linalg.norm(skew) + 0.05
    lengths = [_dot(p, p), _dot(p @ inertia, p), _dot(p @ whitening, p), _dot(n @ inertia, n)]
    return [*np.sqrt(np.abs(lengths)), _dot(n, p), _dot(n @ inertia, p), p @ skew, n @ skew]


def _geodesics(surface: Surface, sources: Ints) -> list[Floats]:
    """The mean, spread and maximum of distances along the surface, and the area within reach."""
    centre, count = surface.centre, len(surface.area)
    step = np.linalg.norm(np.subtract(*centre[surface.pairs]), axis=1)
    graph = csr_array((step, tuple(surface.pairs)), shape=(count, count))
    distance = dijkstra(graph, directed=False, indices=sources)
    # Between separate pieces, the straight line stands in.
    distance = np.where(np.isinf(distance), cdist(centre[sources], centre), distance)
    share = _cell_sums(surface, sources, np.ones(count))
    mean = share @ distance
    spread = np.sqrt(share @ (distance - mean) ** 2)
    unit = np.average(mean, weights=surface.area) + 1e-3
    balls = [np.log(share @ np.exp(-((distance / r) ** 2)) + 1e-3) for r in _REACHES]
    return [mean / unit, spread / unit, distance.max(axis=0) / unit, *balls]


def _surroundings(surface: Surface, samples: Ints) -> Floats:
    """Moments of the surface in Gaussian windows: they tell plates, rods, tips and joints apart."""
    p, n = surface.centre, surface.normal
    squares = [(v[:, :, None] * v[:, None]).reshape(-1, 9) for v in (p, n)]
    cells = _cell_sums(surface, samples, np.column_stack([np.ones(len(p)), p, n, *squares]))
    points, normals, table = (torch.from_numpy(array) for array in (p, n, cells))
    centres, out = points[samples], np.empty((len(p), len(_WIDTHS), 9))
    for start in range(0, len(p), _BATCH):
        own = points[start : start + _BATCH], normals[start : start + _BATCH]
        sums = torch.cat([_window_sums(c, centres, table) for c in own[0].split(_CHUNK)], dim=1)
        for k, width in enumerate(_WIDTHS):
            out[start : start + _BATCH, k] = _window_shape(sums[k], *own, width).numpy()
    return out.reshape(len(p), -1)


def _window_sums(points: Tensor, centres: Tensor, table: Tensor) -> Tensor:
    """Each window is half as wide as the next, and so its fourth power. None falls below e⁻⁴⁰."""
    squared = torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2)
    squared = squared.add_(points.square().sum(1, keepdim=True))
    window = squared.div_(-2 * _WIDTHS[-1] ** 2).clamp_(min=-40).exp_()
    sums = [window @ table]
    for _ in _WIDTHS[1:]:
        sums.append(window.clamp_(min=math.exp(-10)).square_().square_() @ table)
    return torch.stack(sums[::-1])


def _window_shape(sums: Tensor, point: Tensor, normal: Tensor, width: float) -> Tensor:
    """Nine invariants of each window's sums of 1, positions, normals and their outer products."""
    mass = sums[:, :1]
    mean, mean_normal, square, normal_square = (sums[:, 1:] / mass).split([3, 3, 9, 9], dim=1)
    offset = (mean - point) / width
    covariance = (square.view(-1, 3, 3) - mean[:, :, None] * mean[:, None]) / width**2
    outer = (normal[:, :, None] * normal[:, None]).flatten(1)
    variances = [*torch.linalg.eigvalsh(covariance).T, (covariance.flatten(1) * outer).sum(1)]
    columns = [
        (mass[:, 0] / width + 1e-3).log(),
        offset.norm(dim=1).asinh(),
        (offset * normal).sum(1).asinh(),
        *((variance + 0.01).log() / 2 for variance in variances),
        (mean_normal * normal).sum(1),
        (normal_square * outer).sum(1),
    ]
    return torch.stack(columns, dim=1)
