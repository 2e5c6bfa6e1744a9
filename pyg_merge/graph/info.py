"""What a sparse merge returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops import take
from .partition import Partition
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
    # For the library: the layer's input, its rounds, and its output with each edge listed once.
    first: Tensor = field(repr=False)
    input_edge_index: Tensor = field(repr=False)
    input_pairs: Tensor = field(repr=False)
    input_batch: Tensor = field(repr=False)
    steps: Sequence[Step] = field(repr=False)
    pairs: Tensor = field(repr=False)
    pair_size: Tensor = field(repr=False)
    pair_attr: Tensor | None = field(repr=False)
    pair_of_edge: Tensor = field(repr=False)

    @property
    def edge_size(self) -> Tensor:
        """The number of original edges behind each column of the output `edge_index`."""
        return take(self.pair_size, self.pair_of_edge)

    @property
    def edge_attr(self) -> Tensor | None:
        """The mean features of those edges, or None if there were none."""
        return None if self.pair_attr is None else take(self.pair_attr, self.pair_of_edge)

    @property
    def partition(self) -> Partition:
        return Partition(self.cluster, self.first)

    def detach(self, device: torch.device | str | None = None) -> MergeInfo:
        """A copy to keep, or to move to `device`: it has no gradients and no record of the rounds.

        That record is most of the memory, and only the losses need it.
        """
        tensors = {k: v.detach().to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        previous = None if self.previous is None else self.previous.detach(device)
        return replace(self, previous=previous, steps=(), **tensors)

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
