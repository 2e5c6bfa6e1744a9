"""Holding examples out, and choosing a threshold on them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np
import scipy
from numpy.typing import NDArray

from ..graph.overlaps import Overlaps
from ..graph.regions import RegionTable
from ..metrics import Matches
from .model import Model
from .region_graph import Labelled, RegionGraph

Example = TypeVar("Example")

FEW = 5
_MOST = 40
_THRESHOLDS = np.arange(0.1, 0.86, 0.05).round(2)


class Validation(NamedTuple):
    """The chosen threshold, and the mean scores there on the held-out data."""

    threshold: float
    covering: float
    vi: float
    f1: float | None = None
    """For objects on a background, their F1 at an IoU of 0.5."""

    @property
    def score(self) -> float:
        """What training selects by: F1, or covering steadied by VI, which varies more."""
        regions = self.covering - 0.1 * self.vi
        return regions if self.f1 is None else self.f1 + 0.1 * regions


def hold_out(
    examples: Sequence[Example],
    split: Callable[[Example], tuple[Example, Example] | None],
    has_boundary: Callable[[Example], bool],
    rng: np.random.Generator,
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and about a tenth to score on.

    Only an example with a boundary can tell a good model from one that merges everything. Of a few
    of those, `split` holds out a part of each, if it can. A single one may have to serve for both.
    """
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    marks = [has_boundary(example) for example in shuffled]
    useful = list(compress(shuffled, marks))
    plain = [example for example, mark in zip(shuffled, marks, strict=True) if not mark]
    if not useful:
        raise ValueError("the labels show no boundary to learn: nothing has two labelled regions")
    if len(useful) < FEW and all(parts := [split(example) for example in useful]):
        training, held_out = zip(*filter(None, parts), strict=True)
        return [*training, *plain], list(held_out)
    count = min(round(max(len(useful) / 10, 0.55 * len(useful) ** 0.5)), _MOST)
    return (useful[count:] or useful) + plain, useful[:count]


def validate(model: Model, examples: Iterable[Labelled]) -> Validation:
    """Find the best threshold for described examples."""
    curves, regions = [], 0.0
    for graph, truth in examples:
        hierarchy = model.hierarchy(RegionGraph(graph, graph.size))
        regions += _regions_that_count(truth, model.config.background)
        curves.append([_measure(truth, hierarchy.cut(t).cpu().numpy()) for t in _THRESHOLDS])
    rows = [
        Validation(t, covering, vi, Matches(*counts).f1 if model.config.background else None)
        for t, (covering, vi, *counts) in zip(
            _THRESHOLDS.tolist(), np.mean(curves, axis=0).tolist(), strict=True
        )
    ]
    # Few regions give a jagged or flat curve. Then the middle of a plateau is safer than a spike,
    # and the usual threshold safer than a far one.
    doubt = model.config.doubt(_THRESHOLDS) / regions
    smooth = scipy.ndimage.gaussian_filter1d([row.score for row in rows], 1.5, mode="nearest")
    return rows[(smooth - doubt).argmax()]


def _regions_that_count(truth: RegionTable, objects: bool) -> float:
    """Per annotator. In F1 all count alike, but covering rests on the few large ones."""
    area = np.bincount(truth.entries[1].cpu().numpy(), truth.count.cpu().numpy())
    count = np.count_nonzero(area) if objects else area.sum() ** 2 / np.square(area).sum()
    return float(count) / truth.num_annotators


def _measure(truth: RegionTable, cut: NDArray[np.int64]) -> list[float]:
    """Covering, VI and `Overlaps.matches`, if each annotator's first region is the background.

    They come from one table in which each annotator has an equal share, and a copy of the segments.
    A further row of `truth` is the background that was found.
    """
    (fragment, region), count = truth.entries.cpu().numpy(), truth.count.cpu().numpy()
    annotators, copies = truth.annotator.cpu().numpy(), truth.num_annotators
    annotator, segment = annotators[region], np.append(cut + 1, 0)[fragment]
    share = count / np.bincount(annotator, count)[annotator]
    table = Overlaps.of(region, segment * copies + annotator, share)
    is_object = np.diff(annotators, prepend=-1)[table.region] == 0
    matches = table.matches(is_object, table.segment >= copies)
    return [table.covering(), table.variation_of_information(), *matches]
