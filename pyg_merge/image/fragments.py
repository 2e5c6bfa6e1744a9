"""From a tile's fields to its fragments: the basins of the boundaries, or the user's superpixels.

A tile needs nothing from any other. Their fragments meet afterwards, along the seams.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick, segment_mean
from ..segment.region_graph import Contacts
from .boxes import Box, overlap, shape_of, whole, within
from .fields import Fields, Maps, Take, shifted
from .grid import Grid


class Face(NamedTuple):
    """A tile's pixels along a seam, flattened."""

    labels: Tensor
    level: Tensor
    """The strength."""
    floor: Tensor
    """The pixels with no lower neighbour in the tile."""
    attr: Tensor
    """On the near side, the features of the contacts with the tile before."""


class Piece(NamedTuple):
    """The fragments of a tile. Node i is label i + 1, and label 0 is no fragment."""

    labels: Tensor
    x: Tensor
    """The means of the fields' `nodes` and `foreground`, or the lowest strength and its place."""
    area: Tensor
    names: Tensor
    """The user's superpixel that each fragment lies in, if there are any."""
    contacts: Contacts
    faces: dict[tuple[int, int], Face]
    """Those that touch another tile, by their axis and their place along it, 0 or -1."""


def cut_tile(fields: Fields, grid: Grid, tile: Box, block: int | None = None) -> Piece:
    """With `block`, no basin crosses the lines of a grid with that spacing."""
    strength, inside, device = fields.strength, fields.valid, fields.strength.device
    zones = ids = None
    if grid.superpixels is not None:
        ids = _superpixels(grid, tile).to(device)
        span = int(ids.max()) - int(ids.min())
        zones = ids - ids.min() if span < 2**30 else ids.unique(return_inverse=True)[1]
        strength = torch.zeros_like(strength)  # so that the basins are the connected pieces
    else:
        if fields.foreground is not None:
            inside = (fields.foreground > 0.5) & (True if inside is None else inside)
        if block is not None:  # as on a chess board
            lines = (torch.arange(s.start, s.stop) // block for s in within(tile, grid.box))
            zones = torch.stack(torch.meshgrid(*lines, indexing="ij")).sum(0).to(device) % 2
    zones = zones if zones is None else zones.int() + 1
    if inside is not None:
        zones = inside.int() if zones is None else zones * inside
    labels, lowest = ops.basins(strength, zones, fields.walls if ids is None else None)
    count = len(lowest) + 1
    area = labels.flatten().bincount(minlength=count)
    if not fields.nodes:
        place = torch.stack(torch.unravel_index(lowest, labels.shape), dim=1)
        place += place.new_tensor([span.start for span in within(tile, grid.box)])
        x = torch.cat([pick(strength.flatten(), lowest)[:, None], place], dim=1)
    else:
        extra = [] if fields.foreground is None else [Maps(fields.foreground[None])]
        x = torch.cat([_means(maps, labels, count) for maps in (*fields.nodes, *extra)], dim=1)[1:]
    names = lowest[:0] if ids is None else pick(ids.flatten(), lowest)
    contacts = _contacts(fields, labels, count, grid.stretch)
    faces = {
        (axis, side): _face(fields, labels, strength, axis, side)
        for axis, (span, limits) in enumerate(zip(tile, grid.box, strict=True))
        for side, touches in ((0, span.start > limits.start), (-1, span.stop < limits.stop))
        if touches
    }
    return Piece(labels, x, area[1:], names, contacts, faces)


def seam(before: Face, after: Face, length: int) -> Contacts:
    """The contacts between a tile and the next, each of this `length`. Pairs are in that order.

    A basin that the seam has cut drains across it. Its two parts are described by that place
    alone, as the rest of the cut runs up their walls, and would look like a boundary.
    """
    places = flatnonzero((before.labels > 0) & (after.labels > 0))
    count = int(before.labels.max())
    ends = torch.stack([pick(before.labels, places), pick(after.labels, places) + count]).long() - 1
    nodes = torch.arange(count + int(after.labels.max()), device=places.device)
    pairs, total, pair = ops.quotient(ends, nodes, len(nodes), torch.full_like(places, length))
    drains = before.floor & (after.level <= before.level) | after.floor & (
        before.level <= after.level
    )
    weight = 1 + (pick(drains, places).long() << 24)
    pairs[1] -= count
    return Contacts(
        pairs, total, segment_mean(pick(after.attr, places), pair, weight, len(total))[0]
    )


def face_area(stretch: tuple[int, ...], axis: int) -> int:
    return math.prod(stretch) // stretch[axis]


def _face(fields: Fields, labels: Tensor, strength: Tensor, axis: int, side: int) -> Face:
    def take(values: Tensor) -> Tensor:
        return values.select(axis, side).flatten()

    level = strength.select(axis, side)
    floor = level <= strength.select(axis, (1 + 3 * side) % strength.size(axis))  # the next inwards
    for along in range(level.dim()):
        floor &= (level <= shifted(level, along, 1)) & (level <= shifted(level, along, -1))
    attr = _rows(fields, axis, take) if side == 0 else level.new_empty(0)
    return Face(take(labels).clone(), take(strength).clone(), floor.flatten(), attr)


def _superpixels(grid: Grid, tile: Box) -> Tensor:
    assert grid.superpixels is not None
    ids = np.asarray(grid.superpixels.read(tile))[..., 0]
    if ids.dtype.kind == "f" and not ((ids := np.nan_to_num(ids, nan=-1)) == np.rint(ids)).all():
        raise ValueError("`superpixels` must hold whole numbers")
    return torch.from_numpy(ids.astype(np.int64, order="C"))


def _means(maps: Maps, labels: Tensor, count: int) -> Tensor:
    """A volume's slices lie one below the other, as one tall image."""
    values, factor, corner = maps
    return ops.label_means(values.flatten(1, -2), labels.flatten(0, -2), count, factor, *corner)


def _take(places: Tensor, values: Tensor) -> Tensor:
    return pick(values.flatten(), places)


def _rows(fields: Fields, axis: int, take: Take) -> Tensor:
    """The features of some contacts. With long offsets, the last is kept for their chance."""
    columns = fields.contacts(axis, take)
    columns = columns + columns[:1] * bool(fields.far)
    return columns[0][:, None] if len(columns) == 1 else torch.stack(columns, dim=1)


def _contacts(fields: Fields, labels: Tensor, count: int, stretch: tuple[int, ...]) -> Contacts:
    """Where fragments meet within the tile."""
    pairs, places, pair = ops.grid_contacts(labels, count)
    rows = [_rows(fields, axis, partial(_take, own)) for axis, own in enumerate(places)]
    areas = [
        own.new_full((1,), face_area(stretch, k)).expand(len(own)) for k, own in enumerate(places)
    ]
    attr, length = segment_mean(torch.cat(rows), pair, torch.cat(areas), pairs.size(1))
    contacts = Contacts(pairs, length, attr)
    if fields.far:
        contacts = _with_far(contacts, fields, labels, count)
    pairs, length, attr = contacts
    first = int((pairs[0] == 0).sum())
    return Contacts(pairs[:, first:] - 1, length[first:], attr[first:])


def _with_far(contacts: Contacts, fields: Fields, labels: Tensor, count: int) -> Contacts:
    """Let the long affinities between two touching fragments have up to half of the say."""
    pairs, length, attr = contacts
    keys = torch.cat([pairs[0] * count + pairs[1], pairs.new_full((1,), count**2)])
    total, number = attr.new_zeros(2, len(keys), dtype=torch.float64)
    tile = whole(labels.shape)
    for offset, chance in fields.far:
        own = overlap(
            tile, tuple(slice(-k, n - k) for k, n in zip(offset, labels.shape, strict=True))
        )
        if 0 in shape_of(own):
            continue
        other = tuple(slice(s.start + k, s.stop + k) for s, k in zip(own, offset, strict=True))
        differs = labels[own] != labels[other]
        u, v = labels[own][differs].long(), labels[other][differs].long()
        pair = torch.searchsorted(keys, key := u.minimum(v) * count + u.maximum(v))
        pair = pair.masked_fill_(pick(keys, pair) != key, len(length))
        total.index_add_(0, pair, chance[own][differs].double())
        number += pair.bincount(minlength=len(keys))
    far = (total / number)[:-1].float().where(number[:-1] > 0, attr[:, 0])
    attr[:, 0].lerp_(far, (number[:-1] / (number[:-1] + length)).clamp(max=0.5).float())
    attr[:, -1] = far
    return contacts
