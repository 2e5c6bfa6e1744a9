"""The files that `segment` makes of an image or a volume."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..graph.room import room_on
from ..image import exports, files
from ..image.arrays import TooLarge
from ..image.grid import Grid
from ..image.overlay import draw_grid
from ..image.placement import Placement
from ..image.segmenter import Segmenter
from ..image.sources import Location
from ..image.stack import Stack
from ..segment.atomic import Contents
from .options import CutOptions

_BYTES = 30  # for each pixel, besides the inputs
_OVERLAY = {2: 4096, 3: 1024}  # the pixels in the middle of a large result that are drawn


class Wanted(NamedTuple):
    """The cut, and the files to make of it."""

    cut: CutOptions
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
        kind = self.kind or own or ("tif" if placement.needs_tiff else "png")
        exports.check_extras(kind, placement, self.table, self.outlines)
        return kind

    def needs_blocks(self, grid: Grid) -> bool:
        """Whether it is too large for memory. If so, all that is wanted must work in blocks."""
        try:
            for stack in grid.stacks.values():
                stack.check_size()
        except TooLarge as error:
            self.check_blocks(f"{error}, and in")
            return True
        pixels = math.prod(grid.shape) * grid.lead.length("T")
        stored = sum(math.prod(x.data.shape) * x.data.dtype.itemsize for x in grid.stacks.values())
        needed = stored + _BYTES * pixels
        if isinstance(grid.lead.data, np.ndarray) or needed <= room_on(torch.device("cpu")):
            return False
        self.check_blocks("it does not fit in this machine's memory, and in")
        return True

    def check_blocks(self, start: str = "in") -> None:
        asked = {
            f"--format {self.kind}": self.kind not in (None, "zarr"),
            "--segments": self.cut.segments,
            "--outlines": self.outlines,
            "--graph": self.graph,
            "--save-boundaries": self.boundaries,
        }
        if options := " or ".join(name for name, is_asked in asked.items() if is_asked):
            raise ValueError(f"{start} blocks the result is Zarr, with no {options}")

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

    labels = segmenter._segment(grid, *astuple(wanted.cut))
    pixels = [frame.image.read() if frame.image else None for frame in grid.frames()]
    yield encode(labels)
    if wanted.overlay:
        yield files.encode_picture(draw_grid(grid, Stack(labels[0], grid.lead.space)))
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


class Blocks:
    """Segments in blocks, on a cluster that starts when it is first needed."""

    def __init__(
        self, stack: ExitStack, scheduler: str | None, workers: int | None, options: tuple[Any, ...]
    ) -> None:
        self._stack, self._cluster, self._options = stack, (scheduler, workers), options
        self._client = None

    def results(
        self, segmenter: Segmenter, grid: Grid, placement: Placement, wanted: Wanted, out: Path
    ) -> Iterator[Contents]:
        """Write the labels to `out`, and give the contents for the other `suffixes`."""
        from ..blockwise.cluster import connect
        from ..blockwise.run import Options, label_stack, run_blocks

        wanted.check_blocks()
        self._client = self._client or self._stack.enter_context(connect(*self._cluster, True))
        options = Options(wanted.cut.threshold, wanted.cut.min_size, wanted.table, *self._options)
        labels, table = run_blocks(self._client, segmenter, grid, placement, out, options)
        if wanted.overlay:
            yield files.encode_picture(
                draw_grid(grid, label_stack(labels), _OVERLAY[len(grid.shape)])
            )
        if table is not None:
            yield exports.encode_table(table)
