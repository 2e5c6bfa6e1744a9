"""How `GraphSegmenter` feeds the trainer: its settings, batches and losses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.graph import Graph
from ..graph.regions import RegionTable
from ..graph.rounds import run_rounds
from ..graph.steps import replay
from ..nn.losses import weighted_cross_entropy
from .graph_network import GraphNetwork
from .model import Model
from .pieces import cost
from .region_graph import Labelled

_BOUNDARY_WEIGHT = 6.0  # they are rare, and average linkage should stop at faint ones
_SPECKLED = 0.9  # the mean purity of fragments, below which classes are interleaved
_SHIFT = 0.5  # in standard deviations, added to each feature of a whole training graph


class Recipe(NamedTuple):
    """How to train on one kind of graph. The defaults are for plain ones."""

    most_steps: int = 600
    batch: int = 6500
    """The nodes and pairs in a step."""
    favour_boundaries: bool = False
    """Draw each example by the length of its boundaries."""
    size_power: float = 1.0
    """That of `merge_loss`."""
    boundary_share: float = 0.25
    plain_share: float = 0.12
    """The shares of the steps for the first stage, and for the last on unvaried features."""
    slack: float = 0.0
    """That of `train`, where a few held-out examples mislead. Merging is then scored once."""
    settings: tuple[tuple[str, Any], ...] = ()
    """Fields of a new model's config."""


def draw_batch(
    examples: list[Labelled], odds: NDArray | None, room: int, rng: np.random.Generator
) -> Iterator[Labelled]:
    """Enough examples for a batch of `room` nodes and pairs."""
    count = len(examples)
    for index in rng.permutation(count) if odds is None else rng.choice(count, count, False, odds):
        yield examples[index]
        if (room := room - cost(examples[index].graph)) <= 0:
            return


def vary(graph: Graph, network: GraphNetwork, mixing: float) -> Graph:
    """Shift all rows alike, and add some of another channel to each, so that none is memorised."""
    standard = (graph.x - network.mean) / network.deviation
    shift, share = torch.randn(2, graph.x.size(1)).to(standard)
    change = _SHIFT * shift + mixing * share * standard[:, torch.randperm(len(shift))]
    return replace(graph, x=graph.x + change * network.deviation)


def purity_loss(model: Model, example: Labelled, size_power: float) -> Tensor:
    """A `merging_loss` for models whose harmless merges come first, and make superpoints.

    It teaches those rounds too. Where classes are interleaved, as ground and low plants are, it
    adds to a pair's target the impurity of its purer end: ends that are mixed alike lose nothing by
    merging. Elsewhere a mixed end comes of a wrong merge, which should not invite more.
    """
    (graph, truth), schedule, chances = example, model.config.schedule, list[Tensor]()
    steps = run_rounds(model.rule(chances.append), graph, schedule, len(schedule))[1]
    terms: list[tuple[Tensor, Tensor, Tensor]] = []
    rounds = replay(steps, truth, RegionTable.merge, RegionTable.restrict)
    for chance, (step, table) in zip(chances, rounds, strict=True):
        nodes = torch.arange(table.num_nodes, device=chance.device).repeat(2, 1)
        together, known = table.agreement(step.pairs, chance.dtype)
        purity, labelled = table.agreement(nodes, chance.dtype)
        if not terms:
            speckled = purity[labelled].mean() < _SPECKLED
        target = together + speckled * (1 - purity[step.pairs].amax(0))
        smaller = step.size[step.pairs].amin(0) * graph.unit
        terms.append((chance, target.clamp(0, 1), known * smaller**size_power))
    return weighted_cross_entropy(terms)


def boundary_loss(example: Labelled) -> Tensor:
    graph, truth = example
    assert graph.edge_attr is not None
    together, known = truth.agreement(graph.pairs, graph.x.dtype)
    weight = known * (together + _BOUNDARY_WEIGHT * (1 - together))
    target = together / weight.clamp(min=1)
    return weighted_cross_entropy([(1 - graph.edge_attr[:, 0], target, weight)])
