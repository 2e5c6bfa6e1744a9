"""Measures of how well a segmentation agrees with the true regions.

Each takes `segments`, integer labels of any shape, and `truth`, of the same shape or with a first
axis of annotators. Negative true labels are left out. Results are means over the annotators.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .graph.overlaps import Overlaps


class Scores(NamedTuple):
    """All the measures. `vi` and `are` are errors, and the others are best at 1."""

    covering: float
    pri: float
    """The probabilistic Rand index: the share of pairs on which both labellings agree."""
    vi: float
    ari: float
    """The adjusted Rand index, which is 0 for chance agreement."""
    asa: float
    are: float


class Matches(NamedTuple):
    """Counts of objects, summed over the annotators. Add up several images' to pool them."""

    matched: int
    true: int
    found: int

    @property
    def precision(self) -> float:
        """The share of the found objects that match a true one."""
        return self.matched / self.found if self.found else float(self.true == 0)

    @property
    def recall(self) -> float:
        """The share of the true objects that are matched."""
        return self.matched / self.true if self.true else 1.0

    @property
    def f1(self) -> float:
        """Their harmonic mean."""
        return 2 * self.matched / (self.true + self.found) if self.true + self.found else 1.0


def match_objects(
    segments: ArrayLike, truth: ArrayLike, iou: float = 0.5, background: int | None = 0
) -> Matches:
    """Match objects whose intersection over union is above `iou`, which is 0.5 or more.

    The `background` label is no object, on either side. Unlike covering, this fails a blank result.

    >>> matches = match_objects([0, 1, 1, 0, 0, 0], [0, 4, 4, 0, 9, 9])
    >>> matches.precision, matches.recall
    (1.0, 0.5)
    """
    if not 0.5 <= iou < 1:
        raise ValueError(f"`iou` must be at least 0.5 and below 1, not {iou}")
    tables = _tables(segments, truth, background)
    counts = [table.matches(table.region > 0, table.segment > 0, iou) for table in tables]
    return Matches(*np.sum(counts, axis=0).tolist())


def split_and_merge(segments: ArrayLike, truth: ArrayLike) -> tuple[float, float]:
    """The two parts of VI, in bits: from cutting true regions apart, and from joining them."""
    split, merge = np.mean([table.split_and_merge() for table in _tables(segments, truth)], axis=0)
    return float(split), float(merge)


def compare(segments: ArrayLike, truth: ArrayLike) -> Scores:
    """All the measures of `Scores` at once.

    >>> scores = compare([0, 0, 1, 1], [5, 5, 5, 5])
    >>> scores.covering, scores.vi, scores.asa
    (0.5, 1.0, 1.0)
    """
    rows = [
        (
            t.covering(),
            t.rand_index(),
            t.variation_of_information(),
            t.adjusted_rand_index(),
            t.achievable_accuracy(),
            t.adapted_rand_error(),
        )
        for t in _tables(segments, truth)
    ]
    return Scores(*np.mean(rows, axis=0).tolist())


def covering(segments: ArrayLike, truth: ArrayLike) -> float:
    """Each true region's best intersection over union with a segment, weighted by its area."""
    return _mean(Overlaps.covering, segments, truth)


def variation_of_information(segments: ArrayLike, truth: ArrayLike) -> float:
    """VI: the entropy of each labelling given the other, summed, in bits."""
    return _mean(Overlaps.variation_of_information, segments, truth)


def achievable_accuracy(segments: ArrayLike, truth: ArrayLike) -> float:
    """ASA: the accuracy if each segment took the true label of most of its pixels."""
    return _mean(Overlaps.achievable_accuracy, segments, truth)


def adapted_rand_error(segments: ArrayLike, truth: ArrayLike) -> float:
    """One minus the F-score of the pairs that share a segment, as in the ISBI 2012 challenge."""
    return _mean(Overlaps.adapted_rand_error, segments, truth)


def _tables(
    segments: ArrayLike, truth: ArrayLike, background: int | None = None
) -> Iterator[Overlaps]:
    """One for each annotator who labelled anything. Only the `background` has the id 0 in them."""
    found, true = np.asarray(segments), np.asarray(truth)
    if found.dtype.kind not in "biu" or true.dtype.kind not in "biu":
        raise ValueError(f"labels must be integers, not {found.dtype} and {true.dtype}")
    if found.shape not in (true.shape, true.shape[1:]):
        raise ValueError(
            f"`truth` must have the shape of `segments`, {list(found.shape)}, with or without a "
            f"first axis of annotators, not {list(true.shape)}"
        )
    if not (true >= 0).any():
        raise ValueError("`truth` has no labels")
    found = _renumber(found.ravel(), background)
    for labels in true.reshape(-1, found.size):
        if (known := labels >= 0).any():
            yield Overlaps.of(
                _renumber(labels[known], background), found[known], np.ones(known.sum())
            )


def _renumber(labels: NDArray[np.integer], background: int | None) -> NDArray[np.int64]:
    small = labels.min() >= 0 and labels.max() < labels.size
    ids = (labels.astype(np.int64) if small else np.unique(labels, return_inverse=True)[1]) + 1
    return ids if background is None else ids * (labels != background)


def _mean(measure: Callable[[Overlaps], float], segments: ArrayLike, truth: ArrayLike) -> float:
    return float(np.mean([measure(table) for table in _tables(segments, truth)]))
