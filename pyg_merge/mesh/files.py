"""Meshes in OBJ, PLY, STL and OFF files."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from ..points.ply import as_segments, encode_ply, find_field, read_ply, stated_rows
from ..segment.atomic import write_atomically
from ..segment.reading import as_ids, reading
from .formats import as_ply, coordinates, read_obj, read_off, read_stl

_READERS = {".obj": read_obj, ".off": read_off, ".ply": read_ply, ".stl": read_stl}


class MeshFile:
    """An OBJ, PLY, STL or OFF file, which can be written as PLY with a segment for each face.

    `data` has each polygon as a fan of triangles, in the file's order. The result has the
    polygons again, each in the segment that covers most of it.

    Args:
        path: The file. Reading it needs `pip install 'pyg-merge[mesh]'`.

    Attributes:
        names: The fields of its faces, and then of its vertices.
        rows: The file's face behind each triangle of `data`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with reading(self.path):
            if self.path.suffix.lower() not in _READERS:
                raise ValueError("a mesh must be an OBJ, PLY, STL or OFF file")
            self._ply = ply = _READERS[self.path.suffix.lower()](self.path)
            if "face" not in ply or "vertex" not in ply or not ply["face"].count:
                raise ValueError("it has no faces")
            self._names = {key: ply[key].data.dtype.names for key in ("face", "vertex")}
            self.names = [*self._names["face"], *self._names["vertex"]]
            self._pos = np.stack([ply["vertex"][axis] for axis in "xyz"], axis=1, dtype=np.float64)
            corners = ply["face"][
                "vertex_index" if "vertex_index" in self.names else "vertex_indices"
            ]
            self._face, self.rows = _fans(corners)
            if not 0 <= self._face.min() <= self._face.max() < len(self._pos):
                raise ValueError("a face names a vertex that it lacks")
        self.num_vertices = len(self._pos)

    def __len__(self) -> int:
        return self._ply["face"].count

    def data(self, label_field: str | None = None) -> Data:
        """The mesh for `FaceGraph`, with `label_field` in `y`.

        If the file has polygons, `polygon` holds the `rows`.
        """
        data = Data(pos=torch.from_numpy(self._pos), face=torch.from_numpy(self._face.T.copy()))
        if len(self.rows) > len(self):
            data.polygon = torch.from_numpy(self.rows)
        if label_field is not None:
            data.y = torch.from_numpy(self.labels(label_field)[self.rows])
        return data

    def labels(self, name: str) -> NDArray[np.int64]:
        """A field of whole numbers, for each of the file's faces. It may be one of the vertices."""
        for key, names in self._names.items():
            if own := find_field(name, names):
                labels = as_ids(self._ply[key][own], f"the field {name!r} of {self.path}")
                return labels if key == "face" else self.from_vertices(labels)
        raise ValueError(f"{self.path} has no field {name!r}, only {', '.join(self.names)}")

    def write(self, path: str | Path, labels: Any) -> None:
        """Save a PLY file with the field `segment`, which is 1 more than the `labels` of `data`."""
        write_atomically(_ply_path(path), self.encode(labels))

    def from_vertices(self, labels: NDArray[np.int64]) -> NDArray[np.int64]:
        """The label that most of each face's corners have."""
        corners = labels[self._face].ravel()
        return _majority(self.rows.repeat(3), corners, np.ones(len(corners)))

    def segments(self, labels: Any) -> NDArray[np.int64]:
        segments = as_segments(labels, len(self.rows))
        return _majority(self.rows, segments, _areas(self._pos[self._face]))

    def encode(self, labels: Any) -> bytes:
        return encode_ply(self._ply, "face", self.segments(labels))


def has_faces(path: Path) -> bool:
    """Whether a file holds a mesh, and not a cloud."""
    if path.suffix.lower() != ".ply":
        return path.suffix.lower() in _READERS
    return stated_rows(path, "face") > 0


def write_mesh(path: str | Path, mesh: Data, labels: Any) -> None:
    """Save `pos` and `face` as a PLY file, as `MeshFile.write` does for a mesh from a file."""
    pos, faces = mesh.pos.double().numpy(force=True), mesh.face.T.tolist()
    ply = as_ply(coordinates(pos), {"vertex_indices": faces})
    write_atomically(_ply_path(path), encode_ply(ply, "face", as_segments(labels, len(faces))))


def surface_points(mesh: Data, count: int = 2_000_000) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """Points spread evenly over a mesh, and the face of each."""
    corners, rng = mesh.pos[mesh.face.T].numpy(), np.random.default_rng(0)
    reach = np.abs(corners - np.median(corners[:, 0], axis=0)).max(axis=(1, 2))
    area = _areas(corners) * (reach <= 1e3 * np.quantile(reach, 0.9, method="higher"))  # no spikes
    face = np.searchsorted(area.cumsum(), np.linspace(0, area.sum(), count + 2)[1:-1])
    return np.einsum("nc,ncd->nd", rng.dirichlet([1, 1, 1], count), corners[face]), face


def _ply_path(path: str | Path) -> Path:
    if Path(path).suffix.lower() != ".ply":
        raise ValueError(f"a mesh with segments is a PLY file, so {path} must end in .ply")
    return Path(path)


def _areas(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    sides = (corners[:, 1:] - corners[:, :1]).clip(-1e60, 1e60)
    return np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) / 2


def _fans(polygons: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Triangles, and the polygon of each. A face with too few corners repeats its last.

    >>> [part.tolist() for part in _fans([[4, 5, 6, 7], [8, 9]])]
    [[[4, 5, 6], [4, 6, 7], [8, 9, 9]], [0, 0, 1]]
    """
    sides = np.fromiter(map(len, polygons), np.int64)
    if not sides.all():
        raise ValueError("a face has no vertices")
    count = (sides - 2).clip(min=1)
    polygon = np.arange(len(sides)).repeat(count)
    turn = np.arange(len(polygon)) - (count.cumsum() - count)[polygon]
    corner = np.minimum(np.column_stack([0 * turn, turn + 1, turn + 2]), sides[polygon, None] - 1)
    flat = np.concatenate(list(polygons)).astype(np.int64)
    return flat[(sides.cumsum() - sides)[polygon, None] + corner], polygon


def _majority(group: NDArray[Any], labels: NDArray[Any], weight: NDArray[Any]) -> NDArray[np.int64]:
    """The label with the most weight in each group.

    >>> _majority(np.array([0, 0, 0, 1]), np.array([7, 7, 9, 7]), np.array([1, 1, 3, 1])).tolist()
    [9, 7]
    """
    ids, labels = np.unique(labels, return_inverse=True)
    keys, entry = np.unique(group * len(ids) + labels, return_inverse=True)
    keys = keys[np.lexsort([-np.bincount(entry, weight), keys // len(ids)])]
    return ids[keys[np.diff(keys // len(ids), prepend=-1) > 0] % len(ids)]
