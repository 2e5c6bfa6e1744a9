"""Deciding whether labels show objects on a background."""

import copy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter

from ..segment.model import Model
from .boxes import Box, shape_of
from .crops import close_gaps, random_batch
from .network_training import crop_side, train_network
from .samples import Sample

_TRIAL_STEPS = 100
_WIDELY_UNLABELLED = 0.3
_DOUBTFUL = (0.4, 0.7)  # agreements with the unlabelled area


def find_background(
    model: Model, training: list[Sample], held_out: list[Sample], steps: int, wanted: bool | None
) -> int | None:
    """What marks the background: 0, -1 for the unlabelled area, or None if there is none.

    Unless one is `wanted`, a short trial must learn to find it in the held-out images. The more of
    the regions it surrounds, the less exact that has to be.
    """
    if wanted is False:
        return None
    has_zero = any((one.ids(box)[0] == 0).any() for one, box in _places(training, None))
    if wanted:
        if not has_zero and all(x.ids(box)[0].min() >= 0 for x, box in _places(training, None)):
            raise ValueError("`background` is asked for, but no pixel is labelled 0 or unlabelled")
        return 0 if has_zero else -1
    if has_zero:
        share = _surrounded([replace(sample, ground=0) for sample in training])
        steps = _TRIAL_STEPS if share >= 0.5 else steps  # a trial run need not wait for a long shot
        if _trial(model, training, held_out, 0, steps) > 0.9 - 0.6 * share:
            return 0
    if (
        np.mean([_widely_unlabelled(*place) for place in _places(training, 20)])
        < _WIDELY_UNLABELLED
    ):
        return None
    agreement = _trial(model, training, held_out, -1, _TRIAL_STEPS)
    if _DOUBTFUL[0] < agreement <= _DOUBTFUL[1]:
        raise ValueError(
            "much of the images is unlabelled or ignored, and it may be the background. If it is, "
            "pass --background (`background=True`), and otherwise --no-background"
        )
    return -1 if agreement > _DOUBTFUL[1] else None


def _places(samples: list[Sample], most: int | None) -> list[tuple[Sample, Box]]:
    """The first images, or slices from all over the volumes."""
    places = [(sample, box) for sample in samples for box in sample.slices()]
    if places and len(places[0][1]) == 3:
        return places[:: -(-len(places) // (most or 200))]
    return places[:most]


def _plane(sample: Sample, box: Box) -> NDArray[np.int32]:
    """The first annotator's regions [H, W]."""
    regions = sample.regions(box)[0]
    return regions if len(box) == 2 else regions.squeeze(shape_of(box).index(1))


def _widely_unlabelled(sample: Sample, box: Box) -> float:
    missing = close_gaps(_plane(sample, box)[None])[0] < 0
    return missing.mean(where=sample.ids(box)[1].reshape(missing.shape))


def _surrounded(samples: list[Sample]) -> float:
    """The share of all regions that are objects which touch region 0."""
    planes = [_plane(*place) for place in _places(samples, 20)]
    touching = sum(len(np.unique(p[(p > 0) & maximum_filter(p == 0, 3)])) for p in planes)
    return touching / max(sum(len(np.unique(p[p >= 0])) for p in planes), 1)


def _trial(
    model: Model, training: list[Sample], held_out: list[Sample], value: int, steps: int
) -> float:
    """Cohen's kappa between the held-out background and that which a copy of `model` learns.

    As many pixels as are true objects are taken for them, since so short a trial is not calibrated.
    """
    network, rng = copy.deepcopy(model.network), np.random.default_rng(0)
    training, held_out = (
        [replace(x, ground=value) for x in part[:40]] for part in (training, held_out)
    )
    with torch.random.fork_rng(devices=[]):
        list(train_network(network, training, min(steps, _TRIAL_STEPS), rng, True))
    seen = [sample.example(box) for sample, box in _places(held_out, 24) or _places(training, 24)]
    batch = random_batch([seen[k % len(seen)] for k in range(24)], crop_side(seen), rng, True)
    with torch.no_grad():
        logit = network.eval()(batch.image.to(model.device), True).objects[:, 0].cpu()
    inside, known = batch.foreground[:, :, 0].unbind(1)
    truth, logit = (2 * inside > known)[known > 0], logit[known > 0]
    share = float(truth.float().mean())
    if not 0 < share < 1:
        return 0.0
    hits = float(truth[logit.argsort(descending=True)[: int(truth.sum())]].float().mean())
    return (hits - share) / (1 - share)
