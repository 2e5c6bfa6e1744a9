"""Subgraphs around the few nodes that are still merging."""

import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero
from .graph import Graph
from .partition import Partition

_SHARE = 4  # a window holds at most 1/_SHARE of the graph's edges


def surroundings(
    graph: Graph, active: Tensor, hops: int, open_nodes: Tensor | None
) -> tuple[Tensor, Graph, Tensor] | None:
    """The nodes within `hops` of the `active` ones, their subgraph, and its open nodes.

    A node is open if it has further edges: in `graph`, or for its own `open_nodes`, beyond it.
    Returns None if the edges of the active nodes alone are too large a share of the graph.
    """
    u, v = graph.pairs
    room = graph.num_edges // _SHARE
    if (active[u] | active[v]).sum() > room:
        return None
    inside = _ball(graph, active, hops, room)
    edges = flatnonzero(inside[u] | inside[v])
    member = inside.index_fill(0, graph.pairs[:, edges].flatten(), True)
    nodes = flatnonzero(member)
    complete = inside if open_nodes is None else inside.index_fill(0, open_nodes, False)
    return nodes, graph.subgraph(nodes, edges), flatnonzero(~complete[nodes])


def lift(partition: Partition, nodes: Tensor, num_nodes: int) -> Partition:
    """A partition of `nodes` as one of the whole graph, in which the others stay alone."""
    leader = torch.arange(num_nodes, device=nodes.device)
    leader[nodes] = nodes[partition.first[partition.cluster]]
    return Partition.from_leaders(leader)


def _ball(graph: Graph, active: Tensor, hops: int, room: int) -> Tensor:
    """Search outwards, breadth first, until the nodes found would have over `room` edges."""
    row, column = ops.directed(graph.pairs, graph.num_nodes)[0]
    degree = row.bincount(minlength=graph.num_nodes)
    end = degree.cumsum(0)
    inside, front = torch.zeros_like(active), flatnonzero(active)
    for hop in range(hops):
        reach = degree[front]
        count = int(reach.sum())
        room -= count
        if hop > 0 and (room < 0 or count == 0):
            break
        inside.index_fill_(0, front, True)
        offset = (end[front] - reach.cumsum(0)).repeat_interleave(reach, output_size=count)
        found = column[offset + torch.arange(count, device=row.device)]
        front = found[~inside[found]].unique()
    return inside
