"""Labelled images and volumes. They stay as they are stored, and training reads parts of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .arrays import UNLABELLED, as_ids, as_regions, on_background
from .boxes import Box, cells, moved, shape_of, widen, with_axis, within
from .coverage import Coverage
from .crops import Example, Regions
from .grid import Grid
from .network_fields import HALO, SLAB_REACH, slab

_NARROWEST = {2: 40, 3: 8}
_ALL = Coverage()
_SLICE_SIDE = 384
_SOLID = 0.7  # the least share of labelled voxels in a slice whose neighbours in it are labelled


@dataclass(frozen=True, eq=False)
class Sample:
    """The `box` of a surveyed grid, and its labels."""

    grid: Grid
    labels: NDArray[Any]
    """[annotators, ...] for the whole grid."""
    ignore: int | None = None
    ground: int | None = None
    """What marks the background: 0, -1 for the unlabelled area, or None if there is none."""
    coverage: Coverage = _ALL

    @classmethod
    def of(
        cls, grid: Grid, labels: NDArray[Any], ignore: int | None, coverage: Coverage
    ) -> Sample | None:
        """The labelled part of a grid, if there is one."""
        sample = cls(grid, labels, ignore, None, coverage)
        if 0 in shape_of(grid.box):
            return None
        if len(grid.box) == 2:
            return sample if sample.known[0].any() else None
        used = [np.flatnonzero(counts[0]) for counts in sample.known]
        if not len(used[0]):
            return None
        box = moved(tuple(slice(int(at[0]), int(at[-1]) + 1) for at in used), grid.box)
        return sample.window(widen(box, HALO[3], grid.box))

    @property
    def box(self) -> Box:
        return self.grid.box

    def window(self, box: Box) -> Sample:
        return replace(self, grid=replace(self.grid, box=box))

    def ids(self, box: Box) -> tuple[NDArray[np.int64], Any]:
        """The labels in a box, with -1 for none, and the pixels on which they could be."""
        ids, valid = as_ids(self.labels[(slice(None), *box)], "`labels`"), self.grid.values(box)[2]
        seen = self.coverage.seen(box) & (True if valid is None else valid)
        ids[(ids < 0) | (ids == self.ignore) | ~seen] = UNLABELLED
        return ids, seen

    def regions(self, box: Box) -> Regions:
        """As `as_regions` gives them. With a `ground`, that is region 0."""
        ids, seen = self.ids(box)
        regions = as_regions(ids, ids.shape[1:], None, "`labels`")
        if self.ground is None:
            return regions
        return on_background(regions, (ids == self.ground) & seen)

    @cached_property
    def known(self) -> list[NDArray[np.int64]]:
        """For each axis and slice, the labelled pixels, and those with a labelled one next to them
        along each axis in turn."""
        axes = range(len(self.box))
        counts = [np.zeros((1 + len(axes), n), np.int64) for n in shape_of(self.box)]
        for box in cells(self.box, 2048 if len(axes) == 2 else 128):
            known = (self.ids(box)[0] >= 0).any(axis=0)
            for row, marks in enumerate([known, *(known & np.roll(known, 1, k) for k in axes)]):
                for axis, span in enumerate(within(box, self.box)):
                    counts[axis][row, span] += marks.sum(axis=tuple(set(axes) - {axis}))
        return counts

    def has_boundary(self) -> bool:
        """Whether an annotator has labelled two regions."""
        boxes = (
            self.slices()
            if self.is_sparse()
            else cells(self.box, 8192 if len(self.box) == 2 else 128)
        )
        return any(self.regions(box).max() > 0 for box in boxes)

    def split(self) -> tuple[Sample, Sample] | None:
        """Cut a fifth of the labels off the longest side, if both parts show a boundary."""
        axis = int(np.argmax(np.multiply(shape_of(self.box), self.grid.stretch)))
        labelled, span = self.known[axis][0].cumsum(), self.box[axis]
        cut = span.start + int(np.searchsorted(labelled, 0.8 * labelled[-1]))
        if min(cut - span.start, span.stop - cut) < _NARROWEST[len(self.box)]:
            return None
        first, second = (
            self.window(with_axis(self.box, axis, *ends))
            for ends in ((span.start, cut), (cut, span.stop))
        )
        thin = len(self.box) == 2 and min(shape_of(self.box)) < _NARROWEST[2]
        return (
            (first, second) if not thin and first.has_boundary() and second.has_boundary() else None
        )

    def is_sparse(self) -> bool:
        """Whether it is a volume that is labelled slice by slice."""
        total, *pairs = self.known[0].sum(axis=1)
        return len(self.box) == 3 and min(pairs) < _SOLID * total

    def slices(self) -> list[Box]:
        """The image, or the slices of a volume along any axis in which labels cover areas."""
        if len(self.box) == 2:
            return [self.box]
        boxes: list[Box] = []
        for axis, (counts, span) in enumerate(zip(self.known, self.box, strict=True)):
            solid = np.delete(counts[1:], axis, axis=0).min(axis=0) > _SOLID * counts[0]
            if min(np.delete(shape_of(self.box), axis)) >= min(
                _NARROWEST[3], *shape_of(self.box)[1:]
            ):
                for place in (np.flatnonzero(solid) + span.start).tolist():
                    boxes += cells(with_axis(self.box, axis, place, place + 1), _SLICE_SIDE)
        return boxes

    def example(self, box: Box) -> Example:
        """One of the `slices`, for the network."""
        regions = self.regions(box)
        if len(box) == 2:
            return Example(self._image(box), regions)
        normal, stretch = shape_of(box).index(1), self.grid.stretch
        seen = with_axis(box, normal, *widen(box, SLAB_REACH, self.box)[normal].indices(2**62)[:2])
        image, place = self._image(seen).movedim(normal + 1, 0), within(box, seen)[normal]
        image = torch.cat([image[place], slab(image.mean(1), place, stretch[normal])], dim=1)[0]
        return Example(image, regions.squeeze(normal + 1), stretch[:normal] + stretch[normal + 1 :])

    def _image(self, box: Box) -> torch.Tensor:
        image = self.grid.read(box).image
        assert image is not None
        return image
