"""Blocks, which are cubes of whole tiles, and the ids of their fragments."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..image.boxes import Box, cells, overlap, within
from ..image.grid import Grid
from ..image.tiling import tile_counts

BITS = 24
"""A fragment's id is its tile's number, and then this many bits for its place in that tile.

So ids are in the order of the nodes of a run in memory. A cluster has the id of its first fragment,
and belongs to that one's block.
"""


@dataclass(frozen=True)
class Layout:
    """The blocks of a surveyed grid, each `span` tiles long."""

    grid: Grid
    span: int

    @cached_property
    def blocks(self) -> list[Box]:
        return cells(self.grid.box, self.span * self.grid.tile)

    @cached_property
    def counts(self) -> list[int]:
        return tile_counts(self.grid)

    def tiles(self, box: Box) -> dict[int, Box]:
        """Those that overlap a box, by their numbers."""
        side, inside = self.grid.tile, within(overlap(box, self.grid.box), self.grid.box)
        ranges = [range(s.start // side, -(-s.stop // side) * (s.stop > s.start)) for s in inside]
        return {
            int(np.ravel_multi_index(place, self.counts)): tuple(
                slice(s.start + k * side, min(s.start + (k + 1) * side, s.stop))
                for k, s in zip(place, self.grid.box, strict=True)
            )
            for place in itertools.product(*ranges)
        }

    def step(self, axis: int) -> int:
        """By how much the number of the next tile along an axis is higher."""
        return math.prod(self.counts[axis + 1 :])

    def block(self, box: Box) -> int:
        """The number of the block that starts where this box does."""
        return int(self._blocks_of_tiles[next(iter(self.tiles(box)))])

    def owner(self, ids: Tensor) -> Tensor:
        return self._blocks_of_tiles[ids >> BITS]

    @cached_property
    def _blocks_of_tiles(self) -> Tensor:
        places = np.indices(self.counts).reshape(len(self.counts), -1) // self.span
        return torch.from_numpy(np.ravel_multi_index(tuple(places), tuple(places[:, -1] + 1)))
