"""Which slices of a volume were labelled, when the others were left at 0."""

from typing import Any, NamedTuple

import numpy as np
import skimage
from numpy.typing import NDArray

from .arrays import as_ids
from .boxes import Box, shape_of

_JUMP = 4  # how many times more is labelled in a chosen slice than beside it


class Coverage(NamedTuple):
    """Marks on the slices along each axis. With none, everything was labelled."""

    marks: tuple[NDArray[np.bool_], ...] = ()
    chosen: bool = False
    """Whether the marked slices are the labelled ones, and not those that were skipped."""

    @classmethod
    def of(cls, labels: NDArray[Any]) -> "Coverage":
        """From one annotator's labels.

        If nearly all labels lie in runs of one or two slices, along any axes, only those were
        labelled. Otherwise blank slices were skipped, if the labels beside them stop abruptly.
        """
        if labels.ndim == 2:
            return cls()
        counts = [np.zeros(n) for n in labels.shape]
        for place, ids in enumerate(labels):
            marked = as_ids(ids, "`labels`") > 0
            counts[0][place] = marked.sum()
            counts[1] += marked.sum(axis=1)
            counts[2] += marked.sum(axis=0)
        thin = tuple(map(_thin_runs, counts))
        if (
            sum(own[run].sum() for own, run in zip(counts, thin, strict=True))
            > 0.9 * counts[0].sum()
        ):
            return cls(thin, True)
        return cls(tuple(_skipped(np.moveaxis(labels, k, 0), own) for k, own in enumerate(counts)))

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


def _skipped(slices: NDArray[Any], counts: NDArray[np.float64]) -> NDArray[np.bool_]:
    """The runs of blank slices beside one that is nearly full, or that cuts three objects."""
    runs, skipped = skimage.measure.label(counts == 0), np.zeros(len(counts), bool)
    padded = np.pad(runs, 1)
    for place in np.flatnonzero((counts > 0) & (padded[:-2] + padded[2:] > 0)).tolist():
        pieces = skimage.measure.label(as_ids(slices[place], "`labels`").clip(min=0)).max()
        crowded = pieces >= 3 and counts[place] > 0.7 * counts[counts > 0].mean()
        if crowded or counts[place] > 0.8 * slices[place].size:
            skipped |= (runs > 0) & np.isin(runs, padded[[place, place + 2]])
    return skipped
