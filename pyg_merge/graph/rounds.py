"""The round loop: score the edges, choose some, contract them, and start again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .. import ops
from ..ops import take, where
from .checks import check_scores
from .graph import Graph
from .partition import Partition
from .steps import Round, Step, Window, each_round, outcome
from .window import lift, surroundings

Linkage = Literal["best", "all", "absorb"]

# Rounds move to a window after _PATIENCE in a row that each merge under 1/_QUIET of the edges of
# a graph with at least _LARGE of them. Below that size a round's fixed cost dominates.
_PATIENCE = 3
_QUIET = 64
_LARGE = 4096


def best_forest(
    pairs: Tensor, score: Tensor, chosen: Tensor, size: Tensor, max_size: int | None
) -> Tensor:
    """Which `chosen` pairs, taken best first, join two trees of at most `max_size` together."""
    edges = where(chosen)
    edges = take(edges, ops.ranking(take(score, edges)))
    edges = ops.spanning_forest(pairs, edges, size, max_size)
    return torch.zeros_like(chosen).index_fill_(0, edges, True)


@dataclass(frozen=True)
class Agglomeration:
    """A rule for merging: how edges are scored, and which of them are chosen."""

    score: Callable[[Graph], Tensor]
    linkage: Linkage
    max_size: int | None = None

    def run(
        self, graph: Graph, thresholds: Sequence[float], rounds: int | None
    ) -> tuple[Graph, list[Step]]:
        """Run a round at each threshold, and repeat the last while anything merges.

        `rounds` limits the total, and is at least the number of thresholds.
        """
        steps: list[Step] = []
        for threshold in thresholds[:-1]:
            steps.append(self._round(graph, threshold))
            if graph.num_edges == 0:
                break
            graph = graph.contract(steps[-1].partition)
        else:
            budget = graph.num_nodes + 1 if rounds is None else rounds - len(steps)
            graph, last_steps, _ = self._converge(graph, thresholds[-1], budget, None)
            steps += last_steps
        check_scores(*(step.score for step in each_round(steps)))  # bad ones upset no kernel
        return graph, steps

    def _round(self, graph: Graph, threshold: float) -> Round:
        score, pairs, size = self.score(graph), graph.pairs, graph.size
        eligible = self._eligible(score, pairs, size)
        if self.linkage == "all":
            chosen = eligible > threshold
        else:
            chosen = ops.select_edges(eligible, pairs, size, threshold, self.linkage == "absorb")
        if self.max_size is not None:
            chosen = best_forest(pairs, eligible, chosen, size, self.max_size)
        partition = Partition.connected(pairs, graph.num_nodes, chosen)
        return Round(pairs, size, graph.origin, score, chosen, partition, set())

    def _eligible(self, score: Tensor, pairs: Tensor, size: Tensor) -> Tensor:
        if self.max_size is None:
            return score.detach()
        return score.detach().masked_fill(size[pairs].sum(0) > self.max_size, -torch.inf)

    def _converge(
        self, graph: Graph, threshold: float, budget: int, rim: Tensor | None
    ) -> tuple[Graph, list[Step], int]:
        """Run up to `budget` rounds. Returns the budget left, which is 0 once nothing merges.

        An edge can be chosen only if it was above the threshold in the last round, or an end of
        it has just merged. When such edges are few, the rounds go on in a window around them. In
        a window, `rim` lists the nodes that have edges outside it, and the run returns as soon as
        one of them merges.
        """
        steps: list[Step] = []
        quiet_since = budget
        while budget > 0:
            step: Step | None = None
            quiet = quiet_since - budget
            if quiet >= _PATIENCE and isinstance(last := steps[-1], Round):
                step, budget = self._window(graph, last, 4 * quiet, threshold, budget, rim)
            if step is None:
                step, budget = self._round(graph, threshold), budget - 1
            steps.append(step)
            merges = step.partition.merges
            if merges == 0:
                return graph, steps, 0
            busy = isinstance(step, Round) and merges * _QUIET > graph.num_edges
            if busy or graph.num_edges < _LARGE:
                quiet_since = budget
            before, graph = graph, graph.contract(step.partition)
            if rim is not None:
                size, rim = before.size[rim], step.partition.cluster[rim]
                if (graph.size[rim] > size).any():
                    break
        return graph, steps, budget

    def _window(
        self,
        graph: Graph,
        last: Round,
        hops: int,
        threshold: float,
        budget: int,
        rim: Tensor | None,
    ) -> tuple[Window | None, int]:
        above = self._eligible(last.score, last.pairs, last.size) > threshold
        active = torch.zeros_like(graph.size, dtype=torch.bool)
        active.index_fill_(0, last.partition.cluster[last.pairs[:, above]].flatten(), True)
        found = surroundings(graph, active, hops, rim)
        if found is None:
            return None, budget
        nodes, subgraph, rim = found
        _, steps, budget = self._converge(subgraph, threshold, budget, rim)
        return Window(nodes, steps, lift(outcome(steps), nodes, graph.num_nodes)), budget
