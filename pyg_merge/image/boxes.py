"""Boxes of pixels, as tuples of slices with a start and a stop."""

import itertools
from collections.abc import Sequence
from typing import Any

Box = tuple[slice, ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, int(n)) for n in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(s.stop - s.start for s in box)


def cells(box: Box, side: int) -> list[Box]:
    """The box cut into cubes from its first corner, in raster order.

    >>> [shape_of(cell) for cell in cells(whole((3, 5)), 4)]
    [(3, 4), (3, 1)]
    """
    parts = ([slice(k, min(k + side, s.stop)) for k in range(s.start, s.stop, side)] for s in box)
    return list(itertools.product(*parts))


def overlap(one: Box, other: Box) -> Box:
    starts = (max(a.start, b.start) for a, b in zip(one, other, strict=True))
    ends = zip(starts, one, other, strict=True)
    return tuple(slice(start, max(min(a.stop, b.stop), start)) for start, a, b in ends)


def widen(box: Box, margin: int, limits: Box) -> Box:
    return overlap(tuple(slice(s.start - margin, s.stop + margin) for s in box), limits)


def within(box: Box, outer: Box) -> Box:
    """Where `box` lies in an array that holds `outer`."""
    ends = zip(box, outer, strict=True)
    return tuple(slice(s.start - o.start, s.stop - o.start) for s, o in ends)


def moved(box: Box, outer: Box) -> Box:
    """The opposite of `within`."""
    ends = zip(box, outer, strict=True)
    return tuple(slice(s.start + o.start, s.stop + o.start) for s, o in ends)


def crop(values: Any, box: Box) -> Any:
    """A box of an array's last axes."""
    return values[(..., *box)]


def with_axis(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])
