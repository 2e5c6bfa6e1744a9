"""What a sparse merge returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import ops
from .checks import check_tensor
from .edge_data import OutputEdges
from .partition import Partition
from .reduce import Reduce, pool_rows
from .steps import Step


@dataclass(frozen=True, eq=False)
class MergeInfo:
    """What has merged so far: to the sparse layers what `eq` is to the dense ones.

    Pass it on to the next layer, to `unpool` and to the losses. Cluster ids are consecutive, in
    order of each cluster's first node.

    Attributes:
        cluster: The output node of each of this layer's input nodes.
        labels: The output node of each original node, through every merge so far.
        size: The number of original nodes in each output node.
        gate: The factor by which each output row was scaled, or None.
        previous: The `info` that this layer was given, or None.
    """

    cluster: Tensor
    labels: Tensor
    size: Tensor
    gate: Tensor | None = field(repr=False)
    previous: MergeInfo | None = field(repr=False)
    # For the library: the layer's input, its rounds, its output edges, and the way to its scorer.
    first: Tensor = field(repr=False)
    input_edge_index: Tensor = field(repr=False)
    input_pairs: Tensor = field(repr=False)
    input_batch: Tensor = field(repr=False)
    steps: Sequence[Step] = field(repr=False)
    edges: OutputEdges = field(repr=False)
    choices: Tensor | None = field(repr=False)

    @property
    def edge_size(self) -> Tensor:
        """The number of original edges behind each column of the output `edge_index`."""
        return self.edges.size

    @property
    def edge_attr(self) -> Tensor | None:
        """The mean features of those edges, in the column's direction, or None if they had none."""
        return self.edges.attr

    @property
    def edge_weight(self) -> Tensor | None:
        """The summed weights of those edges, in the column's direction, or None likewise."""
        return self.edges.weight

    @property
    def edge_index(self) -> Tensor:
        """The edges of this layer's input, as in `EdgePooling`'s `UnpoolInfo`."""
        return self.input_edge_index

    @property
    def batch(self) -> Tensor:
        """The graph of each of this layer's input nodes, as in `UnpoolInfo`."""
        return self.input_batch.contiguous()

    @property
    def new_edge_score(self) -> Tensor:
        """`gate`, or ones if there is none, as in `UnpoolInfo`."""
        return torch.ones_like(self.size, dtype=torch.float32) if self.gate is None else self.gate

    @property
    def partition(self) -> Partition:
        return Partition(self.cluster, self.first)

    @torch.compiler.disable
    def pool(self, values: Tensor, reduce: Reduce = "mean") -> Tensor:
        """Pool `values` [N, ...], such as `pos`, from this layer's input nodes to its output nodes.

        `reduce` is `"mean"`, `"sum"`, `"max"` or `"min"`. The mean counts each input node once for
        each of its original nodes. The dtype stays, except that integers have a float32 mean and
        an int64 sum.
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
        size = ops.ones(count, device) if self.previous is None else self.previous.size
        return pool_rows(values, self.cluster, size, len(self.size), reduce)

    def detach(self, device: torch.device | str | None = None) -> MergeInfo:
        """A copy to keep, or to move to `device`: it has no gradients and no record of the rounds.

        That record is most of the memory, and only the losses need it.
        """
        tensors: dict[str, Any] = {
            k: v.detach().to(device)
            for k, v in vars(self).items()
            if isinstance(v, Tensor) and v is not self.choices
        }
        previous = None if self.previous is None else self.previous.detach(device)
        tensors |= {"choices": None, "steps": (), "edges": self.edges.detach(device)}
        return replace(self, previous=previous, **tensors)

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
