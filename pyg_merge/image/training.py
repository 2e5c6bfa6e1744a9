"""What the trainer needs of images: the two stages, and labelled fragments."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch

from ..graph.regions import RegionTable
from ..segment.model import Model
from ..segment.region_graph import Labelled, batch_of
from ..segment.training import Stage, descend, merging_loss, train
from ..segment.validation import Validation, hold_out
from .crops import Example, random_view, split_example
from .model import describe
from .network_training import default_steps, train_network

_SIDE = 512
_GRAPHS = 4
_REUSE = 8  # how many steps each graph takes part in, on average
_RATE = 0.02
_SIZE_POWER = 0.75


def labelled(model: Model, example: Example) -> Labelled:
    graph, _, leaves, _ = describe(model.eval(), example.image)
    fragment = torch.as_tensor(leaves, device=model.device).flatten().long()
    regions = torch.from_numpy(example.regions).to(model.device).flatten(1)
    pixels = RegionTable.from_regions(regions, torch.ones_like(fragment))
    return Labelled(graph, pixels.pool(fragment, graph.num_nodes))


def train_on_images(
    model: Model,
    examples: list[Example],
    steps: int | None,
    rng: np.random.Generator,
    keep: Callable[[Model, Validation], None],
    progress: bool,
) -> None:
    """The network learns from crops, and then the scorer from the fragments of larger views."""
    training, held_out = hold_out(examples, split_example, rng)
    steps = steps or default_steps(training)
    merge_steps = int(np.clip(steps // 8, min(steps, 150), 600))
    order = rng.permutation(len(training))

    @cache
    def view(slot: int) -> Labelled:
        example = training[order[slot % len(order)]]
        height, width = (min(side, _SIDE) for side in example.image.shape[1:])
        return labelled(model, random_view(example, (height, width), rng))

    def loss() -> torch.Tensor:
        slots = rng.integers(max(merge_steps * _GRAPHS // _REUSE, _GRAPHS), size=_GRAPHS)
        batch = batch_of([view(slot) for slot in slots.tolist()])
        model.scorer.train()
        return merging_loss(model, batch, _SIZE_POWER)

    boundaries = train_network(model.network, training, steps, rng)
    stages = (
        Stage("Boundaries", boundaries, steps, (0.01, 0.1, 0.3, 0.6, 1)),
        Stage("Merging", descend(model.scorer, loss, merge_steps, _RATE), merge_steps, (1,)),
    )
    train(model, stages, lambda: (labelled(model, one) for one in held_out), keep, progress)
