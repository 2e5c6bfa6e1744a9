"""Deciding whether labels show objects on a background."""

import copy
from typing import Any

import numpy as np
import torch
from scipy.ndimage import maximum_filter

from ..segment.model import Model
from .arrays import on_background
from .crops import Example, close_gaps, random_batch
from .network_training import crop_side, train_network

_TRIAL_STEPS = 100
_WIDELY_UNLABELLED = 0.3
_DOUBTFUL = (0.4, 0.7)  # agreements with the unlabelled area


def as_objects(example: Example, value: int) -> Example:
    """The example with one region 0 for the background, as `find_background` names it."""
    image, regions, zero, valid, _ = example
    ground: Any = zero if value == 0 else (regions < 0) & (True if valid is None else valid)
    return Example(image, on_background(regions, ground), None, valid)


def find_background(
    model: Model, training: list[Example], held_out: list[Example], steps: int, wanted: bool | None
) -> int | None:
    """What marks the background: 0, -1 for the unlabelled area, or None if there is none.

    Unless one is `wanted`, a short trial must learn to find it in the held-out images. The more of
    the regions it surrounds, the less exact that has to be.
    """
    if wanted is False:
        return None
    has_zero = any(example.zero is not None and example.zero.any() for example in training)
    if wanted:
        if not has_zero and all(example.regions.min() >= 0 for example in training):
            raise ValueError("`background` is asked for, but no pixel is labelled 0 or unlabelled")
        return 0 if has_zero else -1
    if has_zero:
        share = _surrounded([as_objects(example, 0) for example in training[:20]])
        steps = _TRIAL_STEPS if share >= 0.5 else steps  # a trial run need not wait for a long shot
        if _trial(model, training, held_out, 0, steps) > 0.9 - 0.6 * share:
            return 0
    if np.mean([_widely_unlabelled(example) for example in training[:20]]) < _WIDELY_UNLABELLED:
        return None
    agreement = _trial(model, training, held_out, -1, _TRIAL_STEPS)
    if _DOUBTFUL[0] < agreement <= _DOUBTFUL[1]:
        raise ValueError(
            "much of the images is unlabelled or ignored, and it may be the background. If it is, "
            "pass --background (`background=True`), and otherwise --no-background"
        )
    return -1 if agreement > _DOUBTFUL[1] else None


def _widely_unlabelled(example: Example) -> float:
    missing = close_gaps(example.regions[:1])[0] < 0
    return missing.mean(where=True if example.valid is None else example.valid)


def _surrounded(examples: list[Example]) -> float:
    """The share of all regions that are objects which touch region 0."""
    planes = [example.regions[0] for example in examples]
    touching = sum(len(np.unique(p[(p > 0) & maximum_filter(p == 0, 3)])) for p in planes)
    return touching / max(sum(len(np.unique(p[p >= 0])) for p in planes), 1)


def _trial(
    model: Model, training: list[Example], held_out: list[Example], value: int, steps: int
) -> float:
    """Cohen's kappa between the held-out background and that which a copy of `model` learns.

    As many pixels as are true objects are taken for them, since so short a trial is not calibrated.
    """
    network, rng = copy.deepcopy(model.network), np.random.default_rng(0)
    training, held_out = (
        [as_objects(x, value) for x in part[:40]] for part in (training, held_out)
    )
    with torch.random.fork_rng(devices=[]):
        list(train_network(network, training, min(steps, _TRIAL_STEPS), rng, True))
    batch = random_batch(
        [held_out[k % len(held_out)] for k in range(24)], crop_side(held_out), rng, True
    )
    with torch.no_grad():
        logit = network.eval()(batch.image.to(model.device), True).objects[:, 0].cpu()
    inside, known = batch.foreground[:, :, 0].unbind(1)
    truth, logit = (2 * inside > known)[known > 0], logit[known > 0]
    share = float(truth.float().mean())
    if not 0 < share < 1:
        return 0.0
    hits = float(truth[logit.argsort(descending=True)[: int(truth.sum())]].float().mean())
    return (hits - share) / (1 - share)
