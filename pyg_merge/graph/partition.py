"""Partitions of nodes into clusters."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick


class Partition(NamedTuple):
    """Clusters with consecutive ids, in order of their first nodes."""

    cluster: Tensor
    """Each node's cluster."""
    first: Tensor
    """Each cluster's first node."""

    @classmethod
    def connected(cls, pairs: Tensor, num_nodes: int, chosen: Tensor | None = None) -> Partition:
        """The components that `pairs` form, or only those that the mask `chosen` marks."""
        return cls(*ops.components(pairs, chosen, num_nodes))

    @classmethod
    def from_leaders(cls, leader: Tensor) -> Partition:
        """From the first node of each node's cluster."""
        is_first = leader == torch.arange(len(leader), device=leader.device)
        return cls((is_first.cumsum(0) - 1)[leader], flatnonzero(is_first))

    @classmethod
    def from_ids(cls, ids: Tensor) -> Partition:
        """From arbitrary integers."""
        distinct, inverse = ids.unique(return_inverse=True)
        nodes = torch.arange(len(ids), device=ids.device)
        return cls.from_leaders(first_members(nodes, inverse, len(distinct))[inverse])

    @property
    def num_clusters(self) -> int:
        return self.first.size(0)

    @property
    def merges(self) -> int:
        """By how many the clusters are fewer than the nodes."""
        return self.cluster.size(0) - self.num_clusters

    def then(self, coarser: Partition) -> Partition:
        """This partition followed by a partition of its clusters."""
        return Partition(pick(coarser.cluster, self.cluster), pick(self.first, coarser.first))


def first_members(members: Tensor, group: Tensor, count: int) -> Tensor:
    """The smallest of `members` in each of `count` groups. Group -1 is left out."""
    smallest = members.new_full((count + 1,), torch.iinfo(members.dtype).max)
    return smallest.scatter_reduce_(0, group + 1, members, "amin")[1:]
