"""PLY files, and what the files of clouds and meshes have in common."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..segment.extras import import_extra

SEGMENT = "segment"
_HEADER = 1 << 20  # bytes
_PROPERTY = rb"(?m)^[ \t]*property\s+%b"  # and its type
_ROUNDING = 1e-6  # of a field's range: what float32 may cost a value that was written as text


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER).partition(b"end_header")[0]


def stated_rows(path: Path, element: str) -> int:
    """How many rows the header gives an element."""
    found = re.search(rb"(?m)^\s*element\s+%b\s+(\d+)" % element.encode(), _header(path))
    return int(found[1]) if found else 0


def read_ply(path: Path) -> Any:
    """The file as a `plyfile.PlyData`.

    plyfile takes only ASCII comments, and not the `int64` that trimesh writes. Text often has more
    digits than its type holds. So such fields are read as `double`, and narrowed if that is safe.
    """
    plyfile = import_extra("plyfile", "mesh" if stated_rows(path, "face") else "points")
    header = _header(path)
    is_text = re.search(rb"(?m)^\s*format\s+ascii", header) is not None
    text = header.decode("utf-8-sig", "replace").encode("ascii", "backslashreplace")
    kinds = [kind.decode() for kind in re.findall(_PROPERTY % rb"(\S+)", text)]
    text = re.sub(
        _PROPERTY % (rb"(?!list)\S+" if is_text else rb"u?int64"), b"property double", text
    )
    if text == header and not is_text:
        return plyfile.PlyData.read(str(path))
    contents = text + path.read_bytes()[len(header) :]
    if is_text:
        contents = b"\n".join([*filter(None, map(bytes.strip, contents.splitlines())), b""])
        contents = contents.replace(b"nan(ind)", b"nan")  # as Windows prints it
    ply, stated = plyfile.PlyData.read(io.BytesIO(contents)), iter(kinds)
    for element in ply:
        properties = []
        for field, kind in zip(element.properties, stated, strict=False):
            values = element[field.name]
            if kind.endswith("int64") and not is_text:
                values[:] = values.view(np.dtype(kind).newbyteorder(values.dtype.byteorder))
            if kind != "list":
                narrow = plyfile.PlyProperty(field.name, kind.replace("int64", "int32"))
                field = narrow if _fits(values, np.dtype(narrow.dtype())) else field
            properties.append(field)
        element.properties = properties
        element.data = element.data.astype(element.dtype())
    return ply


def _fits(values: NDArray[Any], dtype: np.dtype) -> bool:
    if dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            return np.array_equal(values.astype(dtype), values)
    values = values[np.abs(values) < 1e38]
    if len(values) == 0:
        return True
    # A placeholder, such as the origin among map coordinates, says nothing of the range.
    low, high = np.quantile(
        np.unique(values[:: len(values) // 10_000 + 1]), [0.25, 0.75], method="nearest"
    )
    return np.abs(values.astype(dtype) - values).max() <= _ROUNDING * max(2 * (high - low), 1)


def encode_ply(ply: Any, name: str, segments: NDArray[Any]) -> bytes:
    """`ply` in binary, with a `segment` for each row of the element `name`."""
    plyfile, old = import_extra("plyfile", "mesh" if name == "face" else "points"), ply[name]
    names = renamed([p.name for p in old.properties])
    properties = [
        p if p.name == new else plyfile.PlyProperty(new, p.val_dtype)
        for p, new in zip(old.properties, names, strict=True)
    ]
    properties.append(plyfile.PlyProperty(SEGMENT, "i4"))
    element = plyfile.PlyElement(name, properties, old.count, old.comments)
    rows = np.empty(old.count, element.dtype())
    for new, values in zip(
        [*names, SEGMENT], [*(old[p.name] for p in old.properties), segments], strict=True
    ):
        rows[new] = values
    element.data = rows
    elements, contents = [element if e is old else e for e in ply], io.BytesIO()
    plyfile.PlyData(elements, False, "<", ply.comments, ply.obj_info).write(contents)
    return contents.getvalue()


def renamed(names: Sequence[str]) -> list[str]:
    """The names of a file's fields, with an earlier `segment` moved out of the way."""
    spare = next(
        f"{SEGMENT}_{n}" for n in range(1, len(names) + 2) if f"{SEGMENT}_{n}" not in names
    )
    return [spare if name == SEGMENT else name for name in names]


def find_field(name: str, names: Sequence[str]) -> str | None:
    """The file's name for a field, in any case, and as MeshLab or CloudCompare may spell it."""
    spellings = [name, f"scalar_{name}", f"diffuse_{name}"]
    spellings += [name[0]] if name in ("red", "green", "blue") else []
    folded = {own.lower(): own for own in reversed(names)}
    matches = (folded[s.lower()] for s in spellings if s.lower() in folded)
    return name if name in names else next(matches, None)


def as_segments(labels: Any, count: int) -> NDArray[np.int64]:
    """Labels from 0 as a file numbers them: from 1, with 0 for none."""
    labels = np.asarray(labels.cpu() if hasattr(labels, "cpu") else labels)
    if labels.shape != (count,) or labels.dtype.kind not in "iu" or labels.max() >= 2**31 - 1:
        raise ValueError(
            f"`labels` must be {count} integers below 2³¹, not {labels.dtype} {list(labels.shape)}"
        )
    return labels.astype(np.int64).clip(min=-1) + 1
