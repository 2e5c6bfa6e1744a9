"""Training a model: the two stages, held-out images, and the best model so far."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from tqdm import tqdm

from .. import metrics
from .crops import Example
from .merger_training import train_merger
from .model import Model
from .network_training import train_network

_HELD_OUT_SHARE = 0.1
_HELD_OUT_LIMIT = 40
_CHECKS = (0.01, 0.1, 0.3, 0.6, 1.0)  # the shares of the first stage after which it is scored
_THRESHOLDS = np.arange(0.1, 0.86, 0.05).round(2)
_SAMPLE = 10_000


class Validation(NamedTuple):
    """The chosen threshold, and the mean scores there on the held-out images."""

    threshold: float
    covering: float
    vi: float

    @property
    def merit(self) -> float:
        """Covering, steadied by VI, whose changes are about five times as large."""
        return self.covering - 0.2 * self.vi


def hold_out(
    examples: list[Example], rng: np.random.Generator
) -> tuple[list[Example], list[Example]]:
    """The examples to train on, and a tenth to score on. A single image has to serve for both."""
    count = int(np.clip(round(_HELD_OUT_SHARE * len(examples) + 0.01), 1, _HELD_OUT_LIMIT))
    shuffled = [examples[index] for index in rng.permutation(len(examples))]
    return shuffled[count:] or shuffled, shuffled[:count]


def validate(model: Model, examples: list[Example]) -> Validation:
    """Find the best threshold, scoring a fixed sample of each image's labelled pixels."""
    scores = np.zeros((len(_THRESHOLDS), 2))
    for image, regions in examples:
        truth = regions.reshape(len(regions), -1)
        pixels = np.random.default_rng(0).permutation(np.flatnonzero(truth.max(0) >= 0))[:_SAMPLE]
        truth = truth[:, pixels]
        hierarchy = model.hierarchy(model.fragments(image))
        for row, threshold in zip(scores, _THRESHOLDS, strict=True):
            found = hierarchy.cut(threshold=threshold).ravel()[pixels]
            row += metrics.covering(found, truth), metrics.variation_of_information(found, truth)
    means = (scores / len(examples)).tolist()
    rows = [Validation(t, *mean) for t, mean in zip(_THRESHOLDS.tolist(), means, strict=True)]
    # Few images give a jagged curve, and the middle of a plateau is safer than a spike.
    return rows[gaussian_filter1d([row.merit for row in rows], 1.5, mode="nearest").argmax()]


def train(
    model: Model,
    training: list[Example],
    held_out: list[Example],
    steps: int,
    rng: np.random.Generator,
    keep: Callable[[Model, Validation], None],
    progress: bool,
) -> None:
    """Train `model`, and pass `keep` a copy whenever it is the best so far, and at the end."""
    merger_steps = int(np.clip(steps // 8, min(steps, 150), 600))
    checks = {round(share * steps) for share in _CHECKS}
    best = -np.inf

    def check(bar: tqdm, final: bool) -> None:
        nonlocal best
        result = validate(model, held_out)
        bar.set_postfix(covering=f"{result.covering:.3f}", vi=f"{result.vi:.2f}")
        if final or result.merit > best:
            best, model.config.threshold = result.merit, result.threshold
            keep(copy.deepcopy(model).eval(), result)

    model.scorer.learned.fill_(False)
    with tqdm(desc="Boundaries", total=steps, disable=not progress) as bar:
        for step, _ in enumerate(train_network(model.network, training, steps, rng), start=1):
            bar.update()
            if step in checks:
                check(bar, final=False)
    with tqdm(desc="Merging", total=merger_steps, disable=not progress) as bar:
        for _ in train_merger(model.network, model.scorer, training, merger_steps, rng):
            bar.update()
        check(bar, final=True)
