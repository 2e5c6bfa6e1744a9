"""OBJ, OFF and STL files as the tables of a PLY file.

trimesh reads STL. It would regroup the faces of the other two and split their polygons, after which
a file of labels no longer lines up with them.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..segment.extras import import_extra

Columns = dict[str, Any]
"""For each field, an array of numbers or a list of lists."""

_COLOURS = ("red", "green", "blue", "alpha")
_SETS = {"o": "object", "g": "group", "usemtl": "material"}


def as_ply(vertices: Columns, faces: Columns, comments: Sequence[str] = ()) -> Any:
    plyfile, elements = import_extra("plyfile", "mesh"), []
    for name, columns in (("vertex", vertices), ("face", faces)):
        lists = {
            key: "i4" if key == "vertex_indices" else "f8"
            for key, values in columns.items()
            if isinstance(values, list)
        }
        kinds = [(key, object if key in lists else values.dtype) for key, values in columns.items()]
        rows = np.empty(len(next(iter(columns.values()))), kinds)
        for key, values in columns.items():
            if key in lists:
                values = np.fromiter((np.array(row, lists[key]) for row in values), object)
            rows[key] = values
        counts = {
            key: "u1" if max(map(len, columns[key]), default=0) < 256 else "u4" for key in lists
        }
        elements.append(plyfile.PlyElement.describe(rows, name, counts, lists))
    return plyfile.PlyData(
        elements, comments=[c.encode("ascii", "backslashreplace").decode() for c in comments]
    )


def coordinates(pos: NDArray[Any]) -> Columns:
    return dict(zip("xyz", pos.T, strict=True))


def read_stl(path: Path) -> Any:
    loaded = import_extra("trimesh.exchange.stl", "mesh").load_stl(io.BytesIO(path.read_bytes()))
    solids = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
    if not solids:
        raise ValueError("it has no faces, or is truncated")
    pos = np.concatenate([solid["vertices"] for solid in solids])
    faces: Columns = {"vertex_indices": np.arange(len(pos)).reshape(-1, 3).tolist()}
    if len(solids) > 1:
        sizes = [len(solid["faces"]) for solid in solids]
        faces["object"] = np.arange(len(solids), dtype=np.int32).repeat(sizes)
    elif np.any(attribute := solids[0].get("face_attributes", {}).get("stl")):
        faces["attribute"] = attribute
    return as_ply(coordinates(pos), faces)


def read_off(path: Path) -> Any:
    (first, *rest), *rows = _rows(path) or [[""]]
    kind, found, count = first.partition("OFF")  # ModelNet has no break before the counts
    if not found or kind not in ("", "C", "N", "CN"):
        raise ValueError("it does not start with OFF, COFF, NOFF or CNOFF")
    counts = [count, *rest] if count else rest or rows.pop(0)
    num_vertices, num_faces = int(counts[0]), int(counts[1])
    if len(rows) < num_vertices + num_faces:
        raise ValueError("it is truncated")
    names = [*"xyz", *(["nx", "ny", "nz"] if "N" in kind else [])]
    table = _numbers(rows[:num_vertices], len(names))
    vertices = dict(zip(names, table.T, strict=False)) | _colours(table[:, len(names) :])
    rows = rows[num_vertices : num_vertices + num_faces]
    if any(len(row) <= int(row[0]) for row in rows):
        raise ValueError("a face has fewer vertices than it states")
    corners = [[int(word) for word in row[1 : int(row[0]) + 1]] for row in rows]
    colours = _colours(_numbers([row[int(row[0]) + 1 :] for row in rows], 0))
    return as_ply(vertices, {"vertex_indices": corners} | colours)


def read_obj(path: Path) -> Any:
    """Objects, groups and materials become numbered fields, whose names are in the comments."""
    tables: dict[str, list[list[str]]] = {"v": [], "vt": [], "vn": []}
    corners: dict[str, list[list[int]]] = {key: [] for key in tables}
    ids: dict[str, dict[str, int]] = {key: {} for key in _SETS}
    current, members = dict.fromkeys(_SETS, -1), []
    for key, *words in _rows(path):
        if key in tables:
            tables[key].append(words)
        elif key in _SETS:
            current[key] = ids[key].setdefault(" ".join(words), len(ids[key]))
        elif key == "f":
            members.append(list(current.values()))
            parts = [f"{word}//".split("/") for word in words]
            for place, (kind, table) in enumerate(tables.items()):
                numbers = [int(part[place]) for part in parts if part[place]]
                corners[kind].append([n + len(table) if n < 0 else n - 1 for n in numbers])
    points = _numbers(tables["v"], 3)
    faces: Columns = {"vertex_indices": corners["v"]}
    for kind, name, width in (("vt", "texcoord", 2), ("vn", "normal", 3)):
        if any(corners[kind]) and tables[kind]:
            values = _numbers([[*row, "0"][:width] for row in tables[kind]], width)
            faces[name] = [values[row].ravel() for row in corners[kind]]
    comments = []
    for (key, name), column in zip(_SETS.items(), np.array(members, np.int32).T, strict=False):
        if ids[key]:
            faces[name] = column
            comments += [f"{name} {number} {title}" for title, number in ids[key].items()]
    return as_ply(coordinates(points[:, :3]) | _colours(points[:, 3:]), faces, comments)


def _rows(path: Path) -> list[list[str]]:
    """The words of each line, less comments and empty lines."""
    lines = path.read_text("utf-8-sig", "replace").replace("\\\n", " ").split("\n")
    return [words for line in lines if (words := line.partition("#")[0].split())]


def _numbers(rows: list[list[str]], least: int) -> NDArray[np.float64]:
    """The columns that all rows have."""
    width = min(map(len, rows), default=least)
    if width < least:
        raise ValueError(f"a vertex has fewer than {least} numbers")
    return np.array([row[:width] for row in rows], np.float64).reshape(len(rows), width)


def _colours(table: NDArray[np.float64]) -> Columns:
    """Three or four columns from 0 to 1, or to 255, as the bytes that viewers expect."""
    if table.shape[1] < 3:
        return {}
    table = (table * (255 if table.max(initial=0) <= 1 else 1)).round().clip(0, 255)
    return dict(zip(_COLOURS, table.astype(np.uint8).T, strict=False))
