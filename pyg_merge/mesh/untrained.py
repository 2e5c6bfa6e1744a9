"""Parts of a mesh by a fixed rule, for users with no labels."""

from dataclasses import replace

import numpy as np
import torch

from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..graph.rule import Rule, Scores
from ..segment.region_graph import RegionGraph
from .descriptors import NEAR_SURROUNDINGS

_CONCAVE = 5.0  # the weight of the mean concave angle, against the change of shape
_NOISE = 0.1  # a feature that varies less over the mesh is not magnified further
_SCALE = 1.3  # puts the usual parts at a threshold of 0.5
_SCHEDULE = np.arange(0.8, 0.1, -0.05).tolist()


def untrained_hierarchy(patches: RegionGraph, threshold: float) -> Hierarchy:
    """Keep apart large parts that meet in a short concave seam, or differ in their local shape."""
    graph, size, leaves, _ = patches
    x = graph.x[:, NEAR_SURROUNDINGS]
    x = x / x.std(0, correction=0).clamp(min=_NOISE) / x.size(1) ** 0.5
    fields = size, torch.zeros_like(size), leaves, threshold
    return Hierarchy.build(replace(graph, x=x), Rule(_score, "absorb"), _SCHEDULE, *fields)


def _score(graph: Graph) -> Scores:
    assert graph.edge_attr is not None
    area, length = (w.values(graph.x.dtype) for w in (graph.node_weights, graph.edge_weights))
    u, v = graph.pairs
    apart = (graph.x[u] - graph.x[v]).square().sum(1) + _CONCAVE * graph.edge_attr[:, 0]
    cost = apart * (area[u] * area[v] / (area[u] + area[v])).sqrt() / length.clamp(min=1e-3)
    return Scores(1 / (1 + (_SCALE * cost).sqrt()), True)
