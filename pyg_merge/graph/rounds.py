"""The round loop: score the edges, choose some, contract them, and start again."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .checks import check_scores
from .graph import Graph
from .rule import Rule
from .steps import Round, Step, Window, each_round, outcome
from .window import lift, surroundings

# Rounds move to a window after _PATIENCE in a row that each merge under 1/_QUIET of the edges of
# a graph with at least _LARGE of them. Below that size a round's fixed cost dominates.
_PATIENCE = 3
_QUIET = 64
_LARGE = 4096


def run_rounds(
    rule: Rule, graph: Graph, thresholds: Sequence[float], rounds: int | None
) -> tuple[Graph, list[Step]]:
    """Run a round at each threshold, and repeat the last while anything merges.

    `rounds` limits the total, and is at least the number of thresholds.
    """
    steps: list[Step] = []
    rule = replace(rule, rounds=rounds)
    for threshold in thresholds[:-1]:
        graph, step = rule.round(graph, threshold)
        steps.append(step)
        if graph.num_edges == 0:
            break
        graph = graph.contract(step.partition)
        if threshold <= rule.floor and step.score.max() <= rule.floor:
            break
    else:
        budget = graph.num_nodes + 1 if rounds is None else rounds - len(steps)
        graph, last_steps, _ = _converge(rule, graph, thresholds[-1], budget, None)
        steps += last_steps
    check_scores(*(step.score for step in each_round(steps)))  # bad ones upset no kernel
    return graph, steps


def _converge(
    rule: Rule, graph: Graph, threshold: float, budget: int, open_nodes: Tensor | None
) -> tuple[Graph, list[Step], int]:
    """Run up to `budget` rounds. Returns the budget left, which is 0 once nothing merges.

    An edge can be chosen only if it was above the threshold in the last round, or an end of
    it has just merged. When such edges are few, the rounds go on in a window around them. In
    a window, `open_nodes` lists the nodes that have edges outside it, and the run returns as
    soon as one of them merges.
    """
    steps: list[Step] = []
    quiet_since = budget
    while budget > 0:
        step: Step | None = None
        quiet = quiet_since - budget
        if quiet >= _PATIENCE and isinstance(last := steps[-1], Round):
            step, budget = _window(rule, graph, last, 4 * quiet, threshold, budget, open_nodes)
        if step is None:
            (graph, step), budget = rule.round(graph, threshold), budget - 1
        steps.append(step)
        merges = step.partition.merges
        if merges == 0:
            return graph, steps, 0
        busy = isinstance(step, Round) and merges * _QUIET > graph.num_edges
        if busy or graph.num_edges < _LARGE:
            quiet_since = budget
        before, graph = graph, graph.contract(step.partition)
        if open_nodes is not None:
            size, open_nodes = before.size[open_nodes], step.partition.cluster[open_nodes]
            if (graph.size[open_nodes] > size).any():
                break
    return graph, steps, budget


def _window(
    rule: Rule,
    graph: Graph,
    last: Round,
    hops: int,
    threshold: float,
    budget: int,
    open_nodes: Tensor | None,
) -> tuple[Window | None, int]:
    above = rule.eligible(last.score, last.pairs, last.size) > threshold
    active = torch.zeros_like(graph.size, dtype=torch.bool)
    active.index_fill_(0, last.partition.cluster[last.pairs[:, above]].flatten(), True)
    found = surroundings(graph, active, hops, open_nodes)
    if found is None:
        return None, budget
    nodes, subgraph, open_nodes = found
    _, steps, budget = _converge(rule, subgraph, threshold, budget, open_nodes)
    return Window(nodes, steps, lift(outcome(steps), nodes, graph.num_nodes)), budget
