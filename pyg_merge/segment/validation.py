"""Holding examples out, and choosing a threshold on them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from ..graph.overlaps import Overlaps
from ..graph.regions import RegionTable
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

    @property
    def score(self) -> float:
        """What training selects by: covering, steadied by VI, which varies five times as much."""
        return self.covering - 0.2 * self.vi


def hold_out(
    examples: Sequence[Example],
    split: Callable[[Example], tuple[Example, Example] | None],
    rng: np.random.Generator,
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and about a tenth to score on.

    Of a few examples, `split` holds out a part of each, if it can. One that is too small for that
    has to serve for both.
    """
    if len(examples) < FEW and all(parts := [split(example) for example in examples]):
        training, held_out = zip(*filter(None, parts), strict=True)
        return list(training), list(held_out)
    count = min(round(max(len(examples) / 10, 0.55 * len(examples) ** 0.5)), _MOST)
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    return shuffled[count:] or shuffled, shuffled[:count]


def validate(model: Model, examples: Iterable[Labelled]) -> Validation:
    """Find the best threshold for described examples."""
    curves, regions = [], 0.0
    for graph, truth in examples:
        hierarchy = model.hierarchy(RegionGraph(graph, graph.size))
        regions += len(truth.entries[1].unique()) / truth.num_annotators
        cuts = (_overlaps(truth, hierarchy.cut(t).cpu().numpy()) for t in _THRESHOLDS)
        curves.append([(table.covering(), table.variation_of_information()) for table in cuts])
    means = np.mean(curves, axis=0).tolist()
    rows = [Validation(t, *mean) for t, mean in zip(_THRESHOLDS.tolist(), means, strict=True)]
    # Few regions give a jagged or flat curve. Then the middle of a plateau is safer than a spike,
    # and the usual threshold safer than a far one, above all a lower one: a few examples rarely
    # show the wrong merge that ruins a result.
    offset = _THRESHOLDS - type(model.config).threshold
    doubt = np.where(offset < 0, 60, 4) * offset**2 / regions
    smooth = gaussian_filter1d([row.score for row in rows], 1.5, mode="nearest")
    return rows[(smooth - doubt).argmax()]


def _overlaps(truth: RegionTable, segment: NDArray[np.int64]) -> Overlaps:
    """One table in which each annotator has an equal share, and a copy of the segments."""
    (fragment, region), count = truth.entries.cpu().numpy(), truth.count.cpu().numpy()
    annotator = truth.annotator.cpu().numpy()[region]
    share = count / np.bincount(annotator, count)[annotator]
    return Overlaps.of(region, segment[fragment] * truth.num_annotators + annotator, share)
