"""What `evaluate` compares, and its scores."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from skimage.measure import label

from .. import metrics
from ..image.arrays import UNLABELLED, as_ids, as_regions, on_background
from ..image.boxes import whole
from ..image.coverage import Coverage, labelled_times
from ..image.grid import Grid
from ..image.inputs import beside
from ..image.model import prepare
from ..image.segmenter import Segmenter
from ..image.sources import open_labels
from ..image.stack import Stack, guess_axes
from .grids import Case, GridOptions
from .options import CutOptions

Row = tuple[list[float], metrics.Matches]


class Frame(NamedTuple):
    """One time point."""

    found: NDArray[Any]
    ids: NDArray[Any]
    """[annotators, ...]"""
    zero: NDArray[np.bool_]
    """Where the stored label is 0, even if that is declared to be no data."""
    valid: NDArray[np.bool_] | None


def fresh_frames(
    case: Case, inputs: GridOptions, segmenter: Segmenter, cut: CutOptions
) -> Iterator[Frame]:
    grid, labels = inputs.read(case, segmenter.config)
    model, truths = segmenter._model_for(grid), _truths(case, grid.lead, labels)
    for frame, found, truth in zip(
        grid.frames(), segmenter._segment(grid, *astuple(cut)), truths, strict=True
    ):
        yield Frame(found, *truth, prepare(model, frame).values(whole(grid.shape))[2])


def finished_frames(case: Case, axes: str | None, background: bool) -> Iterator[Frame]:
    assert case.labels is not None
    data, stated, *_ = open_labels(case.lead)
    axes = axes.upper().replace("C", "") if axes else stated
    axes = axes or guess_axes(data.shape, str(case.lead), data.shape, None, True)
    (stack := Stack.of(data, axes, str(case.lead))).check_size()
    stack = stack.load()
    labels = beside(stack, open_labels(case.labels).stated(), str(case.labels), "first").load()
    mask = None
    if "mask" in case.files:
        mask = beside(
            stack, open_labels(case.files["mask"], masked=False).stated(), "`mask`"
        ).load()
    for time, truth in enumerate(_truths(case, stack, labels)):
        valid = Grid(mask=mask and mask.at(time)).values(whole(stack.shape))[2]
        found = as_ids(stack.at(time).read()[..., 0], str(case.lead)).clip(min=0)
        if background and found.min() == 0 and len(np.unique(found)) == 2:  # a binary mask
            found = label(found)
        yield Frame(found, *truth, valid)


def labelled_parts(
    frames: Sequence[Frame], ignore_label: int | None
) -> tuple[list[Frame], list[str]]:
    """What was labelled of one file, and in words what that leaves out."""
    parts: list[Frame] = []
    notes = []
    times = labelled_times([frame.ids for frame in frames], ignore_label)
    for frame in compress(frames, times):
        coverage = Coverage.of(frame.ids[0], ignore_label)
        parts += _labelled_slices(frame, coverage)
        if note := coverage.describe():
            seen = frame.found[coverage.seen(whole(frame.found.shape))]
            unseen = np.setdiff1d(frame.found, np.append(seen, 0))
            notes.append(f"{note}, so {len(unseen)} segments that lie elsewhere are not scored")
    if skipped := [time for time, labelled in enumerate(times) if not labelled]:
        notes.append(f"the time points {skipped} count as unlabelled, and are not scored")
    return parts, notes


def _labelled_slices(frame: Frame, coverage: Coverage) -> Iterator[Frame]:
    """The frame less its skipped slices, or each of its few labelled slices as an image."""
    found, ids, zero, valid = frame
    if not coverage.chosen:
        seen = coverage.seen(whole(found.shape)) & (True if valid is None else valid)
        yield frame._replace(valid=None if seen.all() else seen)
    for axis, marks in enumerate(coverage.marks if coverage.chosen else ()):
        for place in np.flatnonzero(marks):
            cut: Any = (*[slice(None)] * axis, place)
            truth = ids[(slice(None), *cut)], zero[(slice(None), *cut)]
            yield Frame(label(found[cut]), *truth, valid if valid is None else valid[cut])


def score(frame: Frame, ignore_label: int | None, background: bool, iou: float) -> Row:
    found, ids, zero, valid = frame
    truth = as_regions(ids, found.shape, ignore_label, "the labels")
    # An unlabelled 0 still counts here, or objects that flood the background would match.
    objects = on_background(truth, zero & background)
    if valid is not None:
        truth[:, ~valid] = objects[:, ~valid] = UNLABELLED
    matches = metrics.match_objects(found, objects, iou, 0 if background else None)
    if label(found == 0, return_num=True)[1] > 1:  # a background, whose pieces are all 0
        truth = np.where(truth >= 0, objects, truth)
    count = len(np.unique(found[found > 0] if background else found))
    return _region_scores(found, truth, count), matches


def score_shape(found: NDArray[Any], truth: NDArray[Any], iou: float) -> Row:
    """For a cloud or a mesh, whose labels have no background."""
    scores = _region_scores(found, truth, len(np.unique(found[found > 0])))
    return scores, metrics.match_objects(found, truth, iou, None)


def _region_scores(found: NDArray[Any], truth: NDArray[Any], count: int) -> list[float]:
    return [*metrics.compare(found, truth), *metrics.split_and_merge(found, truth), count]


def summary(rows: list[Row]) -> dict[str, float]:
    """The means of the region scores, and F1 over all objects."""
    regions, counts = zip(*rows, strict=True)
    names = *metrics.Scores._fields, "vi_split", "vi_merge", "segments"
    scores = dict(zip(names, np.mean(regions, axis=0).tolist(), strict=True))
    matches = metrics.Matches(*np.sum(counts, axis=0).tolist())
    scores |= {name: getattr(matches, name) for name in ("f1", "precision", "recall")}
    return {name: round(value, 6) for name, value in scores.items()} | {"images": len(rows)}


def _truths(case: Case, lead: Stack, labels: Stack) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    assert case.labels is not None
    stored = Stack(open_labels(case.labels, masked=False).data, labels.axes).load()
    for time in range(lead.length("T")):
        ids, plain = (np.moveaxis(stack.at(time).read(), -1, 0) for stack in (labels, stored))
        yield ids, plain == 0
