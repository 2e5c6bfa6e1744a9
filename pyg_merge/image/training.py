"""What the trainer needs of images: the two stages, and labelled fragments."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter

import numpy as np
import torch

from ..graph.regions import RegionTable
from ..segment.model import Model
from ..segment.region_graph import Labelled, batch_of
from ..segment.training import Stage, descend, merging_loss, train
from ..segment.validation import Validation, hold_out, validate
from .background import as_objects, find_background
from .crops import Example, random_view, split_example
from .model import copy_weights, describe, load_image_model
from .network_training import default_steps, train_network

_SIDE = 512
_GRAPHS = 4
_REUSE = 8  # how many steps each graph takes part in, on average
_RATE = 0.02
_SIZE_POWER = 0.75
_ABLE = 0.7  # in F1


def labelled(model: Model, example: Example) -> Labelled:
    """Its table has a last row for the pixels that lie in no fragment."""
    graph, _, leaves, _ = describe(model.eval(), example.image, example.valid)
    rows = graph.num_nodes + 1
    fragment = (torch.as_tensor(leaves, device=model.device).flatten().long() - 1) % rows
    regions = torch.from_numpy(example.regions).to(model.device).flatten(1)
    pixels = RegionTable.from_regions(regions, torch.ones_like(fragment))
    return Labelled(graph, pixels.pool(fragment, rows))


def train_on_images(
    model: Model,
    examples: list[Example],
    steps: int | None,
    background: bool | None,
    rng: np.random.Generator,
    keep: Callable[[Model, Validation], None],
    progress: bool,
    start: Model | None,
    from_scratch: bool,
) -> None:
    """The network learns from crops, and then the scorer from the fragments of larger views.

    It starts from `start`, or else from a built-in model. One that was trained for the same kind of
    task competes as it came. If it already finds most objects, it is only tuned gently.
    """
    training, held_out = hold_out(examples, split_example, lambda one: one.regions.max() > 0, rng)
    if not from_scratch:
        copy_weights(start or load_image_model("default"), model)
    value = find_background(model, training, held_out, steps or 10**9, background)
    if objects := value is not None:
        training, held_out = (
            [as_objects(x, value or 0) for x in part] for part in (training, held_out)
        )
        _expect_objects(model, training)
        if start is None and not from_scratch:
            copy_weights(start := load_image_model("nuclei"), model)
    task = attrgetter("channels", "background", "backbone", "custom_encoder")
    warm = start is not None and task(start.config) == task(model.config)
    seen = (labelled(model, one) for one in training[:10])
    gentle = warm and objects and (validate(model, seen).f1 or 0) > _ABLE
    steps = steps or default_steps(training, objects and not gentle)
    merge_steps = int(np.clip(steps // 8, min(steps, 150), 600))
    order = rng.permutation(len(training))

    @cache
    def view(slot: int) -> Labelled:
        example = training[order[slot % len(order)]]
        height, width = (min(side, _SIDE) for side in example.image.shape[1:])
        graph, truth = labelled(model, random_view(example, (height, width), rng, objects))
        return Labelled(graph, truth.restrict(torch.arange(graph.num_nodes, device=model.device)))

    def loss() -> torch.Tensor:
        slots = rng.integers(max(merge_steps * _GRAPHS // _REUSE, _GRAPHS), size=_GRAPHS)
        batch = batch_of([view(slot) for slot in slots.tolist()])
        model.scorer.train()
        return merging_loss(model, batch, _SIZE_POWER)

    boundaries = train_network(model.network, training, steps, rng, objects, gentle)
    stages = (
        Stage("Boundaries", boundaries, steps, (0.01, 0.1, 0.3, 0.6, 1)),
        Stage("Merging", descend(model.scorer, loss, merge_steps, _RATE), merge_steps, (1,)),
    )
    train(model, stages, lambda: (labelled(model, one) for one in held_out), keep, progress, warm)


def _expect_objects(model: Model, examples: list[Example]) -> None:
    """Set the model to write a background, and to overlook what is far smaller than any object."""
    areas = np.concatenate([np.bincount(plane[plane > 0]) for x in examples for plane in x.regions])
    if not areas.any():
        raise ValueError("`labels` show no object: all is background")
    model.config.background = True
    model.config.harmless = min(2.5 * float(np.quantile(areas[areas > 0], 0.02)), 150)
