"""The fields for a tile from the user's own boundary map or affinities."""

import torch
from torch import Tensor

from ..graph.graph import Graph
from ..ops import pick
from ..segment.model import AverageLinkage
from .boxes import Box, crop, widen, with_axis, within
from .fields import Fields, Maps, Take, shifted, smooth, strength_of
from .grid import Grid, Offsets

_MARGIN = 3
_WALL = 0.6
_LEVELS = (0.1, 0.5, 0.9)


class BasinLinkage(AverageLinkage):
    """Average linkage, in which a basin that lies within a wall first joins its best neighbour.

    Nodes have their lowest strength, and their place, which breaks ties: through a tie, such a
    basin would join the cells on both sides.
    """

    def forward(self, graph: Graph) -> Tensor:
        chance, (u, v) = super().forward(graph), graph.pairs
        walled = graph.x[:, 0] > _WALL
        if not walled.any():
            return chance
        smaller = u.where(pick(graph.size, u) <= pick(graph.size, v), v)
        lone = pick(walled, smaller) & (pick(graph.size, u) != pick(graph.size, v))
        return (0.95 + 0.04 * chance).where(lone, chance)


def feature_counts(channels: int) -> tuple[int, int]:
    """How many features `map_fields` gives to nodes and to contacts, with an image's `channels`."""
    return 1 + len(_LEVELS) + 2 * channels, 5 + len(_LEVELS) + 2 * (channels > 0)


def map_fields(grid: Grid, tile: Box, device: torch.device, learned: bool) -> Fields:
    """Two pixels of a map are apart if either is on a boundary, however thin that is.

    Only a `learned` scorer needs more features than that chance.
    """
    seen = widen(tile, _MARGIN, grid.box)
    image, maps, valid = grid.read(seen)
    assert maps is not None
    maps, place, far, walls = maps.to(device), within(tile, seen), [], None
    if grid.offsets is None:
        level, strength = maps[0], smooth(maps[0], grid.stretch)
    else:
        chances = [_unit_map(maps, grid.offsets, axis) for axis in range(len(tile))]
        level = strength = strength_of(chances, grid.stretch)
        # Smoothing blurs a wall between two pixels, but no basin should cross it.
        walls = torch.stack([x[place] > (2 * strength[place]).clamp_(min=0.5) for x in chances])
        far = [(o, maps[k][place]) for k, o in enumerate(grid.offsets) if sum(map(abs, o)) > 1]
    nodes, brightness = [], None
    if learned:
        parts = [level[None], *(_above(level, step)[None] for step in _LEVELS)]
        if image is not None:
            image = image.to(device)
            parts, brightness = [*parts, image, image.abs()], image.mean(0)
        nodes = [Maps(torch.cat([crop(part, place) for part in parts]))]

    def contacts(axis: int, take: Take) -> list[Tensor]:
        def sides(values: Tensor) -> tuple[Tensor, Tensor]:
            span = place[axis]
            if span.start == 0:  # nothing lies before
                values = torch.cat([values.narrow(axis, 0, 1), values], axis)
                span = slice(1, span.stop + 1)
            here, before = (with_axis(place, axis, span.start - k, span.stop - k) for k in (0, 1))
            return values[here], values[before]

        pair = sides(level)
        chance = take(torch.maximum(*pair) if grid.offsets is None else chances[axis][place])
        if not learned:
            return [chance]
        weaker, blurred = take(torch.minimum(*pair)), take(torch.add(*sides(strength))) / 2
        across = torch.full_like(chance, float(axis == 0 and len(tile) == 3))
        rows = [chance, weaker, blurred, chance.logit(0.01) / 4, across]
        rows += [_above(chance, step) for step in _LEVELS]
        if brightness is not None:
            one, other = map(take, sides(brightness))
            rows += [(one + other) / 2, (one - other).abs()]
        return rows

    mask = None if valid is None else torch.from_numpy(valid[place]).to(device)
    return Fields(strength[place].contiguous(), nodes, contacts, mask, None, far, walls)


def _above(values: Tensor, level: float) -> Tensor:
    """A soft step, whose mean is the share of the values above a level."""
    return ((values - level) * 5 + 0.5).clamp(0, 1)


def _unit_map(maps: Tensor, offsets: Offsets, axis: int) -> Tensor:
    """The chance of a boundary between each pixel and the one before it along an axis."""
    found = [
        maps[k] if offset[axis] < 0 else shifted(maps[k], axis, -1)
        for k, offset in enumerate(offsets)
        if abs(offset[axis]) == sum(map(abs, offset)) == 1
    ]
    # Where there is no pixel before, tools store anything.
    chance = torch.stack(found).mean(0)
    chance.select(axis, 0).copy_(chance.select(axis, min(1, chance.size(axis) - 1)))
    return chance
