"""The arguments of `Segmenter.fit`, checked and made into samples."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import as_array, choose_channels, model_channels
from .coverage import Coverage
from .grid import Grid, Runner, glimpse, survey
from .inputs import as_grid, beside
from .model import ImageConfig, settled
from .samples import Sample
from .stack import Stack
from .tiling import tile_side

_PLURALS = {"image": "images", "mask": "masks"}


def as_grids(
    start: ImageConfig | None,
    lists: dict[str, Iterable[Any] | None],
    labels: Iterable[Any],
    **shared: Any,
) -> tuple[list[Grid], list[Any]]:
    """From a list for each input of `as_grid` that is given, and its other arguments."""
    arrays = [x for x in (*lists.values(), labels) if isinstance(x, np.ndarray)]
    rank = len((shared["axes"] or "YX").upper().replace("C", ""))
    if len(arrays) > 1 and np.ndim(arrays[-1]) <= rank:
        raise ValueError("`images` and `labels` are lists: for one, pass [image] and [labels]")
    truths, given = list(labels), {k: list(v) for k, v in lists.items() if v is not None}
    for key, values in given.items():
        if not values or len(values) != len(truths):
            raise ValueError(
                f"got {len(values)} `{_PLURALS.get(key, key)}` and {len(truths)} `labels`"
            )
    grids = []
    for i, truth in enumerate(truths):
        inputs = {key: values[i] for key, values in given.items()}
        grids.append(as_grid(start, **inputs, **shared, labels=truth, name=f"`images[{i}]`"))
    return grids, truths


def samples_of(
    grids: list[Grid], truths: list[Any], ignore: int | None
) -> tuple[ImageConfig, list[Sample]]:
    """A model's settings for these inputs, and a sample for each labelled time point."""
    grids = [grid.load() for grid in grids]
    config, samples = _config(grids), []
    for i, (grid, truth) in enumerate(zip(grids, truths, strict=True)):
        for frame, labels, coverage in labelled_frames(grid, truth, ignore, f"`labels[{i}]`"):
            frame = survey(frame, config.channels, config.normalisation == "joint", Runner())
            samples.append(
                Sample.of(replace(frame, tile=tile_side(frame)), labels, ignore, coverage)
            )
    if not any(samples):
        raise ValueError("`labels` show no boundary to learn: nothing is labelled")
    return config, list(filter(None, samples))


def labelled_frames(
    grid: Grid, truth: Any, ignore: int | None, name: str
) -> Iterator[tuple[Grid, NDArray[Any], Coverage]]:
    """Each time point that is not blank, its labels [annotators, ...], and what they cover."""
    truth = truth if isinstance(truth, Stack) else as_array(truth)
    stack = beside(grid.lead, truth, name, "first").load()
    for time, frame in enumerate(frames := grid.frames()):
        labels = np.moveaxis(stack.at(time).read(), -1, 0)
        if len(frames) == 1 or labels.any():
            yield frame, labels, Coverage.of(labels[0], ignore, frame)


def _config(grids: list[Grid]) -> ImageConfig:
    first, channels = grids[0], 0
    if len({len(grid.shape) for grid in grids}) > 1:
        raise ValueError("some inputs are images and some are volumes: train a model for each")
    if first.image is not None:
        seen = [glimpse(grid.image) for grid in grids if grid.image is not None]
        channels = model_channels([choose_channels(x, first.chosen, False) for x in seen])
        if any(grid.alpha == "no" and grid.lead.channels == 4 for grid in grids):
            channels = 4
        if first.chosen is not None:
            channels = 3 if len(first.chosen) == 1 else len(first.chosen)
    config = ImageConfig(
        channels=channels,
        chosen_channels=None if first.chosen is None else list(first.chosen),
        normalisation="joint" if channels == 3 else "separate",
        spacing=first.spacing and list(first.spacing),  # type: ignore[arg-type]
        boundaries=first.boundaries is not None,
        offsets=None if first.offsets is None else [list(step) for step in first.offsets],
        invert=first.invert and first.boundaries is not None,
        boundary_channel=first.boundaries.channel if first.boundaries else None,
    )
    plain = len(first.shape) == 2 and not config.boundaries
    return config if plain else settled(config, len(first.shape))
