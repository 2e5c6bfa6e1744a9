"""A label image's segments for other tools: as a table, as outlines and as a graph.

Each has the ids of the label image, and leaves out 0. Pixel coordinates start at the image's top
left corner, so the first pixel's centre is (0.5, 0.5).
"""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from ..segment.extras import import_extra
from .arrays import as_array
from .boxes import whole
from .files import encode_labels
from .placement import Placement
from .tables import Table, Tally

if TYPE_CHECKING:
    from torch_geometric.data import Data


def check_extras(kind: str | None, placement: Placement, table: bool, outlines: bool) -> None:
    """Name any library that these results need and that is missing, before the work is done."""
    if kind in ("h5", "zarr"):
        import_extra("h5py" if kind == "h5" else "zarr", "volumes")
    if outlines or (table and placement.geo_tags):
        _rasterio()


def region_table(
    labels: NDArray[np.integer], image: ArrayLike | None, placement: Placement | None = None
) -> Table:
    """Columns with a row per segment: its id, area or volume, centre, box and mean of each channel.

    With the `placement` of `files.read_placed_image`, it has sizes and centres in those units too.

    >>> table = region_table(np.array([[0, 1, 1, 2]]), np.array([[0, 4, 8, 9]]))
    >>> table["area"].tolist(), table["x"].tolist(), table["mean_0"].tolist()
    ([2, 1], [2.0, 3.5], [6.0, 9.0])
    """
    pixels = None if image is None else as_array(image)
    if pixels is not None:
        if labels.shape not in (pixels.shape, pixels.shape[:-1]):
            raise ValueError(f"`labels` must have the image's shape, {list(pixels.shape)}")
        pixels = pixels.reshape(*labels.shape, -1)
    return placed_table(Tally.of_parts(labels, pixels, whole(labels.shape)), placement)


def placed_table(tally: Tally, placement: Placement | None) -> Table:
    (table, means), axes = tally.columns(), "XYZ"[: tally.start.shape[1]]
    size = "area" if len(axes) == 2 else "volume"
    if placement and placement.geo_tags and len(axes) == 2:
        transform = _georeference(placement)[0]
        places = np.stack([table["x"], table["y"], np.ones(len(table["x"]))])
        table["map_x"], table["map_y"], _ = np.reshape(tuple(transform), (3, 3)) @ places
        table["map_area"] = table["area"] * abs(transform.determinant)
    elif placement and (spacing := placement.spacing(axes)):
        unit = (placement.voxel[1] or "").replace("µ", "u").replace("pixel", "scaled")
        unit = "".join(filter(str.isalpha, unit))
        table |= {f"{a}_{unit}": table[a] * n for a, n in zip(axes.lower(), spacing, strict=True)}
        table[f"{size}_{unit}{len(axes)}"] = table[size] * np.prod(spacing)
    return table | means


def join_times(tables: list[Table]) -> Table:
    """The tables of several time points as one, whose first column says which."""
    if len(tables) == 1:
        return tables[0]
    times = np.arange(len(tables)).repeat([len(table["label"]) for table in tables])
    return {"t": times} | {key: np.concatenate([x[key] for x in tables]) for key in tables[0]}


def outlines(labels: NDArray[np.integer], placement: Placement | None = None) -> dict[str, Any]:
    """A GeoJSON feature for each segment, along the edges of its pixels. It needs rasterio.

    Coordinates are in pixels, or those of the map if `placement` has a place on one.
    """
    if labels.ndim != 2:
        raise ValueError("outlines are for images, not for volumes")
    collection: dict[str, Any] = {"type": "FeatureCollection"}
    rasterio, options = _rasterio(), {}
    if placement and placement.geo_tags:
        options["transform"], crs = _georeference(placement)
        if crs:
            authority = crs.to_authority(confidence_threshold=100)
            name = "urn:ogc:def:crs:{}::{}".format(*authority) if authority else crs.to_wkt()
            collection["crs"] = {"type": "name", "properties": {"name": name}}
    polygons = defaultdict(list)
    for shape, label in rasterio.features.shapes(labels.astype(np.int32), labels > 0, **options):
        polygons[int(label)].append(shape["coordinates"])
    collection["features"] = [
        {
            "type": "Feature",
            "properties": {"label": label, "name": str(label), "objectType": "annotation"},
            "geometry": {"type": "Polygon", "coordinates": parts[0]}
            if len(parts) == 1
            else {"type": "MultiPolygon", "coordinates": parts},
        }
        for label, parts in sorted(polygons.items())
    ]
    return collection


def adjacency_graph(labels: NDArray[np.integer], image: ArrayLike | None) -> Data:
    """A node for each segment, in order of id, and an edge each way between those that touch.

    Nodes have their `label`, their mean channels in `x`, their centre in `pos` and their area in
    `node_weight`. `edge_weight` is the length of the boundary.

    >>> adjacency_graph(np.array([[1, 2, 0, 3]]), np.ones((1, 4)))
    Data(x=[3, 1], edge_index=[2, 2], pos=[3, 2], edge_weight=[2], node_weight=[3], label=[3])
    """
    from torch_geometric.data import Data
    from torch_geometric.utils import to_undirected

    table = {key: torch.from_numpy(column) for key, column in region_table(labels, image).items()}
    ends = []
    for turned in (np.moveaxis(labels, axis, 0) for axis in range(labels.ndim)):
        one, other = turned[1:], turned[:-1]
        meet = (one != other) & (one > 0) & (other > 0)
        ends.append(np.searchsorted(table["label"].numpy(), [one[meet], other[meet]]))
    contacts = torch.from_numpy(np.hstack(ends))
    edge_index, length = to_undirected(contacts, torch.ones(contacts.size(1)), len(table["label"]))
    means = [column for key, column in table.items() if key.startswith("mean_")]
    pos = torch.stack([table[axis] for axis in "xyz"[: labels.ndim]], dim=1)
    size = table["area" if labels.ndim == 2 else "volume"]
    rest = {"edge_weight": length, "node_weight": size, "label": table["label"]}
    x = torch.stack(means, dim=1).float() if means else None
    return Data(x, edge_index, pos=pos.float(), **rest)


def encode_table(table: Table) -> bytes:
    """As the contents of a CSV file."""
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    csv.writer(text := io.StringIO()).writerows([table, *rows])
    return text.getvalue().encode()


def encode_graph(graph: Data) -> bytes:
    torch.save(graph, contents := io.BytesIO())
    return contents.getvalue()


def _georeference(placement: Placement) -> tuple[Any, Any]:
    """The transform from pixels to the map, and the map's coordinate system, as GDAL reads them."""
    rasterio, contents = _rasterio(), encode_labels(np.zeros((1, 1), np.int32), "tif", placement)
    assert isinstance(contents, bytes)
    with rasterio.open(io.BytesIO(contents)) as file:
        points, crs = file.gcps
        return (rasterio.transform.from_gcps(points), crs) if points else (file.transform, file.crs)


def _rasterio() -> Any:
    import_extra("rasterio.features", "outlines")
    return import_extra("rasterio", "outlines")
