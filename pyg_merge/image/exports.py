"""A label image's segments for other tools: as a table, as outlines and as a graph.

Each has the ids of the label image, and leaves out 0. Pixel coordinates start at the image's top
left corner, so the first pixel's centre is (0.5, 0.5).
"""

import csv
import io
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import find_objects
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from .arrays import as_image
from .files import encode_labels
from .placement import Placement


def region_table(
    labels: NDArray[np.integer], image: ArrayLike, placement: Placement | None = None
) -> dict[str, NDArray[Any]]:
    """Columns with a row per segment: its id, area, centre, box and mean of each channel.

    With the `placement` of `files.read_placed_image`, it has areas and centres in those units too.

    >>> table = region_table(np.array([[0, 1, 1, 2]]), np.array([[0, 4, 8, 9]]))
    >>> table["area"].tolist(), table["x"].tolist(), table["mean_0"].tolist()
    ([2, 1], [2.0, 3.5], [6.0, 9.0])
    """
    pixels, place = as_image(image), np.flatnonzero(labels)
    if labels.shape != pixels.shape[:2]:
        raise ValueError(f"`labels` must have shape {list(pixels.shape[:2])}, as the image has")
    segment = labels.ravel()[place]
    ids = np.flatnonzero(area := np.bincount(segment))
    rows, columns = np.divmod(place, labels.shape[1])

    def mean(values: NDArray[Any]) -> NDArray[np.float64]:
        known = ~np.ma.getmaskarray(values) & np.isfinite(values := np.asarray(values))
        total = np.bincount(segment, np.where(known, values, 0))
        with np.errstate(invalid="ignore"):
            return total[ids] / np.bincount(segment, known)[ids]

    table: dict[str, Any] = {
        "label": ids,
        "area": area[ids],
        "x": mean(columns) + 0.5,
        "y": mean(rows) + 0.5,
    }
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in filter(None, find_objects(labels))]
    table |= zip(
        ("left", "top", "right", "bottom"), np.array(boxes, int).reshape(-1, 4).T, strict=True
    )
    if placement and placement.geo_tags:
        transform = _georeference(placement)[0]
        table["map_x"], table["map_y"] = transform * (table["x"], table["y"])
        table["map_area"] = table["area"] * abs(transform.determinant)
    elif placement and placement.pixel_size:
        width, height, unit = placement.pixel_size
        unit = "".join(filter(str.isalpha, unit.replace("µ", "u").replace("micron", "um")))
        table[f"x_{unit}"], table[f"y_{unit}"] = table["x"] * width, table["y"] * height
        table[f"area_{unit}2"] = table["area"] * width * height
    return table | {f"mean_{k}": mean(pixels[rows, columns, k]) for k in range(pixels.shape[2])}


def outlines(labels: NDArray[np.integer], placement: Placement | None = None) -> dict[str, Any]:
    """A GeoJSON feature for each segment, along the edges of its pixels. It needs rasterio.

    Coordinates are in pixels, or those of the map if `placement` is a GeoTIFF's.
    """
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


def adjacency_graph(labels: NDArray[np.integer], image: ArrayLike) -> Data:
    """A node for each segment, in order of id, and an edge each way between those that touch.

    Nodes have their `label`, their mean channels in `x`, their centre in `pos` and their area in
    `node_weight`. `edge_weight` is the length of the boundary.

    >>> adjacency_graph(np.array([[1, 2, 0, 3]]), np.ones((1, 4)))
    Data(x=[3, 1], edge_index=[2, 2], pos=[3, 2], edge_weight=[2], node_weight=[3], label=[3])
    """
    table = {key: torch.from_numpy(column) for key, column in region_table(labels, image).items()}
    ends = []
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        meet = (one != other) & (one > 0) & (other > 0)
        ends.append(np.searchsorted(table["label"].numpy(), [one[meet], other[meet]]))
    contacts = torch.from_numpy(np.hstack(ends))
    edge_index, length = to_undirected(contacts, torch.ones(contacts.size(1)), len(table["label"]))
    x = torch.stack([column for key, column in table.items() if key.startswith("mean_")], dim=1)
    pos = torch.stack([table["x"], table["y"]], dim=1)
    rest = {"edge_weight": length, "node_weight": table["area"], "label": table["label"]}
    return Data(x.float(), edge_index, pos=pos.float(), **rest)


def encode_table(table: dict[str, NDArray[Any]]) -> bytes:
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
    with rasterio.open(io.BytesIO(contents)) as file:
        points, crs = file.gcps
        return (rasterio.transform.from_gcps(points), crs) if points else (file.transform, file.crs)


def _rasterio() -> Any:
    try:
        import rasterio.features
    except ModuleNotFoundError as error:
        message = "outlines and map coordinates need rasterio: pip install 'pyg-merge[outlines]'"
        raise ValueError(message) from error
    return rasterio
