"""The one trainer: a stage for boundaries, a stage for merging, and the best model so far."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ..graph.rounds import run_rounds
from ..graph.steps import outcome
from ..nn.losses import merge_terms, weighted_cross_entropy
from .model import SPLIT, Model
from .region_graph import Labelled
from .validation import Validation, validate

_TIE = 1e-9


class Stage(NamedTuple):
    """Training that pauses after each of its `steps`, to give the loss."""

    name: str
    losses: Iterator[float]
    steps: int
    checks: tuple[float, ...]
    """The shares of the steps after which the model is scored."""


def rate_factor(step: int, steps: int) -> float:
    """A short warm-up, a plateau, and a linear fall over the last 70% of the steps."""
    return min((step + 1) / min(30, steps), 1, (steps - step) / (0.7 * steps))


def descend(
    module: torch.nn.Module, loss: Callable[[], Tensor], steps: int, rate: float
) -> Iterator[float]:
    """Lower `loss` by changing the weights of `module`, pausing after each step."""
    adam = torch.optim.AdamW(module.parameters(), betas=(0.9, 0.99), weight_decay=0.05, fused=True)
    for step in range(steps):
        module.train()
        (value := loss()).backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
        adam.param_groups[0]["lr"] = rate * rate_factor(step, steps)
        adam.step()
        adam.zero_grad()
        yield value.item()


def merging_loss(model: Model, example: Labelled, size_power: float) -> Tensor:
    """`merge_loss` on the scorer's chances, in one round at each of inference's thresholds."""
    (graph, truth), schedule = example, model.config.schedule
    if early := [t for t in schedule if t > SPLIT]:  # their many slivers would teach little
        graph, steps = run_rounds(model.rule(), graph, early, len(early))
        truth, schedule = truth.merge(outcome(steps)), schedule[len(early) :]
    chances: list[Tensor] = []
    steps = run_rounds(model.rule(chances.append), graph, schedule, len(schedule))[1]
    terms = zip(chances, merge_terms(steps, truth, graph.unit, size_power), strict=True)
    return weighted_cross_entropy([(chance, y, weight) for chance, (_, y, weight) in terms])


def train(
    model: Model,
    stages: Sequence[Stage],
    held_out: Callable[[], Iterable[Labelled]],
    keep: Callable[[Model, Validation], None],
    progress: bool,
    warm: bool = False,
    slack: float = 0.0,
) -> list[float]:
    """Train `model`, and pass `keep` a copy whenever it is the best so far. Returns the losses.

    The first stage, if it has any steps, teaches boundaries, and the scorer starts as average
    linkage. `held_out` describes the held-out examples as the model stands. A `warm` model was
    trained before, and competes as it came. A later stage has to gain something, or with `slack`,
    to lose less than that.
    """
    best, losses = -torch.inf, []

    @torch.no_grad()
    def check() -> dict[str, str]:
        nonlocal best
        result = validate(model.eval(), held_out())
        if result.score >= best:
            best, kept = result.score, copy.deepcopy(model)
            kept.config = replace(kept.config, threshold=result.threshold)
            keep(kept, result)
        return {name: f"{x:.3f}" for name, x in result._asdict().items() if x is not None}

    if warm:
        check()
    if stages[0].steps:
        model.scorer.reset()
    for stage in stages:
        best += _TIE - slack
        checks = {max(round(share * stage.steps), 1) for share in stage.checks}
        bar = tqdm(stage.losses, stage.name, stage.steps, disable=not (progress and stage.steps))
        for step, loss in enumerate(bar, start=1):
            losses.append(loss)
            if step in checks:
                bar.set_postfix(check())
    return losses
