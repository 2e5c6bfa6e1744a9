"""Clouds in PLY, LAS and LAZ files."""

import copy
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from ..segment.atomic import write_atomically
from ..segment.extras import import_extra
from ..segment.reading import as_ids, reading
from .ply import SEGMENT, as_segments, encode_ply, find_field, read_ply, renamed

COLOURS = ("red", "green", "blue")
INTENSITY = ("intensity",)


class CloudFile:
    """A PLY, LAS or LAZ file, which can be written again with a segment for each point.

    Points whose coordinates are not finite are left out of `data`, and get the segment 0.

    Args:
        path: The file. Reading it needs `pip install 'pyg-merge[points]'`.

    Attributes:
        names: Its fields.
        rows: The file's point behind each point of `data`.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.suffix = self.path.suffix.lower()
        with reading(self.path):
            if self.suffix == ".ply":
                self._file = read_ply(self.path)
                if "vertex" not in self._file:
                    raise ValueError("it has no `vertex` element")
                self._table = self._file["vertex"]
                self.names = list(self._table.data.dtype.names)
            elif self.suffix in (".las", ".laz"):
                self._file = self._table = _read_las(self.path)
                self.names = ["x", "y", "z", *self._file.point_format.dimension_names]
            else:
                raise ValueError("a cloud must be a PLY, LAS or LAZ file")
        self._pos = np.stack([self._field(axis) for axis in "xyz"], axis=1, dtype=np.float64)
        self.rows = np.flatnonzero(np.isfinite(self._pos).all(axis=1))
        if not len(self.rows):
            raise ValueError(f"{path} has no points")

    def __len__(self) -> int:
        return len(self._pos)

    def usual_fields(self) -> tuple[str, ...]:
        """The colours and the intensity, where the file has them and they vary."""

        def usable(group: Sequence[str]) -> bool:
            if not all(find_field(name, self.names) for name in group):
                return False
            return any(np.ptp(self._feature(name)) > 0 for name in group)

        return tuple(name for group in (COLOURS, INTENSITY) if usable(group) for name in group)

    def data(self, fields: Sequence[str] | None = None, label_field: str | None = None) -> Data:
        """The cloud for `PointGraph`, with `fields` in `x` and `label_field` in `y`.

        The fields are by default the `usual_fields`. A model that is fitted to the result
        remembers their names, for `pyg-merge segment`.
        """
        fields = self.usual_fields() if fields is None else fields
        data = Data(pos=torch.from_numpy(self._kept(self._pos)), fields=list(fields))
        if fields:
            data.x = torch.from_numpy(np.column_stack([self._feature(name) for name in fields]))
        if label_field is not None:
            data.y = torch.from_numpy(self._kept(self.labels(label_field)))
        return data

    def labels(self, name: str) -> NDArray[np.int64]:
        """A field of whole numbers, for all of the file's points."""
        return as_ids(self._field(name), f"the field {name!r} of {self.path}")

    def write(self, path: str | Path, labels: Any) -> None:
        """Save the file with the field `segment`, which is 1 more than the `labels` of `data`."""
        if Path(path).suffix.lower() != self.suffix:
            raise ValueError(f"the result keeps its format, so {path} must end in {self.suffix}")
        write_atomically(Path(path), self.encode(labels))

    def segments(self, labels: Any) -> NDArray[np.int64]:
        segments = np.zeros(len(self), np.int64)
        segments[self.rows] = as_segments(labels, len(self.rows))
        return segments

    def encode(self, labels: Any) -> bytes:
        if self.suffix == ".ply":
            return encode_ply(self._file, "vertex", self.segments(labels))
        return _encode_las(self._file, self.segments(labels), self.suffix == ".laz")

    def _field(self, name: str) -> NDArray[Any]:
        if (own := find_field(name, self.names)) is None:
            raise ValueError(f"{self.path} has no field {name!r}, only {', '.join(self.names)}")
        values = np.asarray(self._table[own])
        if values.ndim != 1 or values.dtype == object:
            raise ValueError(f"the field {name!r} of {self.path} has several values per point")
        return values

    def _kept(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if len(self.rows) == len(self) else values[self.rows]

    def _feature(self, name: str) -> NDArray[np.float32]:
        """A field's values, with the median for those that are missing."""
        values = self._kept(self._field(name)).astype(np.float32)
        if not (known := np.isfinite(values)).all():
            values[~known] = np.median(values[known]) if known.any() else 0
        return values


def _read_las(path: Path) -> Any:
    import_extra("lazrs", "points")
    with import_extra("laspy", "points").open(path) as reader:
        stated, las = reader.header.point_count, reader.read()
    if len(las.points) != stated:
        raise ValueError(f"it is truncated: it has {len(las.points)} of {stated} points")
    return las


def _encode_las(las: Any, segments: NDArray[np.int64], compress: bool) -> bytes:
    laspy, contents = import_extra("laspy", "points"), io.BytesIO()
    header = copy.deepcopy(las.header)
    for records in (header.vlrs, header.evlrs or []):  # a COPC index would point to the wrong bytes
        records[:] = [record for record in records if record.user_id != "copc"]
    out = laspy.LasData(header, laspy.PackedPointRecord(las.points.array, header.point_format))
    names = list(header.point_format.dimension_names)
    if SEGMENT in names:
        old, spare = (
            header.point_format.dimension_by_name(SEGMENT),
            renamed(names)[names.index(SEGMENT)],
        )
        out.add_extra_dim(
            laspy.ExtraBytesParams(spare, old.dtype, old.description, old.offsets, old.scales)
        )
        out.points.array[spare] = las.points.array[SEGMENT]
        out.remove_extra_dim(SEGMENT)
    out.add_extra_dim(laspy.ExtraBytesParams(SEGMENT, np.uint32))
    out[SEGMENT] = segments
    out.write(contents, do_compress=compress)
    return contents.getvalue()
