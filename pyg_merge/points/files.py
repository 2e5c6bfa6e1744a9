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

from ..graph.checks import MAX_COUNT
from ..graph.room import room_on
from ..segment.atomic import write_atomically
from ..segment.extras import import_extra
from ..segment.reading import as_ids, reading
from .ply import SEGMENT, as_segments, encode_ply, find_field, read_ply, renamed, stated_rows

COLOURS = ("red", "green", "blue")
INTENSITY = ("intensity",)
MAX_POINTS = MAX_COUNT // 9
"""What `PointGraph` takes with its usual eight neighbours."""
_BYTES = 300  # a little less than segmenting needs for each point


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
                _check_count(stated_rows(self.path, "vertex"))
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
        field = None if self.suffix == ".ply" else _extra_fields(self._file.header).get(own)
        if field is not None and field.no_data is not None:
            return np.ma.array(values, mask=self._file.points.array[own] == field.no_data)
        return values

    def _kept(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if len(self.rows) == len(self) else values[self.rows]

    def _feature(self, name: str) -> NDArray[np.float32]:
        """A field's values, with the median for those that are missing."""
        values = self._kept(self._field(name))
        with np.errstate(over="ignore"):
            values = np.ma.filled(values.astype(np.float32), np.nan)
        if not (known := np.isfinite(values)).all():
            values[~known] = np.median(values[known]) if known.any() else 0
        return values


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(
            f"it has {count:,} points, past the limit of {MAX_POINTS:,}: cut it into tiles"
        )
    if count > (most := room_on(torch.device("cpu")) // _BYTES):
        raise ValueError(
            f"it has {count:,} points, but there is room to segment {most:,}: cut it into tiles"
        )


def _read_las(path: Path) -> Any:
    laspy, _ = (import_extra(name, "points") for name in ("laspy", "lazrs"))
    with laspy.open(path) as reader:
        header = reader.header
        _check_count(stated := header.point_count)
        held = (path.stat().st_size - header.offset_to_point_data) // header.point_format.size
        if held < stated and not header.are_points_compressed:
            raise ValueError(f"it is truncated: it has {max(held, 0)} of {stated} points")
        return reader.read()


def _extra_fields(header: Any) -> dict[str, Any]:
    """The descriptions of a LAS file's own typed fields, whose no-data values laspy leaves out."""
    fields = (x for record in header.vlrs.get("ExtraBytesVlr") for x in record.extra_bytes_structs)
    return {field.format_name(): field for field in fields if field.data_type}


def _encode_las(las: Any, segments: NDArray[np.int64], compress: bool) -> bytes:
    laspy, contents = import_extra("laspy", "points"), io.BytesIO()
    header = copy.deepcopy(las.header)
    for records in (header.vlrs, header.evlrs or []):  # a COPC index would point to the wrong bytes
        records[:] = [record for record in records if record.user_id != "copc"]
    least = f"1.{min(header.point_format.id // 2 + 1, 4)}"  # the first version with this format
    if str(header.version) < least:  # laspy reads more than it writes
        header.version = laspy.header.Version.from_str(least)
    out = laspy.LasData(header, laspy.PackedPointRecord(las.points.array, header.point_format))
    names = list(header.point_format.dimension_names)
    new_names = dict(zip(names, renamed(names), strict=True))
    if spare := new_names.get(SEGMENT):
        old = header.point_format.dimension_by_name(SEGMENT)
        out.add_extra_dim(
            laspy.ExtraBytesParams(spare, old.dtype, old.description, old.offsets, old.scales)
        )
        out.points.array[spare] = las.points.array[SEGMENT]
        out.remove_extra_dim(SEGMENT)
    out.add_extra_dim(laspy.ExtraBytesParams(SEGMENT, np.uint32))
    out[SEGMENT] = segments
    fields = _extra_fields(header)
    for field in fields.values():  # laspy would state a range that is not the field's
        field.options &= ~(field.MIN_BIT_MASK | field.MAX_BIT_MASK)
    for name, field in _extra_fields(las.header).items():
        if field.no_data is not None:
            fields[new_names[name]].no_data = field.no_data
    options = {"do_compress": compress, "closefd": False, "encoding_errors": "ignore"}
    with laspy.open(contents, "w", header=header, **options) as writer:
        writer.write_points(out.points)
        if header.evlrs:
            writer.write_evlrs(header.evlrs)
    return contents.getvalue()
