"""What a sparse merge returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from .checks import check_tensor
from .edge_data import OutputEdges
from .partition import Partition
from .reduce import Reduce, pool_rows
from .steps import Step
from .weights import Weights


class Record(NamedTuple):
    """What the library keeps of a layer's call, for the next layer, `unpool` and the losses."""

    edge_index: Tensor
    pairs: Tensor
    batch: Tensor
    weights: Weights
    """This and the fields above describe the input."""
    partition: Partition
    pooled_weights: Weights
    pooled_edges: OutputEdges
    steps: Sequence[Step] = ()
    choices: Tensor | None = None
    """The way from a gradient to the scorer."""

    def detach(self, device: torch.device | str | None) -> Record:
        """Without the rounds."""
        weights, pooled = (
            w._replace(counts=w.counts.to(device)) for w in (self.weights, self.pooled_weights)
        )
        edge_index, pairs, batch, *partition = (t.to(device) for t in (*self[:3], *self.partition))
        edges = self.pooled_edges.detach(device)
        return Record(edge_index, pairs, batch, weights, Partition(*partition), pooled, edges)


@dataclass(frozen=True, eq=False)
class MergeInfo:
    """What has merged so far: to the sparse layers what `eq` is to the dense ones.

    Pass it on to the next layer, to `unpool` and to the losses. Cluster ids are consecutive, in
    order of each cluster's first node.

    Attributes:
        cluster: The output node of each of this layer's input nodes.
        labels: The output node of each original node, through every merge so far.
        size: The number of original nodes in each output node, or the sum of their `node_weight`.
        gate: The factor by which each output row was scaled, or None.
        previous: The `info` that this layer was given, or None.
    """

    cluster: Tensor
    labels: Tensor
    size: Tensor
    gate: Tensor | None = field(repr=False)
    previous: MergeInfo | None = field(repr=False)
    _record: Record = field(repr=False)

    @property
    def edge_size(self) -> Tensor:
        """The number of original edges behind each column of the output `edge_index`."""
        return self._record.pooled_edges.size

    @property
    def edge_attr(self) -> Tensor | None:
        """The mean features of those edges, in the column's direction, or None if they had none."""
        return self._record.pooled_edges.attr

    @property
    def edge_weight(self) -> Tensor | None:
        """The summed weights of those edges, in the column's direction, or None likewise."""
        return self._record.pooled_edges.weight

    @property
    def edge_index(self) -> Tensor:
        """The edges of this layer's input, as in `EdgePooling`'s `UnpoolInfo`."""
        return self._record.edge_index

    @property
    def batch(self) -> Tensor:
        """The graph of each of this layer's input nodes, as in `UnpoolInfo`."""
        return self._record.batch.contiguous()

    @property
    def new_edge_score(self) -> Tensor:
        """`gate`, or ones if there is none, as in `UnpoolInfo`."""
        return torch.ones_like(self.size, dtype=torch.float32) if self.gate is None else self.gate

    @torch.compiler.disable
    def pool(self, values: Tensor, reduce: Reduce = "mean") -> Tensor:
        """Pool `values` [N, ...], such as `pos`, from this layer's input nodes to its output nodes.

        `reduce` is `"mean"`, `"sum"`, `"max"` or `"min"`. The mean weights each input node by its
        size. The dtype stays, except that integers have a float32 mean and an int64 sum.
        """
        count, device = len(self.cluster), self.cluster.device
        check_tensor("values", values, device)
        if values.shape[:1] != (count,):
            raise ValueError(
                f"`values` must have {count} rows, one per input node of the layer, "
                f"not shape {list(values.shape)}"
            )
        if values.is_complex():
            raise TypeError(f"`values` must hold real numbers, not {values.dtype}")
        return pool_rows(values, self.cluster, self._record.weights.counts, len(self.size), reduce)

    def detach(self, device: torch.device | str | None = None) -> MergeInfo:
        """A copy to keep, or to move to `device`: it has no gradients and no record of the rounds.

        That record is most of the memory, and only the losses need it.
        """
        cluster, labels, size = (t.to(device) for t in (self.cluster, self.labels, self.size))
        gate = None if self.gate is None else self.gate.detach().to(device)
        previous = None if self.previous is None else self.previous.detach(device)
        return MergeInfo(cluster, labels, size, gate, previous, self._record.detach(device))

    def layers(self) -> list[MergeInfo]:
        """The `info` of every layer so far, from the first to this one."""
        return [self] if self.previous is None else [*self.previous.layers(), self]


class SparseState(NamedTuple):
    """The output of a sparse merge, in the order of PyG's `EdgePooling`."""

    x: Tensor
    edge_index: Tensor
    batch: Tensor
    info: MergeInfo


def check_info(info: object) -> MergeInfo:
    if not isinstance(info, MergeInfo):
        hint = "; edge features go in `edge_attr`" if isinstance(info, Tensor) else ""
        raise TypeError(f"`info` must be a merge's MergeInfo, not {type(info).__name__}{hint}")
    return info
