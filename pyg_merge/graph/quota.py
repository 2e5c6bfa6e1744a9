"""Merging until a set share of each graph's nodes is left."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..ops import pick
from ..ops.reference.precision import widest
from .checks import check_scores
from .graph import Graph
from .rule import MEMBERS, Rule, record
from .steps import Step


def run_to_ratio(rule: Rule, graph: Graph, batch: Tensor, ratio: float) -> tuple[Graph, list[Step]]:
    """Run rounds until each graph has ⌈ratio·nodes⌉ nodes, or no pair that `rule` allows.

    A graph's last round makes only its best merges. The bound on a round's clusters starts low, so
    that ties make even clusters, and doubles, so that a star takes few rounds.
    """
    _, batch, nodes = batch.unique(return_inverse=True, return_counts=True)
    share = ratio * (1 - 1e-15)  # in floats, 0.07 × 100 is above 7
    kept = (nodes.to(widest(nodes)) * share).ceil().long()
    quota, members = nodes - kept, min(math.ceil(2 / ratio), MEMBERS)
    steps: list[Step] = []
    while True:
        graph, scores = rule.score(graph)
        edges = replace(rule, max_members=members).forest(graph, scores)
        graph_id, order = pick(batch, pick(graph.pairs[0], edges)).sort(stable=True)
        offered = graph_id.bincount(minlength=len(quota))
        last = offered.cumsum(0) - offered + quota
        wanted = torch.arange(len(graph_id), device=graph_id.device) < pick(last, graph_id)
        steps.append(step := record(graph, scores.value, pick(edges, order)[wanted]))
        check_scores(scores.value)
        graph, batch = graph.contract(step.partition), pick(batch, step.partition.first)
        quota, members = (quota - offered).clamp(min=0), 2 * members
        if (step.partition.merges == 0 and rule.dropout == 0) or not quota.any():
            return graph, steps
        rule = replace(rule, dropout=0.0)  # the share must still be reached
