"""The record of a run of merge rounds, from which gates, losses and hierarchies are made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from torch import Tensor

from ..ops import pick
from .partition import Partition

State = TypeVar("State")


class Round(NamedTuple):
    """One round: the graph that it scored, the edges that it chose, and their components."""

    pairs: Tensor
    size: Tensor
    input_edge: Tensor | None
    score: Tensor
    chosen: Tensor
    """A mask on the pairs."""
    partition: Partition


class Window(NamedTuple):
    """Steps taken on the subgraph of `nodes`, and what they came to in the whole graph."""

    nodes: Tensor
    steps: Sequence[Round | Window]
    partition: Partition


Step = Round | Window


def outcome(steps: Sequence[Step]) -> Partition:
    """The partition that one or more steps come to."""
    partitions = [step.partition for step in steps]
    *earlier, partition = [p for p in partitions if p.merges] or partitions[:1]
    for step in reversed(earlier):  # small to large, so the cost is that of the steps
        partition = step.then(partition)
    return partition


def each_round(steps: Sequence[Step]) -> Iterator[Round]:
    for step in steps:
        yield from each_round(step.steps) if isinstance(step, Window) else [step]


def replay(
    steps: Sequence[Step],
    state: State,
    merge: Callable[[State, Partition], State],
    restrict: Callable[[State, Tensor], State],
) -> Iterator[tuple[Round, State]]:
    """Each round, with a per-node `state` as it stood on that round's nodes."""
    for turn, step in enumerate(steps):
        if turn > 0:
            state = merge(state, steps[turn - 1].partition)
        if isinstance(step, Window):
            yield from replay(step.steps, restrict(state, step.nodes), merge, restrict)
        else:
            yield step, state


def with_first_nodes(steps: Sequence[Step], values: Tensor) -> Iterator[tuple[Round, Tensor]]:
    """Each round, with the entry of `values` for the first input node in each of its nodes."""
    return replay(steps, values, lambda state, partition: pick(state, partition.first), pick)
