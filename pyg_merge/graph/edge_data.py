"""What edges carry through a merge: their sizes, features, weights and directions.

The rounds see only undirected pairs. What depends on direction is worked out after them, from the
input's columns and the final partition, in tables with a row for each *arc*: arc 2p runs from the
lower node of pair p to the higher one, and arc 2p + 1 runs back. For example:

    columns  2→1  0→1  1→2  1→1
    pairs    0-1  1-2
    arcs     3    0    2    -1      (arc 1, which is 1→0, is not listed)

Unless the merge is directed, an arc that is not listed takes the values of its reverse.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick
from .adjacency import Adjacency, as_weighted_edges
from .checks import check_finite, check_tensor, require, widen
from .graph import Graph, mean_rows
from .partition import Partition
from .reduce import sum_rows
from .weights import Weights


class Arcs(NamedTuple):
    """Tables with a row for each arc."""

    size: Tensor | None = None
    """The number of original edges, which may be 0. None if the merge is not directed."""
    attr: Tensor | None = None
    """None if there are no features, or if both arcs have those of their pair."""
    weight: Tensor | None = None

    def map(self, change: Callable[[Tensor], Tensor]) -> Arcs:
        return Arcs(*(None if table is None else change(table) for table in self))


@dataclass(frozen=True, eq=False)
class OutputEdges:
    """A merge's output edges, by pair for the next layer's scorer, and by arc."""

    pairs: Tensor
    pair_size: Tensor
    pair_attr: Tensor | None
    arcs: Arcs
    rows: Tensor
    """The row of each output column: its arc if `arcs` has any table, and otherwise its pair."""
    weighted: bool
    """Whether the weights count in means and sizes. The values of an `adj_t` are only carried."""

    @property
    def directed(self) -> bool:
        return self.arcs.size is not None

    @property
    def size(self) -> Tensor:
        if self.arcs.size is not None:
            return pick(self.arcs.size, self.rows)
        return pick(self.pair_size, self._pair_of_column)

    @property
    def attr(self) -> Tensor | None:
        if self.arcs.attr is not None:
            return pick(self.arcs.attr, self.rows)
        return None if self.pair_attr is None else pick(self.pair_attr, self._pair_of_column)

    @property
    def weight(self) -> Tensor | None:
        return None if self.arcs.weight is None else pick(self.arcs.weight, self.rows)

    @property
    def _pair_of_column(self) -> Tensor:
        return self.rows if _is_empty(self.arcs) else self.rows >> 1

    def detach(self, device: torch.device | str | None) -> OutputEdges:
        tensors: Any = {
            k: v.detach().to(device) for k, v in vars(self).items() if isinstance(v, Tensor)
        }
        return replace(self, arcs=self.arcs.map(lambda t: t.detach().to(device)), **tensors)


@dataclass(frozen=True, eq=False)
class Columns:
    """A checked `edge_index`, and where its columns lie among its canonical `pairs`."""

    edge_index: Tensor
    pairs: Tensor
    num_nodes: int

    @property
    def is_canonical(self) -> bool:
        return self.pairs is self.edge_index

    @property
    def num_arcs(self) -> int:
        return 2 * self.pairs.size(1)

    @cached_property
    def ones(self) -> Tensor:
        return ops.ones(self.edge_index.size(1), self.pairs.device)

    def by_arc(self, weight: Tensor) -> Tensor:
        """The summed weight of each arc."""
        return pick(sum_rows(widen(weight), self.arc, self.num_arcs), self.stand_in)

    @cached_property
    def pair(self) -> Tensor:
        """The pair of each column, or -1 for a self loop."""
        if self.is_canonical:
            return torch.arange(self.pairs.size(1), device=self.pairs.device)
        nodes = torch.arange(self.num_nodes, device=self.pairs.device)
        return ops.quotient(self.edge_index, nodes, self.num_nodes, self.ones)[2]

    @cached_property
    def arc(self) -> Tensor:
        """The arc of each column, or -1 for a self loop."""
        return arc_ids(self.pair, *self.edge_index)

    @cached_property
    def listed(self) -> Tensor:
        """Whether each arc has a column."""
        marks = self.pairs.new_zeros(self.num_arcs + 1, dtype=torch.bool)
        return marks.index_fill_(0, self.arc + 1, True)[1:]

    @cached_property
    def stand_in(self) -> Tensor:
        """Each arc if it is listed, and otherwise its reverse."""
        return _or_reverse(self.listed)

    def contract(self, cluster: Tensor, count: int, directed: bool) -> tuple[Tensor, Tensor]:
        """The pairs between `count` clusters, and the arc among them that each arc joins.

        That is -1 inside a cluster, and if `directed`, for an arc that is not listed.
        """
        ones = ops.ones(self.pairs.size(1), cluster.device)
        pairs, _, pair = ops.quotient(self.pairs, cluster, count, ones)
        a, b = (pick(cluster, ends) for ends in self.pairs)
        target = torch.stack([arc_ids(pair, a, b), arc_ids(pair, b, a)], dim=1).flatten()
        return pairs, target.where(self.listed, -1) if directed else target


@dataclass(frozen=True, eq=False)
class InputEdges:
    """A merge's checked input edges, with what they were given and what they inherit."""

    columns: Columns
    attr: Tensor | None
    """The features given for the columns."""
    weight: Tensor | None
    """The weights given for the columns."""
    pair_size: Tensor
    pair_attr: Tensor | None
    """The mean over the directions and repeats of each pair."""
    inherited: Arcs
    weighted: bool

    @classmethod
    def read(
        cls,
        x: Tensor,
        adjacency: Adjacency,
        attr: Tensor | None,
        weight: Tensor | None,
        previous: OutputEdges | None,
    ) -> InputEdges:
        weighted = weight is not None
        edge_index, weight = as_weighted_edges(adjacency, weight, len(x), x.device)
        pairs = ops.undirected(edge_index, len(x))
        columns = Columns(edge_index, pairs, len(x))
        if previous is None:
            pair_size, pair_attr, arcs = ops.ones(pairs.size(1), x.device), None, Arcs()
        else:
            pair_size, pair_attr, arcs = _inherit(previous, pairs, attr is None, weight is None)
            weighted |= weight is None and previous.weighted
        if weight is not None:
            weight = _as_float(weight, x)
        if attr is not None:
            _check_attr(attr, edge_index)
            pair_attr = attr = _as_float(attr, x)
            if not columns.is_canonical:
                members = weight if weighted and weight is not None else columns.ones
                pair_attr = _weighted_mean(attr, columns.pair, members, pairs.size(1))
        return cls(columns, attr, weight, pair_size, pair_attr, arcs, weighted)

    @property
    def pair_weights(self) -> Weights:
        """The mean magnitude of the weights of each pair's two arcs, or else its original edges."""
        if not self.weighted or self._arc_weight is None:
            return Weights(self.pair_size)
        return Weights.of(widen(self._arc_weight).abs().view(-1, 2).mean(1))

    @cached_property
    def _arc_weight(self) -> Tensor | None:
        return self.inherited.weight if self.weight is None else self.columns.by_arc(self.weight)

    def contract(
        self, merged: Graph, partition: Partition, directed: bool
    ) -> tuple[Tensor, OutputEdges]:
        """The output `edge_index` and its data, for the graph that `partition` leaves."""
        edge_index, rows = ops.directed(merged.pairs, merged.num_nodes)
        attr_like = self.pair_attr if self.attr is None else self.attr
        weight_like = self.inherited.weight if self.weight is None else self.weight
        arcs = self.arcs(directed)
        if not _is_empty(arcs):
            size, attr, weight = self._pool(arcs, partition)
            arcs = Arcs(size, _cast(attr, attr_like), _cast(weight, weight_like))
            rows = arc_ids(rows, *edge_index)
        if arcs.size is not None:
            kept = flatnonzero(pick(arcs.size, rows) > 0)
            edge_index, rows = edge_index[:, kept], pick(rows, kept)
        pair_attr = _cast(merged.edge_attr, attr_like)
        pair_size = merged.edge_size
        if self.weighted:  # the rounds have summed weights instead
            cluster, count = partition.cluster, partition.num_clusters
            pair_size = ops.quotient(self.columns.pairs, cluster, count, self.pair_size)[1]
        return edge_index, OutputEdges(
            merged.pairs, pair_size, pair_attr, arcs, rows, self.weighted
        )

    def arcs(self, directed: bool) -> Arcs:
        """The input by arc. The repeats of a column average their features, and add weights."""
        columns, (size, attr, _), weight = self.columns, self.inherited, self._arc_weight
        if self.attr is not None and not columns.is_canonical:
            members = self.weight if self.weighted and self.weight is not None else columns.ones
            attr = _weighted_mean(self.attr, columns.arc, members, columns.num_arcs)
            attr = pick(attr, columns.stand_in)
        if not directed:
            return Arcs(None, attr, weight)
        if attr is None and self.pair_attr is not None:
            attr = _both_ways(self.pair_attr)
        return Arcs(_both_ways(self.pair_size) if size is None else size, attr, weight)

    def _pool(self, arcs: Arcs, partition: Partition) -> Arcs:
        size, attr, weight = arcs
        cluster, directed = partition.cluster, size is not None
        pairs, target = self.columns.contract(cluster, partition.num_clusters, directed)
        count = 2 * pairs.size(1)
        if attr is not None:
            members = _both_ways(self.pair_size) if size is None else size
            members = weight if self.weighted and weight is not None else members
            attr = _weighted_mean(attr, target, members, count)
        return Arcs(
            None if size is None else sum_rows(size, target, count),
            attr,
            None if weight is None else sum_rows(widen(weight), target, count),
        )


def arc_ids(pair: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The arc from `source` to `target` of each pair, or -1 where the pair is -1."""
    return (2 * pair).add_(source > target).clamp_(min=-1)


def _weighted_mean(values: Tensor, group: Tensor, weight: Tensor, count: int) -> Tensor:
    """By the magnitudes of float weights, or by whole counts."""
    values, counts = (
        widen(values),
        Weights.of(weight).counts if weight.is_floating_point() else weight,
    )
    if not weight.requires_grad:
        return mean_rows(values, group, counts, count)
    weight = widen(weight).where(weight != 0, 1).view(-1, *[1] * (values.dim() - 1))
    one = (weight / weight.detach()).to(values.dtype)  # it gives the weights their gradient
    above, below = (mean_rows(rows, group, counts, count) for rows in (values * one, one))
    return above / below.clamp(min=0.5)


def _inherit(
    previous: OutputEdges, pairs: Tensor, with_attr: bool, with_weight: bool
) -> tuple[Tensor, Tensor | None, Arcs]:
    """The sizes, features and arcs in `previous` for `pairs`, which a user may have edited."""
    pair_size, pair_attr, arcs = previous.pair_size, previous.pair_attr, previous.arcs
    if not with_attr:
        pair_attr, arcs = None, arcs._replace(attr=None)
    if not with_weight:
        arcs = arcs._replace(weight=None)
    if arcs.size is not None:
        stand_in = _or_reverse(arcs.size > 0)
        arcs = arcs.map(lambda table: pick(table, stand_in))
    if torch.equal(pairs, previous.pairs):
        return pair_size, pair_attr, arcs
    old, new = (u << 32 | v for u, v in (previous.pairs, pairs))
    place = torch.searchsorted(old, new)
    known = torch.cat([old, old.new_full((1,), -1)])[place] == new
    for name, table in (("edge_attr", pair_attr), ("edge_weight", arcs.weight)):
        if table is not None:
            require(known.all(), f"`edge_index` has edges that `info` lacks: pass their `{name}`")
    place = place.where(known, len(old))

    def look_up(table: Tensor) -> Tensor:  # a new edge has size 1
        return torch.cat([table, table.new_ones(1, *table.shape[1:])])[place]

    arcs = arcs.map(lambda table: look_up(table.unflatten(0, (len(old), 2))).flatten(0, 1))
    return look_up(pair_size), None if pair_attr is None else look_up(pair_attr), arcs


def _check_attr(attr: Tensor, edge_index: Tensor) -> None:
    count = edge_index.size(1)
    check_tensor("edge_attr", attr, edge_index.device)
    if attr.dim() not in (1, 2) or len(attr) != count:
        raise ValueError(
            f"`edge_attr` must have shape [{count}] or [{count}, channels], a row per edge, "
            f"not {list(attr.shape)}"
        )
    check_finite("edge_attr", attr)


def _or_reverse(present: Tensor) -> Tensor:
    return torch.arange(len(present), device=present.device) ^ ~present


def _both_ways(table: Tensor) -> Tensor:
    return torch.stack([table, table], dim=1).flatten(0, 1)


def _is_empty(arcs: Arcs) -> bool:
    return all(table is None for table in arcs)


def _as_float(values: Tensor, x: Tensor) -> Tensor:
    if values.is_floating_point():
        return values
    return values.to(torch.promote_types(x.dtype, torch.float32))


def _cast(values: Tensor | None, like: Tensor | None) -> Tensor | None:
    return None if values is None or like is None else values.to(like.dtype)
