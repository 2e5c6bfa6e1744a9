"""The way in and out of the sparse form: checking a user's graph, and reporting its merges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import ops
from ..ops import take
from .adjacency import Adjacency, as_edge_index
from .checks import as_ids, check_features, check_finite, check_tensor, require, widen
from .graph import Graph, mean_rows
from .info import MergeInfo, SparseState, check_info
from .partition import Partition
from .steps import Step


@dataclass(frozen=True, eq=False)
class SparseInput:
    """A checked input: its working `graph`, and what the output needs to know of the rest."""

    graph: Graph
    edge_index: Tensor
    batch: Tensor
    previous: MergeInfo | None
    dtype: torch.dtype
    edge_dtype: torch.dtype | None

    @classmethod
    def read(
        cls,
        x: Tensor,
        edge_index: Adjacency,
        batch: Tensor | None = None,
        info: MergeInfo | None = None,
        edge_attr: Tensor | None = None,
    ) -> SparseInput:
        check_features(x, 2)
        check_finite("x", x)
        edge_index = as_edge_index(edge_index, len(x), x.device)
        pairs = ops.undirected(edge_index, len(x))
        batch = _read_batch(batch, pairs, len(x))
        size = node_sizes(info, x)
        if info is None:
            edge_size, pair_attr = ops.ones(pairs.size(1), x.device), None
        else:
            edge_size, pair_attr = _inherit(info, pairs, with_attr=edge_attr is None)
        if edge_attr is not None:
            pair_attr = _read_edge_attr(edge_attr, edge_index, pairs, len(x))
        given = pair_attr if edge_attr is None else edge_attr
        edge_dtype = given.dtype if given is not None and given.is_floating_point() else None
        features = widen(x)
        if pair_attr is not None:
            pair_attr = pair_attr.to(features.dtype)
        graph = Graph(features, pairs, size, edge_size, pair_attr)
        return cls(graph, edge_index, batch, info, x.dtype, edge_dtype)

    def report(
        self,
        merged: Graph,
        partition: Partition,
        steps: Sequence[Step] = (),
        gate: Tensor | None = None,
    ) -> SparseState:
        """The output for `merged`, which is this input contracted by `partition`."""
        edge_index, pair_of_edge = ops.directed(merged.pairs, merged.num_nodes)
        cluster, pair_attr = partition.cluster, merged.edge_attr
        info = MergeInfo(
            cluster=cluster,
            labels=cluster if self.previous is None else take(cluster, self.previous.labels),
            size=merged.size,
            gate=gate,
            previous=self.previous,
            first=partition.first,
            input_edge_index=self.edge_index,
            input_pairs=self.graph.pairs,
            input_batch=self.batch,
            steps=steps,
            pairs=merged.pairs,
            pair_size=merged.edge_size,
            pair_attr=None if pair_attr is None else pair_attr.to(dtype=self.edge_dtype),
            pair_of_edge=pair_of_edge,
        )
        x = merged.x if gate is None else merged.x * gate[:, None]
        last = steps[-1].partition if steps else partition
        if gate is None and last.merges == 0:
            x = x.clone()  # it is the input, or saved for backward, and users change it in place
        return SparseState(x.to(self.dtype), edge_index, self.batch[partition.first], info)


@torch.compiler.disable
def contract(
    x: Tensor,
    edge_index: Adjacency,
    cluster: Tensor,
    batch: Tensor | None = None,
    info: MergeInfo | None = None,
    edge_attr: Tensor | None = None,
) -> SparseState:
    """Merge the nodes that share an id in `cluster` [N], such as a user's own superpixels.

    The other arguments and the result are those of `MergePooling`.

    >>> path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    >>> state = contract(torch.tensor([[1.], [3.], [5.], [7.]]), path, torch.tensor([9, 9, 4, 4]))
    >>> state.x.flatten(), state.info.size
    (tensor([2., 6.]), tensor([2, 2]))
    """
    source = SparseInput.read(x, edge_index, batch, info, edge_attr)
    partition = Partition.from_ids(as_ids("cluster", cluster, x.device, len(x)))
    within = source.batch[partition.first][partition.cluster] == source.batch
    require(within.all(), "`cluster` has an id that covers two graphs of `batch`")
    return source.report(source.graph.contract(partition), partition)


def node_sizes(info: MergeInfo | None, x: Tensor) -> Tensor:
    """The number of original nodes behind each row of `x`."""
    if info is None:
        return ops.ones(x.size(0), x.device)
    check_tensor("info", check_info(info).size, x.device)
    if len(info.size) != len(x):
        raise ValueError(f"`info` describes {len(info.size)} nodes, but `x` has {len(x)}")
    return info.size


def _read_batch(batch: Tensor | None, pairs: Tensor, num_nodes: int) -> Tensor:
    if batch is None:
        return pairs.new_zeros(1).expand(num_nodes)
    batch = as_ids("batch", batch, pairs.device, num_nodes)
    require((batch >= 0).all(), "`batch` has a negative graph id")
    within = take(batch, pairs[0]) == take(batch, pairs[1])
    require(within.all(), "`edge_index` has an edge between two graphs of `batch`")
    return batch


def _read_edge_attr(edge_attr: Tensor, edge_index: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    """The mean over the directions and repeats of each pair."""
    count = edge_index.size(1)
    check_tensor("edge_attr", edge_attr, pairs.device)
    if edge_attr.dim() not in (1, 2) or len(edge_attr) != count:
        raise ValueError(
            f"`edge_attr` must have shape [{count}] or [{count}, channels], a row per edge, "
            f"not {list(edge_attr.shape)}"
        )
    edge_attr = widen(edge_attr)
    check_finite("edge_attr", edge_attr)
    if pairs is edge_index:
        return edge_attr
    nodes, ones = torch.arange(num_nodes, device=pairs.device), ops.ones(count, pairs.device)
    edge_map = ops.quotient(edge_index, nodes, num_nodes, ones)[2]
    return mean_rows(edge_attr, edge_map, ones, pairs.size(1))


def _inherit(info: MergeInfo, pairs: Tensor, with_attr: bool) -> tuple[Tensor, Tensor | None]:
    """The sizes and features that `info` holds for `pairs`, which a user may have edited."""
    pair_attr = info.pair_attr if with_attr else None
    if torch.equal(pairs, info.pairs):
        return info.pair_size, pair_attr
    old, new = (u << 32 | v for u, v in (info.pairs, pairs))
    place = torch.searchsorted(old, new)
    known = torch.cat([old, old.new_full((1,), -1)])[place] == new
    if pair_attr is not None:
        require(known.all(), "`edge_index` has edges that `info` lacks: pass their `edge_attr`")
        pair_attr = pair_attr[place]
    return torch.ones_like(new).masked_scatter_(known, info.pair_size[place[known]]), pair_attr
