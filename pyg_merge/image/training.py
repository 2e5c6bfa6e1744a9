"""What the trainer needs of images and volumes: the two stages, and labelled fragments."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from operator import attrgetter

import numpy as np
import torch

from ..graph.regions import RegionTable
from ..segment.model import Model
from ..segment.region_graph import Labelled, batch_of
from ..segment.training import Stage, descend, merging_loss, train
from ..segment.validation import Validation, hold_out, validate
from .background import find_background
from .boxes import Box, cells, shape_of, within
from .crops import Regions, random_view
from .grid import Grid
from .model import copy_weights, load_image_model
from .network_training import default_steps, train_network
from .samples import Sample
from .tiling import describe

_SIDE = {2: 512, 3: 128}  # of a view
_HELD_OUT_SIDE, _HELD_OUT_PARTS = 256, 4  # for each volume
_GRAPHS = 4
_REUSE = 8  # how many steps each graph takes part in, on average
_VOLUME_VIEWS = 32
_MOST_SLICES = 48
_RATE, _MAP_RATE = 0.02, 0.03
_MAP_STEPS = (50, 250)  # one for every three fragments, or a few would be learned by heart
_MERGE_STEPS = {2: 600, 3: 300}  # at most
_SIZE_POWER = 0.75
_ABLE = 0.7  # in F1


def labelled(model: Model, grid: Grid, truths: list[tuple[Box, Regions]]) -> Labelled:
    """Fragments, with a last row in their table for the pixels that lie in none.

    Each box of `truths` counts as further annotators, since its ids say nothing of another's.
    """
    graph, _, leaves, _ = describe(model.eval(), grid)
    assert isinstance(leaves, np.ndarray)
    rows, tables, fragments, annotators = graph.num_nodes + 1, [], [], 0
    for box, regions in truths:
        ids = torch.from_numpy(leaves[within(box, grid.box)]).to(model.device)
        fragments.append((ids.flatten().long() - 1) % rows)
        pixels = torch.from_numpy(regions).to(model.device).flatten(1)
        table = RegionTable.from_regions(pixels, torch.ones_like(fragments[-1]))
        tables.append(replace(table, annotator=table.annotator + annotators))
        annotators += table.num_annotators
    table = replace(RegionTable.join(tables), num_annotators=annotators)
    return Labelled(graph, table.pool(torch.cat(fragments), rows))


def labelled_sample(model: Model, sample: Sample) -> Labelled:
    boxes = (sample.is_sparse() and sample.slices()) or [sample.box]
    boxes = boxes[:: -(-len(boxes) // _MOST_SLICES)]
    return labelled(model, sample.grid, [(box, sample.regions(box)) for box in boxes])


def train_on_grids(
    model: Model,
    samples: list[Sample],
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
    task competes as it came. If it already finds most objects, it is only tuned gently. On the
    user's boundaries there is no network, and average linkage competes.
    """
    # A part of a few samples is too small to judge a scorer, so few steps keep it from overfitting.
    split = (lambda sample: (sample, sample)) if model.config.boundaries else Sample.split
    training, held_out = hold_out(samples, split, Sample.has_boundary, rng)
    held_out = [part for sample in held_out for part in _parts(sample)]
    if model.config.boundaries:
        if background:
            raise ValueError("`background` needs the network: with `boundaries`, give a `mask`")
        counts = (describe(model, _parts(one)[0].grid).graph.num_nodes for one in training[:20])
        warm, stages = True, []
        merge_steps = steps or int(np.clip(sum(counts) // 3, *_MAP_STEPS))
    else:
        if not from_scratch:
            copy_weights(start or load_image_model("default"), model)
        ground = find_background(model, training, held_out, steps or 10**9, background)
        if objects := ground is not None:
            training, held_out = (
                [replace(x, ground=ground) for x in part] for part in (training, held_out)
            )
            _expect_objects(model, training)
            if start is None and not from_scratch:
                copy_weights(start := load_image_model("nuclei"), model)
        task = attrgetter("channels", "dimensions", "background", "backbone", "custom_encoder")
        warm = start is not None and task(start.config) == task(model.config)
        seen = (labelled_sample(model, _parts(one)[0]) for one in training[:10])
        gentle = warm and objects and (validate(model, seen).f1 or 0) > _ABLE
        steps = steps or default_steps(training, objects and not gentle)
        merge_steps = int(
            np.clip(steps // 8, min(steps, 150), _MERGE_STEPS[model.config.dimensions])
        )
        losses = train_network(model.network, training, steps, rng, objects, gentle)
        stages = [Stage("Boundaries", losses, steps, (0.01, 0.1, 0.3, 0.6, 1))]
    stages.append(Stage("Merging", _merging(model, training, merge_steps, rng), merge_steps, (1,)))
    train(
        model, stages, lambda: (labelled_sample(model, x) for x in held_out), keep, progress, warm
    )


def _merging(
    model: Model, samples: list[Sample], steps: int, rng: np.random.Generator
) -> Iterator[float]:
    config, order = model.config, rng.permutation(len(samples))
    side, count = (
        _SIDE[config.dimensions],
        _GRAPHS if config.boundaries or config.dimensions == 2 else 2,
    )
    views = max(steps * count // _REUSE, count)
    views = views if config.dimensions == 2 else min(views, _VOLUME_VIEWS)

    @cache
    def view(slot: int) -> Labelled:
        sample = samples[order[slot % len(order)]]
        if config.dimensions == 2 and not (config.boundaries or sample.grid.superpixels):
            height, width = (min(n, side) for n in shape_of(sample.box))
            seen = random_view(sample.example(sample.box), (height, width), rng, config.background)
            grid = Grid.standard(seen.image)
            graph, truth = labelled(model, grid, [(grid.box, seen.regions)])
        else:
            graph, truth = labelled_sample(model, sample.window(_random_box(sample, side, rng)))
        return Labelled(graph, truth.restrict(torch.arange(graph.num_nodes, device=model.device)))

    def loss() -> torch.Tensor:
        batch = batch_of([view(slot) for slot in rng.integers(views, size=count).tolist()])
        model.scorer.train()
        return merging_loss(model, batch, _SIZE_POWER)

    return descend(model.scorer, loss, steps, _MAP_RATE if config.boundaries else _RATE)


def _random_box(sample: Sample, side: int, rng: np.random.Generator) -> Box:
    """One of about `side`, around labelled pixels."""
    box = []
    for span, counts in zip(sample.box, sample.known, strict=True):
        room = span.stop - span.start
        length = min(
            round(rng.uniform(0.7, 1.3) * side),
            max(round(rng.uniform(0.6, 1) * room), min(room, side // 4)),
        )
        centre = rng.choice(room, p=counts[0] / counts[0].sum())
        start = span.start + int(np.clip(centre - length // 2, 0, room - length))
        box.append(slice(start, start + length))
    return tuple(box)


def _parts(sample: Sample) -> list[Sample]:
    """An image whole, or a few parts of a volume that are quick to segment."""
    if len(sample.box) == 2:
        return [sample]
    boxes = sorted(cells(sample.box, _HELD_OUT_SIDE), key=lambda box: -np.prod(shape_of(box)))
    parts = filter(Sample.has_boundary, map(sample.window, boxes))
    return list(itertools.islice(parts, _HELD_OUT_PARTS)) or [sample]


def _expect_objects(model: Model, samples: list[Sample]) -> None:
    """Set the model to write a background, and to overlook what is far smaller than any object."""
    areas = []
    for sample in (part for one in samples for part in _parts(one)):
        stretch, sparse = np.prod(sample.grid.stretch), sample.is_sparse()
        for box in sample.slices() if sparse else [sample.box]:
            counts = np.concatenate([np.bincount(own[own > 0]) for own in sample.regions(box)])
            areas.append(counts**1.5 if sparse else counts * stretch)
    if not (sizes := np.concatenate(areas)).any():
        raise ValueError("`labels` show no object: all is background")
    most = 150 ** (model.config.dimensions / 2)
    model.config.background = True
    model.config.harmless = min(2.5 * float(np.quantile(sizes[sizes > 0], 0.02)), most)
