"""The first two phases: the fragments of each tile, and then the seams between the tiles."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import imagecodecs
import numpy as np
import torch
from numpy.typing import NDArray

from ..image.boxes import Box, shape_of, widen, within
from ..image.fragments import Face, cut_tile, face_area, seam
from ..image.network_fields import HALO
from ..image.stack import Stack
from ..image.tiling import tile_fields
from ..segment.model import Model
from ..segment.region_graph import Contacts
from .layout import BITS, Layout
from .shards import save_shard
from .workspace import Rows, Workspace, join


def cut_block(layout: Layout, work: Workspace, model: Model, device: str, block: Box) -> None:
    """Save each tile's labels, and apart from them its graph and what lies on its faces."""
    grid, model = layout.grid, model if device == "cpu" else copy.deepcopy(model).to(device)
    seen = widen(block, HALO[len(block)] if grid.boundaries is None else 4, grid.box)
    held: dict[str, Any] = {name: _Held.of_box(stack, seen) for name, stack in grid.stacks.items()}
    grid = replace(grid, **held)
    for number, tile in layout.tiles(block).items():
        labels, x, area, names, contacts, faces = cut_tile(
            tile_fields(model, grid, tile), grid, tile
        )
        packed = imagecodecs.zstd_encode(labels.cpu().numpy().tobytes(), level=-1)
        (work / "labels" / number).write(bytes(packed))
        parts = {"x": x, "area": area, "names": names, **contacts._asdict()}
        for place, face in faces.items():
            parts |= {f"{name}{place}": values for name, values in face._asdict().items()}
        (work / "tiles" / number).save(parts)


def tile_labels(work: Workspace, number: int, tile: Box) -> NDArray[np.int32]:
    labels = np.empty(shape_of(tile), np.int32)
    packed = (work / "labels" / number).path.read_bytes()
    imagecodecs.zstd_decode(packed, out=labels.data.cast("B"))
    return labels


def join_block(layout: Layout, work: Workspace, block: Box) -> int:
    """Save a block's first shard, with the seams in it and around it. Returns its edges' number."""
    grid, tiles, nodes, edges = layout.grid, layout.tiles(block), [], []
    for number, tile in tiles.items():
        part = (work / "tiles" / number).load("x", "area", *Contacts._fields)
        ids = (number << BITS) + torch.arange(len(part["area"]))
        nodes.append({"id": ids, "x": part["x"], "area": part["area"]})
        edges.append(_edges(Contacts(part["pairs"], part["length"], part["attr"]), number, number))
        for axis, (span, limits) in enumerate(zip(tile, grid.box, strict=True)):
            if span.start > limits.start:
                edges.append(_seam(layout, work, number - layout.step(axis), axis))
            if span.stop == block[axis].stop < limits.stop:  # the next block finds the same
                edges.append(_seam(layout, work, number, axis))
    own, rows = join(nodes), join(edges)
    (work / "fragments" / layout.block(block)).save({"id": own["id"], "area": own["area"]})
    size = own.pop("area") * math.prod(grid.stretch)
    own |= {"size": size, "weakest": torch.ones(len(size))}
    rows |= {"first_u": rows["u"], "first_v": rows["v"]}
    return save_shard(layout, work / "shards" / 0, layout.block(block), own, rows, lone=True)


def _edges(contacts: Contacts, low: int, high: int) -> Rows:
    u, v = contacts.pairs
    rows = {"u": u + (low << BITS), "v": v + (high << BITS)}
    return rows | {"length": contacts.length, "attr": contacts.attr, "tied": u < 0}


def _seam(layout: Layout, work: Workspace, low: int, axis: int) -> Rows:
    high = low + layout.step(axis)
    (*before, names), (*after, others) = (
        (work / "tiles" / number)
        .load(*(f"{name}{axis, side}" for name in Face._fields), "names")
        .values()
        for number, side in ((low, -1), (high, 0))
    )
    contacts = seam(Face(*before), Face(*after), face_area(layout.grid.stretch, axis))
    rows, (u, v) = _edges(contacts, low, high), contacts.pairs
    return rows | {"tied": names[u] == others[v]} if layout.grid.superpixels else rows


@dataclass(frozen=True, eq=False)
class _Held(Stack):
    """A stack with one box in memory, so that tiles do not decode the same chunks again."""

    box: Box = ()
    values: Any = None

    @classmethod
    def of_box(cls, stack: Stack, box: Box) -> "_Held":
        return cls(stack.data, stack.axes, stack.time, stack.channel, box, stack.read(box))

    def read(self, box: Box | None = None) -> NDArray[Any]:
        assert box is not None
        return self.values[within(box, self.box)]
