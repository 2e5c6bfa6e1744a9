"""The files that `segment` makes of an image or a volume."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..image import exports, files
from ..image.grid import Grid
from ..image.overlay import draw_grid
from ..image.placement import Placement
from ..image.segmenter import Segmenter
from ..image.sources import Location
from ..segment.atomic import Contents


class Wanted(NamedTuple):
    """The cut, and the files to make of it."""

    segments: int | None
    threshold: float | None
    min_size: int
    kind: str | None
    overlay: bool
    table: bool
    outlines: bool
    graph: bool
    boundaries: bool

    def format_for(self, source: Location, grid: Grid, placement: Placement) -> str:
        stack = len(grid.shape) > 2 or grid.lead.length("T") > 1
        if stack and self.kind == "png":
            raise ValueError("a PNG holds no volume or time series: use tif, npy, h5 or zarr")
        if (self.outlines and stack) or (self.graph and grid.lead.length("T") > 1):
            raise ValueError("--outlines is for one image, and --graph for one time point")
        own = source.kind if stack or source.kind in ("h5", "zarr") else None
        return self.kind or own or ("tif" if placement.needs_tiff else "png")

    def suffixes(self, kind: str) -> list[str]:
        extras = {
            files.OVERLAY_SUFFIX: self.overlay,
            ".csv": self.table,
            ".geojson": self.outlines,
            ".pt": self.graph,
            f".boundaries.{kind}": self.boundaries,
        }
        return [f".{kind}", *(suffix for suffix, asked in extras.items() if asked)]


def grid_results(
    segmenter: Segmenter, grid: Grid, placement: Placement, wanted: Wanted, kind: str
) -> Iterator[Contents]:
    """The contents for each of the `suffixes`."""
    grid = grid.load()

    def encode(frames: list[Any]) -> Contents:
        return files.encode_labels(
            grid.lead.arrange(frames), kind, placement, grid.lead.result_axes
        )

    labels = segmenter._segment(grid, wanted.segments, wanted.threshold, wanted.min_size)
    pixels = [frame.image.read() if frame.image else None for frame in grid.frames()]
    yield encode(labels)
    if wanted.overlay:
        yield files.encode_picture(draw_grid(grid, labels[0]))
    if wanted.table:
        tables = [
            exports.region_table(*frame, placement) for frame in zip(labels, pixels, strict=True)
        ]
        yield exports.encode_table(exports.join_times(tables))
    if wanted.outlines:
        yield json.dumps(exports.outlines(labels[0], placement)).encode()
    if wanted.graph:
        yield exports.encode_graph(exports.adjacency_graph(labels[0], pixels[0]))
    if wanted.boundaries:
        yield encode(segmenter._boundaries(grid))
