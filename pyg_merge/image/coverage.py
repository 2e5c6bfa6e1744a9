"""Which slices and time points were labelled, when the others were left at 0."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import skimage
from numpy.typing import NDArray

from .arrays import as_ids
from .boxes import Box, shape_of, whole, with_axis
from .grid import Grid

_JUMP = 4  # how many times more is labelled in a chosen slice than beside it
_FULL = 0.8  # the labelled share of a slice that has no background
_SPECK = 25  # pixels: a smaller object may well lie within two slices


class Coverage(NamedTuple):
    """Marks on the slices along each axis. With none, everything was labelled."""

    marks: tuple[NDArray[np.bool_], ...] = ()
    chosen: bool = False
    """Whether the marked slices are the labelled ones, and not those that were skipped."""

    @classmethod
    def of(
        cls, labels: NDArray[Any], ignore: int | None = None, grid: Grid | None = None
    ) -> "Coverage":
        """From one annotator's labels.

        If nearly all labels lie in a few runs of one or two slices, along any axes, only those were
        labelled. Otherwise blank slices were skipped, if they lie beside one that is nearly full.

        Training gives the `grid`. It loses little by leaving out a background, so it also takes
        blank slices for skipped where objects seem to be cut off.
        """
        if labels.ndim == 2:
            return cls()
        counts = [np.zeros((2, n)) for n in labels.shape]  # of what is known, and of objects
        for place, stored in enumerate(labels):
            ids = _ids(stored, ignore)
            marked = np.stack([ids >= 0, ids > 0])
            counts[0][:, place] = marked.sum(axis=(1, 2))
            counts[1] += marked.sum(axis=2)
            counts[2] += marked.sum(axis=1)
        known, objects = zip(*counts, strict=True)
        if thin := _chosen(known):  # the others are marked as unlabelled, so these 0s are meant
            return cls(thin, True)
        if (thin := _chosen(objects)) and not _are_specks(labels, ignore, thin):
            return cls(thin, True)
        return cls(tuple(_skipped(labels, ignore, grid, *own) for own in enumerate(objects)))

    def seen(self, box: Box) -> NDArray[np.bool_]:
        marked = np.zeros(shape_of(box), bool)
        for axis, marks in enumerate(self.marks):
            np.moveaxis(marked, axis, 0)[marks[box[axis]]] = True
        return marked if self.chosen else ~marked

    def describe(self) -> str | None:
        if not (count := sum(int(marks.sum()) for marks in self.marks)):
            return None
        return (
            f"only {count} slices count as labelled"
            if self.chosen
            else f"{count} blank slices count as unlabelled"
        )


def labelled_times(frames: Sequence[NDArray[Any]], ignore: int | None) -> list[bool]:
    """Which time points to score. Blank ones show a background, unless the labels have none or
    lie in a few runs of one or two time points."""
    ids = (_ids(labels, ignore) for labels in frames)
    known, objects = np.array([[(own >= 0).mean(), (own > 0).mean()] for own in ids]).T
    used = objects > 0
    sparse = used.any() and (objects[used].min() > _FULL or _chosen([1.0 * used]))
    return (used if sparse and known.all() else (known > 0) | ~known.any()).tolist()


def _ids(labels: NDArray[Any], ignore: int | None) -> NDArray[np.int64]:
    ids = as_ids(labels, "`labels`")
    return ids if ignore is None else np.where(ids == ignore, -1, ids)


def _chosen(counts: Sequence[NDArray[np.float64]]) -> tuple[NDArray[np.bool_], ...]:
    """The thin runs along each axis, if they hold nearly all labels, and are no mere chance."""
    thin = tuple(map(_thin_runs, counts))
    thin = tuple(
        run & (run.mean() <= 1 / 3 or skimage.measure.label(run).max() > 2) for run in thin
    )
    held = sum(own[run].sum() for own, run in zip(counts, thin, strict=True))
    return thin if held > 0.9 * counts[0].sum() else ()


def _are_specks(labels: NDArray[Any], ignore: int | None, marks: Sequence[NDArray[Any]]) -> bool:
    planes = (labels.take(k, axis) for axis, own in enumerate(marks) for k in np.flatnonzero(own))
    return all(np.bincount(_pieces(x, ignore).ravel())[1:].max() < _SPECK for x in planes)


def _pieces(plane: NDArray[Any], ignore: int | None) -> NDArray[np.int64]:
    return skimage.measure.label(_ids(plane, ignore).clip(min=0))


def _thin_runs(counts: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The runs of one or two slices with far more labelled pixels than the slices beside them.

    >>> np.flatnonzero(_thin_runs(np.array([0, 9, 0, 9, 9, 0, 9, 9, 9]))).tolist()
    [1, 3, 4]
    """
    marks, padded = np.zeros(len(counts), bool), np.pad(counts, 1)
    for length in range(1, min(3, len(counts))):
        for start in range(len(counts) - length + 1):
            run = slice(start, start + length)
            marks[run] |= counts[run].min() > _JUMP * max(padded[start], padded[run.stop + 1])
    return marks


def _skipped(
    labels: NDArray[Any], ignore: int | None, grid: Grid | None, axis: int, counts: NDArray[Any]
) -> NDArray[np.bool_]:
    """The runs of blank slices beside one that is nearly full, or whose objects are cut off."""
    runs, skipped = skimage.measure.label(counts == 0), np.zeros(len(counts), bool)
    for edge in np.flatnonzero(np.diff(counts > 0)).tolist():
        last, blank = (edge, edge + 1) if counts[edge] else (edge + 1, edge)
        plane = np.moveaxis(labels, axis, 0)[last]
        cut = counts[last] > _FULL * plane.size
        if not cut and grid is not None and counts[last] > 0.7 * counts[counts > 0].mean():
            cut = _go_on(_pieces(plane, ignore), grid, axis, last, blank)
        skipped |= cut & (runs == runs[blank])
    return skipped


def _go_on(pieces: NDArray[np.int64], grid: Grid, axis: int, last: int, blank: int) -> bool:
    """Whether the objects of the `last` slice keep half of their contrast in the `blank` one.

    If they show none, it is whether there are three, which would hardly end together.
    """
    inside, sides = pieces.ravel() > 0, []
    for place in (last, blank):
        image, maps, _ = grid.values(with_axis(whole(grid.shape), axis, place, place + 1))
        values = (maps if image is None else image).reshape(len(inside), -1).astype(np.float64)
        sides.append((values[inside].mean(0) - values[~inside].mean(0), values[~inside].std(0)))
    (before, noise), (after, _) = sides
    if not (clear := np.abs(before) > noise).any():
        return bool(pieces.max() >= 3)
    return bool((after[clear] / before[clear]).max() > 0.5)
