"""Merging points by a fixed rule: into fragments, and with no model, all the way.

The cost of a merge is Ward's, eased for large groups and for long contacts:

    cost = apart · (mn / (m + n))^¾ / √contact,    score = 1 / (1 + cost^¼)

for groups of m and n points. With d the step between their centres, in units of their points'
spacing, `apart` adds the squared difference of their features and planes to (d·normal)² for a step
out of their plane, 0.15 d_z² for one in height, and 0.0005 |d|² to keep them compact.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..graph.partition import Partition
from ..graph.rule import Rule, Scores
from ..ops.cpu.runtime import array
from ..ops.cpu.shapes import likeness
from ..segment.region_graph import RegionGraph

Floats = NDArray[np.floating]
Record = TypeVar("Record", Graph, Hierarchy)

NUM_SHAPE_FEATURES = 6
_SHAPE_WEIGHTS = (0.1, 0.0, 0.4, 0.3, 0.5, 1.5)
_OWN_WEIGHT = 1.2  # of the user's features together
_BLOCK = 1 << 16  # points that stay in the cache
_REACH = 1e5  # spacings from the middle, at which float32 rounds by a hundredth of one
_ROUNDS = 4
_SHARE = 0.4  # of the groups, which merge away in each round
_SCHEDULE = np.arange(0.66, 0.1, -0.04).tolist()
_THRESHOLD = 0.5


def scale_of(x: Floats) -> tuple[Floats, Floats]:
    """The middle and the range of the user's columns, which a few extreme values do not move."""
    own = x[:, NUM_SHAPE_FEATURES:].astype(np.float64)
    lowest, low, middle, high, highest = np.quantile(own, [0, 0.01, 0.5, 0.99, 1], axis=0)
    span = np.where(high > low, high - low, np.where(highest > lowest, highest - lowest, 1))
    return middle.astype(np.float32), span.astype(np.float32)


def rescale(x: Floats, scale: tuple[Floats, Floats]) -> Floats:
    """A copy of `PointGraph`'s `x`, with the user's columns brought to a range of 1."""
    x = x.copy()
    x[:, NUM_SHAPE_FEATURES:] = ((x[:, NUM_SHAPE_FEATURES:] - scale[0]) / scale[1]).clip(-2, 2)
    return x


def planes_of(normal: Floats, x: Floats) -> Floats:
    """The products of each normal with itself, which have no sign, scaled by its planarity."""
    a, b, c = normal.T * np.sqrt(np.sqrt(x[:, 1]))
    return np.column_stack([a * a, b * b, c * c, a * b, a * c, b * c])


def rows_of(centre: Floats, spacing: Floats, planes: Floats, x: Floats) -> Tensor:
    """What the rule reads of each group. Its mean over groups describes their union."""
    own = x.shape[1] - NUM_SHAPE_FEATURES
    weights = [1] * 7 + [2**0.5] * 3 + [*_SHAPE_WEIGHTS] + [_OWN_WEIGHT / max(own, 1) ** 0.5] * own
    step = len(centre) // 1000 + 1
    offset = (centre - np.median(centre[::step], axis=0)).clip(-1e30, 1e30)
    reach = np.quantile(np.abs(offset[::step]).max(axis=1) / spacing[::step], 0.99)
    kind: Any = np.float32 if reach < _REACH else np.float64
    rows = np.concatenate([offset, spacing[:, None], planes, x], axis=1, dtype=kind)
    rows *= np.array(weights, np.float32)
    return torch.from_numpy(rows)


def score(graph: Graph) -> Scores:
    parts = graph.x, graph.pairs, graph.size, graph.edge_size
    return Scores(torch.from_numpy(likeness(*map(array, parts))), True)


def fragments(
    pos: Floats, spacing: Floats, normal: Floats, x: Floats, neighbors: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Merge points that are in a `KDTree`'s order, block by block, until an eighth is left."""
    rule, fragment, count = Rule(score, "absorb"), np.empty(len(pos), np.int64), 0
    scale = scale_of(x[:: len(x) // _BLOCK + 1])
    for start, stop in pairwise(np.linspace(0, len(pos), len(pos) // _BLOCK + 2, dtype=int)):
        part, size = slice(start, stop), int(stop - start)
        planes = planes_of(normal[part], x[part])
        rows = rows_of(pos[part], spacing[part], planes, rescale(x[part], scale))
        arcs = np.empty((2, *neighbors[part].shape), np.int64)
        arcs[0], arcs[1] = np.arange(size)[:, None], neighbors[part] - start
        np.copyto(arcs[1], arcs[0], where=arcs[1].view(np.uint64) >= size)  # those that leave it
        ends, cluster = torch.from_numpy(arcs).flatten(1), torch.arange(size)
        pairs, contact, _ = ops.quotient(ends, cluster, size, torch.ones_like(ends[0]))
        graph = Graph(rows, pairs, torch.ones_like(cluster), contact)
        for turn in range(_ROUNDS):
            best = rule.forest(graph, score(graph))[: int(_SHARE * graph.num_nodes)]
            partition = Partition.connected(graph.pairs[:, best], graph.num_nodes)
            cluster = ops.pick(partition.cluster, cluster)
            graph = graph.contract(partition) if turn < _ROUNDS - 1 else graph
        fragment[part], count = cluster.numpy() + count, count + partition.num_clusters
    return fragment


def hierarchy(regions: RegionGraph, device: torch.device) -> Hierarchy:
    """Merge to the end fragments whose features are `rows_of` them."""
    graph, size, leaves, batch = regions
    assert batch is not None
    fields = size, batch, leaves, _THRESHOLD
    merges = Hierarchy.build(graph, Rule(score, "absorb"), _SCHEDULE, *fields)
    return moved(merges, device)


def moved(record: Record, device: torch.device) -> Record:
    """A dataclass with its tensors on `device`."""
    fields: Any = {k: v.to(device) for k, v in vars(record).items() if isinstance(v, Tensor)}
    return replace(record, **fields)
