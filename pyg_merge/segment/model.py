"""A whole model: a domain's network, the scorer of regions, and their settings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .. import ops
from ..graph.checks import full_precision
from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..graph.rule import Rule, Scores
from ..nn.scorers import BoundaryScorer, ScorerContext, run_scorer
from .region_graph import RegionGraph

SPLIT = 0.9  # harmless merges score above this, and all others below it
_SURE = 0.1


@dataclass(kw_only=True)
class Config:
    """What a model file stores besides the weights. docs/model-format.md defines the fields."""

    domain: ClassVar[str]
    split: ClassVar[float] = SPLIT
    threshold: float = 0.5
    schedule: tuple[float, ...] = (0.9, 0.9, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
    harmless: float = 0.0
    background: bool = False
    settle: bool = False

    def __post_init__(self) -> None:
        self.schedule = tuple(self.schedule)
        for name, is_valid in self.checks().items():
            if not is_valid:
                raise ValueError(f"`{name}` cannot be {getattr(self, name)!r}")

    def doubt(self, thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
        """What each threshold must gain over the usual one, on a single held-out region.

        Lower ones need most: a few examples rarely show the wrong merge that ruins a result.
        """
        offset = thresholds - type(self).threshold
        return np.where(offset < 0, 60, 4) * offset**2

    def checks(self) -> dict[str, bool]:
        return {
            "threshold": within(self.threshold, 0, 1),
            "schedule": len(self.schedule) > 0 and all(within(t, 0, 1) for t in self.schedule),
            "harmless": within(self.harmless, 0, 1e18),
            "background": isinstance(self.background, bool),
            "settle": isinstance(self.settle, bool),
        }


def within(value: object, low: float, high: float, kind: Any = int | float) -> bool:
    return isinstance(value, kind) and low <= value <= high


class RegionScorer(nn.Module):
    """The chance that two regions are the same thing: average linkage, and a learned correction.

    The first channel of `edge_attr` is the chance of a boundary. The log odds against its mean,
    times `trust`, are added to those of a `BoundaryScorer`. That sees sizes and lengths only within
    the `limits` that training has met, as nothing holds it to sense beyond them. With `levels`,
    it sees not only how the regions' features differ, but the lower of each too.
    """

    limits: Tensor

    def __init__(self, channels: int, edge_channels: int, levels: bool = False) -> None:
        super().__init__()
        self.levels = levels
        self.perceptron = BoundaryScorer(channels, edge_channels + channels * levels)
        self.trust = nn.Parameter(torch.empty(()))
        self.register_buffer("limits", torch.empty(2, 2))
        self.reset()

    @torch.no_grad()
    def reset(self) -> None:
        """Go back to average linkage."""
        for weight in self.perceptron.lins[-1].parameters():
            weight.zero_()
        self.trust.fill_(1)
        self.limits[0], self.limits[1] = 1e30, 1

    def forward(self, graph: Graph) -> Tensor:
        assert graph.edge_attr is not None
        if graph.num_nodes == 0:  # an input with no data has no features either
            return graph.edge_attr[:, 0] * self.trust
        size, length = (w.values(graph.x.dtype) for w in (graph.node_weights, graph.edge_weights))
        if self.training and graph.num_edges:
            met = torch.stack([*size.aminmax(), *length.aminmax()]).view(2, 2).T
            self.limits = torch.stack(
                [self.limits[0].minimum(met[0]), self.limits[1].maximum(met[1])]
            )
        size, length = size.clamp(*self.limits[:, 0]), length.clamp(*self.limits[:, 1])
        attr = graph.edge_attr
        if self.levels:
            lower = torch.minimum(*(ops.pick(graph.x, ends) for ends in graph.pairs))
            attr = torch.cat([attr, lower], dim=1)
        context = ScorerContext(lambda: size, lambda: length, attr)
        correction = run_scorer(self.perceptron, graph.x, graph.pairs, context)
        apart = graph.edge_attr[:, 0].logit(ops.EPSILON)
        return (correction.logit(ops.EPSILON) - self.trust * apart).sigmoid()


class AverageLinkage(nn.Module):
    """What a `RegionScorer` is before it learns, for any features."""

    def __init__(self) -> None:
        super().__init__()
        self.trust = nn.Parameter(torch.ones(()), requires_grad=False)

    def forward(self, graph: Graph) -> Tensor:
        assert graph.edge_attr is not None
        return (1 - graph.edge_attr[:, 0]).clamp_(0, 1)


class Model(nn.Module):
    """A `network` that describes fragments, and the one way in which they merge."""

    def __init__(self, config: Any, network: nn.Module, scorer: nn.Module) -> None:
        super().__init__()
        self.config = config
        self.network: Any = network
        self.scorer: Any = scorer

    @property
    def device(self) -> torch.device:
        return self.scorer.trust.device

    def rule(self, observe: Callable[[Tensor], object] = lambda chance: None) -> Rule:
        """The rule of every round, in training and inference. `observe` gets each one's chances."""

        def score(graph: Graph) -> Scores:
            with full_precision(graph.x):
                observe(chance := self.scorer(graph))
            return Scores(_priority(chance.detach(), graph, self.config), True)

        return Rule(score, "absorb")

    @torch.no_grad()
    def hierarchy(self, regions: RegionGraph, floor: float = -math.inf) -> Hierarchy:
        """Merge described fragments to the end, or as far as cuts at `floor` and above need."""
        graph, size, leaves, batch = regions
        batch = size.new_zeros((), dtype=torch.long).expand(len(size)) if batch is None else batch
        schedule, threshold = list(self.config.schedule), self.config.threshold
        rule, settle = replace(self.rule(), floor=floor), self.config.settle
        return Hierarchy.build(graph, rule, schedule, size, batch, leaves, threshold, settle)


def _priority(chance: Tensor, graph: Graph, config: Config) -> Tensor:
    """Put first the merges that are expected to misplace less than a size of `harmless`.

    Otherwise slivers along boundaries would merge last, and use up a fine cut's segments. A
    small region that surely stands apart is an object, however little it would misplace.
    """
    if not (harmless := config.harmless):
        return chance
    smaller = ops.pick(graph.size, graph.pairs[0]).minimum(ops.pick(graph.size, graph.pairs[1]))
    harm = (1 - chance) * smaller * (graph.unit / harmless) / (chance / _SURE).clamp(max=1)
    return torch.where(harm < 1, 1 - (1 - SPLIT) * harm, config.split * chance)
