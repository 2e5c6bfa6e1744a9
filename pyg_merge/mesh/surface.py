"""From triangles as files hold them to a welded, oriented surface."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_TOLERANCE = 1e-6  # of the mesh's radius: nearer vertices are one, and thinner faces have no area
_FLUNG = 1e4  # radii: a vertex further out is a placeholder or a fault
_LITTER = 0.01  # of the area: the smallest pieces, which count only if they lie near the rest


@dataclass(frozen=True, eq=False)
class Surface:
    """The distinct faces of a mesh, centred and scaled to a root mean square radius of 1.

    Attributes:
        centre: The centre of each face [F, 3].
        normal: Unit normals [F, 3], pointing outwards. A face with no area has a neighbour's.
        area: Areas [F].
        pairs: The faces that share an edge [2, E], each pair once.
        length: The length of that edge [E].
        angle: The dihedral angle there [E]: 0 if flat, positive if concave, negative if convex.
        kept: The input face behind each face [F].
        proxy: The face that stands for each input face. A repeat has its first copy. A stray, or
            a face with a repeated vertex, has one that it touches, and if it touches none, -1.
        litter: Pairs [2, L] of input faces with no proxy, which join those of each stray piece.
    """

    centre: Floats
    normal: Floats
    area: Floats
    pairs: Ints
    length: Floats
    angle: Floats
    kept: Ints
    proxy: Ints
    litter: Ints

    @classmethod
    def from_triangles(cls, pos: Floats, face: Ints) -> Surface:
        """From vertices [V, 3] and faces [faces, 3]."""
        pos, face = _weld(pos, face)
        stray, piece = _strays(pos, face)
        kept, proxy = _distinct(face, len(pos), ~stray)
        loose = np.flatnonzero(proxy < 0)
        loose = loose[piece[loose].argsort(kind="stable")]
        litter = np.stack([loose[:-1], loose[1:]])[:, np.diff(piece[loose]) == 0]
        face = face[kept]
        corners = pos[face]
        sides = np.roll(corners, -1, axis=1) - corners
        lengths = np.linalg.norm(sides, axis=2)
        normal = np.cross(sides[:, 0], sides[:, 1])
        area = np.linalg.norm(normal, axis=1) / 2
        flat = 2 * area <= _TOLERANCE * lengths.max(axis=1)
        if flat.all():
            raise ValueError("the mesh has no face with an area")
        normal /= np.where(flat, np.inf, 2 * area)[:, None]
        centre = corners.mean(axis=1)
        centre -= np.average(centre, axis=0, weights=area)
        spread = (centre**2).sum(axis=1) + (lengths**2).sum(axis=1) / 36
        radius = np.sqrt(np.average(spread, weights=area))

        shared, manifold = _shared_sides(face, len(pos))
        pairs = shared // 3
        agree = np.not_equal(*face.ravel()[shared])  # they run along their edge in opposite ways
        sign = _orient(pairs[:, manifold], agree[manifold], centre, normal, area)
        normal *= sign[:, None]
        agree ^= np.not_equal(*sign[pairs])
        _lend_normals(normal, flat, pairs)
        along = sides.reshape(-1, 3)[shared[0]] * sign[pairs[0], None]
        angle = _dihedral(normal[pairs], along, agree, manifold)
        length = lengths.ravel()[shared[0]] / radius
        faces = centre / radius, normal, area / radius**2
        return cls(*faces, pairs, length, angle, kept, proxy, litter)


def _components(links: Ints, count: int) -> Ints:
    graph = coo_array((np.ones(links.shape[1], dtype=bool), tuple(links)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _weld(pos: Floats, face: Ints) -> tuple[Floats, Ints]:
    """Drop unused vertices, join those that coincide, and bring most within the unit ball."""
    used, face = np.unique(face.ravel(), return_inverse=True)
    pos, place = np.unique(pos[used], axis=0, return_inverse=True)
    face = place.ravel()[face].reshape(-1, 3)
    pos -= np.median(pos[face[:, 0]], axis=0)
    reach = np.abs(pos).max(axis=1)[face].max(axis=1)
    pos /= np.quantile(reach, 0.75, method="lower") or 1
    pos = pos.clip(-2 * _FLUNG, 2 * _FLUNG)
    near = np.flatnonzero(np.abs(pos).max(axis=1) <= _FLUNG)
    links = near[KDTree(pos[near]).query_pairs(_TOLERANCE, output_type="ndarray").T]
    vertex = _components(links, len(pos))
    return pos[np.unique(vertex, return_index=True)[1]], vertex[face]


def _strays(pos: Floats, face: Ints) -> tuple[NDArray[np.bool_], Ints]:
    """The faces with a flung vertex or in a tiny piece far from the rest, and each face's piece."""
    corners = pos[face]
    flung = np.abs(corners).max(axis=(1, 2)) > _FLUNG
    area = np.linalg.norm(
        np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1
    )
    sound = face[~flung | (np.abs(corners).max(axis=2) > _FLUNG).all(axis=1)]
    piece = _components(np.hstack([sound[:, :2].T, sound[:, 1:].T]), len(pos))[face[:, 0]]
    areas = np.bincount(piece, area * ~flung)
    order = areas.argsort()
    tiny = np.isin(piece, order[areas[order].cumsum() < _LITTER * areas.sum()])
    body = corners[~(tiny | flung)].reshape(-1, 3)
    if len(body) == 0:
        return flung, piece
    distance = np.linalg.norm(corners - (body.min(axis=0) + body.max(axis=0)) / 2, axis=2).min(1)
    near = np.bincount(piece, distance <= np.linalg.norm(np.ptp(body, axis=0))) > 0
    return flung | (tiny & ~near[piece]), piece


def _distinct(face: Ints, num_vertices: int, sound: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """`Surface.kept` and `Surface.proxy`."""
    ordered = np.sort(face, axis=1)
    _, first, copy = np.unique(ordered, axis=0, return_index=True, return_inverse=True)
    proper = sound & (np.diff(ordered).min(axis=1) > 0)
    kept = np.sort(first[proper[first]])
    touching = np.full(num_vertices, -1)
    touching[face[kept]] = np.arange(len(kept))[:, None]
    original = np.searchsorted(kept, first[copy.ravel()])
    return kept, np.where(proper, original, touching[face].max(axis=1))


def _shared_sides(face: Ints, num_vertices: int) -> tuple[Ints, NDArray[np.bool_]]:
    """Each two sides (3 × face + corner) on one edge, and whether no third lies on it.

    Here the edge 1-2 starts at corner 1 of face 0, and at corner 0 of face 1:

    >>> [part.tolist() for part in _shared_sides(np.array([[0, 1, 2], [2, 1, 3]]), 4)]
    [[[1], [3]], [True]]
    """
    following = np.roll(face, -1, axis=1)
    key = (np.minimum(face, following) * num_vertices + np.maximum(face, following)).ravel()
    order = np.argsort(key, kind="stable")
    _, start, count = np.unique(key[order], return_index=True, return_counts=True)
    shared, manifold = [np.empty((2, 0), dtype=np.int64)], [np.empty(0, dtype=bool)]
    for fan in np.unique(count):
        places = np.stack(np.triu_indices(fan, 1))[:, :, None] + start[count == fan]
        shared.append(order[places.reshape(2, -1)])
        manifold.append(np.full(shared[-1].shape[1], fan == 2))
    return np.concatenate(shared, axis=1), np.concatenate(manifold)


def _orient(
    pairs: Ints, agree: NDArray[np.bool_], centre: Floats, normal: Floats, area: Floats
) -> Floats:
    """The sign that winds each face like its neighbours, and each sheet around a positive volume.

    Every face has a front and a back, and each edge joins those that continue one another. A
    sheet then has two components, unless it is one-sided, in which case its winding is kept.
    """
    count, (u, v) = len(area), pairs
    links = np.hstack([[u, v + count * ~agree], [u + count, v + count * agree]])
    front, back = _components(links, 2 * count).reshape(2, count)
    sign = np.where(front <= back, 1.0, -1.0)
    sheet = np.minimum(front, back)
    moments = np.stack([np.bincount(sheet, area * axis) for axis in centre.T], axis=1)
    middle = moments[sheet] / np.bincount(sheet, area)[sheet, None].clip(min=_TOLERANCE**3)
    volume = np.bincount(sheet, sign * area * ((centre - middle) * normal).sum(axis=1))
    return np.where(volume[sheet] < 0, -sign, sign)


def _lend_normals(normal: Floats, missing: NDArray[np.bool_], pairs: Ints) -> None:
    """Give faces without a normal that of the nearest face with one, so creases stay visible."""
    missing, links = missing.copy(), np.hstack([pairs, pairs[::-1]])
    while True:
        links = links[:, missing[links[0]]]
        borrower, lender = links[:, ~missing[links[1]]]
        if len(borrower) == 0:
            return
        normal[borrower], missing[borrower] = normal[lender], False


def _dihedral(
    normals: Floats, along: Floats, agree: NDArray[np.bool_], manifold: NDArray[np.bool_]
) -> Floats:
    """Signed angles. Where sheets meet, or one is one-sided, any bend counts as concave."""
    first, second = normals[0], np.where(agree[:, None], normals[1], -normals[1])
    sine = (np.cross(second, first) * along).sum(axis=1) / np.linalg.norm(along, axis=1)
    angle = np.arctan2(sine, (first * second).sum(axis=1))
    return np.where(agree & manifold, angle, np.abs(angle))
