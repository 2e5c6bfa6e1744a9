"""The OME-Zarr result. Its metadata is written last, so until then no reader opens it."""

import secrets
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..image.boxes import Box, cells, overlap, shape_of, whole, within
from ..image.containers import create_ome_zarr
from ..image.grid import Grid
from ..image.placement import Placement
from ..image.stack import Stack
from ..image.tables import Tally
from ..ops import pick
from ..segment.extras import import_extra
from .cluster import DaskRunner
from .layout import BITS, Layout
from .tiles import tile_labels
from .workspace import Workspace

_UNFINISHED = ".unfinished"
_KEY = "pyg_merge"


class Output:
    """A Zarr store for the labels that `key` names."""

    def __init__(self, address: str | Path, key: str, overwrite: bool) -> None:
        zarr, fsspec = (import_extra(name, "blockwise") for name in ("zarr", "fsspec"))
        self.key, self.zarr = key, zarr
        if isinstance(address, Path):
            self.files, self.root = fsspec.filesystem("file", auto_mkdir=True), str(address)
            self.store = zarr.storage.LocalStore(address)
        else:
            self.files, self.root = fsspec.url_to_fs(address)
            self.store = zarr.storage.FsspecStore.from_url(address)
        self.marker = f"{self.root}/{_UNFINISHED}"
        names = (
            {Path(x).name for x in self.files.ls(self.root, detail=False)}
            if self.files.exists(self.root)
            else set()
        )
        self.finished = False
        if names and _UNFINISHED not in names:
            known = zarr.open(self.store, mode="r").attrs if "zarr.json" in names else {}
            if "image-label" not in known.get("ome", {}):
                raise ValueError(f"{address} is no OME-Zarr label image, and will not be replaced")
            self.finished = known.get(_KEY) == key and not overwrite
            if not (self.finished or overwrite):
                raise ValueError(
                    f"{address} exists: pass --overwrite (`overwrite=True`) to replace it"
                )

    def write(
        self,
        runner: DaskRunner,
        frames: Sequence[tuple[Layout, Workspace, Workspace]],
        placement: Placement,
        count: int,
    ) -> None:
        """From each time point's layout, workspace, and tables from fragments to labels."""
        lead = frames[0][0].grid.lead
        axes = "".join(axis for axis in "TZYX" if axis in lead.axes)
        described = [lead.length(axis) for axis in axes], label_type(count), axes, placement
        metadata = create_ome_zarr(self.zarr.storage.MemoryStore(), *described).metadata.to_dict()
        array = self.zarr.Array.from_dict(self.zarr.storage.StorePath(self.store, "0"), metadata)
        runner = runner.under(self._attempt())
        for time, (layout, work, tables) in enumerate(frames):
            step = partial(_write_box, layout, work, tables, Stack(array, axes, time))
            runner.under(str(time)).map(
                "Writing", step, boxes_of(layout.grid, layout.span * layout.grid.tile, array)
            )
        if self.files.exists(early := f"{self.root}/0/zarr.json"):  # of a run that was stopped here
            self.files.rm(early)
        create_ome_zarr(self.store, *described)
        self.zarr.open_group(self.store, mode="r+").update_attributes({_KEY: self.key})
        self.files.rm(self.marker)

    def open(self) -> Any:
        return self.zarr.open_array(self.store.with_read_only(True), path="0", mode="r")

    def _attempt(self) -> str:
        """A name for this writing of the store, or for an unfinished one that goes on."""
        if self.files.exists(self.marker):
            key, _, attempt = self.files.cat_file(self.marker).decode().partition(" ")
            if key == self.key and attempt:
                return attempt
        self.files.pipe_file(self.marker, b"")
        names = self.files.ls(self.root, detail=False)
        for name in sorted(names, key=self.files.isdir):  # the metadata goes first
            if Path(name).name != _UNFINISHED:
                self.files.rm(name, recursive=True)
        self.files.pipe_file(
            self.marker, f"{self.key} {(attempt := secrets.token_hex(8))}".encode()
        )
        return attempt


def label_type(count: int) -> type:
    return np.int32 if count < 2**31 else np.int64


def boxes_of(grid: Grid, side: int, array: Any) -> list[Box]:
    """Cubes of about a block's size that hold whole chunks, so that no two steps share one."""
    chunk = max(array.chunks)
    return cells(whole(grid.shape), max(side // chunk, 1) * chunk)


def tally_box(grid: Grid, labels: Stack, box: Box) -> Tally:
    ids, pixels = labels.read(box)[..., 0], None if grid.image is None else grid.image.read(box)
    return Tally.of_parts(ids, pixels, box)


def _write_box(layout: Layout, work: Workspace, tables: Workspace, out: Stack, box: Box) -> None:
    labels, table_of = np.zeros(shape_of(box), out.data.dtype), cache(lambda k: (tables / k).load())
    for number, tile in layout.tiles(box).items():
        table = table_of(layout.block(tile))
        first, last = torch.searchsorted(table["id"], torch.tensor([number, number + 1]) << BITS)
        own = torch.from_numpy(np.append(0, table["label"][first:last]).astype(labels.dtype))
        found = pick(own, torch.from_numpy(tile_labels(work, number, tile)).flatten())
        part = overlap(tile, box)
        labels[within(part, box)] = found.view(shape_of(tile)).numpy()[within(part, tile)]
    index = dict(zip(out.space, box, strict=True)) | {"T": out.time}
    out.data[tuple(index.get(axis, 0) for axis in out.axes)] = labels
