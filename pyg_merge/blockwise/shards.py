"""The graph of clusters, spread over the blocks.

A block's *shard* has the clusters that it owns, and all their edges. The far ends of those are its
*ghosts*, whose rows it reads from the *rims* that their owners save.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..graph.graph import Graph, mean_rows
from ..graph.partition import first_members
from ..image.tiling import units
from ..ops import flatnonzero, pick
from .layout import BITS, Layout
from .workspace import Rows, Workspace, join, select

_NODE = ("x", "size", "weakest")


class Shard(NamedTuple):
    """Own nodes and ghosts, in order of id."""

    nodes: Rows
    """`id`, `x`, `size`, and in `weakest` the lowest score that went into each."""
    edges: Rows
    """The nodes `u` and `v`, `length`, `attr`, and touching fragments `first_u` and `first_v`.

    In the first shards, `tied` marks the edges within one of the user's superpixels.
    """
    own: Tensor

    def graph(self, layout: Layout) -> Graph:
        nodes, edges = self.nodes, self.edges
        pairs, numbers = torch.stack([edges["u"], edges["v"]]), torch.arange(len(edges["u"]))
        return Graph(
            nodes["x"],
            pairs,
            nodes["size"],
            edges["length"],
            edges["attr"],
            numbers,
            None,
            *units(layout.grid),
        )

    def shared(self) -> Tensor:
        """The nodes that another shard has too."""
        u, v = self.edges["u"], self.edges["v"]
        across = flatnonzero(pick(self.own, u) != pick(self.own, v))
        return torch.cat([u[across], v[across]]).unique()

    def named(self, ids: Tensor) -> tuple[Rows, Rows]:
        """Its own nodes and the edges that start at them, with each node renamed by `ids`.

        So each node and edge of the graph comes from one shard. Edges within an id are left out.
        """
        u, v = pick(ids, self.edges["u"]), pick(ids, self.edges["v"])
        kept = pick(self.own, self.edges["u"]) & (u != v) & (u >= 0) & (v >= 0)
        nodes = select(self.nodes | {"id": ids}, self.own & (ids >= 0))
        return nodes, select(self.edges | {"u": u, "v": v}, kept)


def pooled(nodes: Rows, edges: Rows) -> tuple[Rows, Rows]:
    """One row for each id and each pair of them, from rows that name ids. Ghosts have size 0."""
    ids, (own, u, v) = _number(nodes["id"], edges["u"], edges["v"])
    count = len(ids)
    x, size = ops.segment_mean(nodes["x"], own, nodes["size"], count)
    weakest = torch.ones(count).scatter_reduce_(0, own, nodes["weakest"], "amin")
    pairs, length, pair = ops.quotient(
        torch.stack([u, v]), torch.arange(count), count, edges["length"]
    )
    first_u = first_members(edges["first_u"], pair, len(length))
    first_v = first_members(
        edges["first_v"], pair.where(edges["first_u"] == pick(first_u, pair), -1), len(length)
    )
    attr = mean_rows(edges["attr"], pair, edges["length"], len(length))
    rows = {
        "u": pairs[0],
        "v": pairs[1],
        "length": length,
        "attr": attr,
        "first_u": first_u,
        "first_v": first_v,
    }
    if "tied" in edges and edges["tied"].any():
        rows["tied"] = torch.zeros_like(length, dtype=torch.bool).index_fill_(
            0, pair[edges["tied"]], True
        )
    return {"id": ids, "x": x, "size": size, "weakest": weakest}, rows


def save_shard(
    layout: Layout, work: Workspace, block: int, nodes: Rows, edges: Rows, lone: bool
) -> int:
    """Pool a block's rows and save them. Returns the number of edges that start in it.

    Unless `lone` nodes are still wanted, those with no edge are finished, and are left out.
    """
    nodes, edges = pooled(nodes, edges)
    linked = torch.full_like(nodes["id"], lone, dtype=torch.bool)
    if not linked.index_fill_(0, edges["u"], True).index_fill_(0, edges["v"], True).all():
        nodes, rank = select(nodes, linked), linked.cumsum(0) - 1
        edges |= {end: pick(rank, edges[end]) for end in "uv"}
    shard = Shard(nodes, edges, layout.owner(nodes["id"]) == block)
    rim = shard.shared()
    rim = rim[shard.own[rim]]
    (work / f"{block}.rim").save({name: column[rim] for name, column in nodes.items()})
    (work / f"{block}.nodes").save(nodes)
    (work / f"{block}.edges").save(edges)
    return int(pick(shard.own, edges["u"]).sum())


def load_shard(layout: Layout, work: Workspace, block: int, ghosts: bool) -> Shard:
    """Only with `ghosts` are their rows filled in."""
    nodes, edges = ((work / f"{block}.{part}").load() for part in ("nodes", "edges"))
    owner = layout.owner(nodes["id"])
    for other in set(owner.unique().tolist()) - {block} if ghosts else ():
        rim, places = (work / f"{other}.rim").load(), flatnonzero(owner == other)
        rows = torch.searchsorted(rim["id"], nodes["id"][places])
        for name in _NODE:
            nodes[name][places] = rim[name][rows]
    return Shard(nodes, edges, owner == block)


def gather(layout: Layout, work: Workspace) -> Shard:
    """All the shards as one."""
    shards = (load_shard(layout, work, block, False) for block in range(len(layout.blocks)))
    nodes, edges = pooled(*map(join, zip(*(x.named(x.nodes["id"]) for x in shards), strict=True)))
    return Shard(nodes, edges, torch.ones_like(nodes["id"], dtype=torch.bool))


def _number(*columns: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The distinct ids in order, and the columns as places among them.

    Ids are small numbers within tiles, so a table finds them sooner than a sort would.
    """
    ids = torch.cat(columns)
    tile, place = ids >> BITS, ids & (1 << BITS) - 1
    room = ids.new_zeros(int(tile.max()) + 1 if len(ids) else 0).scatter_reduce_(
        0, tile, place + 1, "amax"
    )
    start = room.cumsum(0) - room
    slot = pick(start, tile).add_(place)
    table = ids.new_full((int(room.sum()),), -1).index_copy_(0, slot, ids)
    used = table >= 0
    return table[used], list(pick(used.cumsum(0) - 1, slot).split([len(x) for x in columns]))
