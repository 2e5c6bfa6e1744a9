"""Target regions, and how much of each one a cluster holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero, pick
from .checks import MAX_COUNT, extremes, is_recorded
from .partition import Partition, first_members
from .weights import Weights


def split_regions(y: Tensor, pairs: Tensor) -> Tensor:
    """Give each connected piece of an id in `y` its own id below N. Unlabelled nodes get -1.

    Pieces that unlabelled nodes connect could still merge, so they stay one region.
    """
    y = y.clamp(min=-1)
    lowest, highest = extremes(y) if len(y) and not is_recorded(y) else (-1, math.inf)
    narrow = y.int() if highest < 2**31 else y  # for half the memory traffic
    yu, yv = pick(narrow, pairs[0]), pick(narrow, pairs[1])
    region = Partition.connected(pairs, len(y), yu == yv).cluster
    if lowest >= 0:
        return region
    half_known = pairs[:, flatnonzero((yu < 0) != (yv < 0))]
    if half_known.size(1) > 0:
        known, unknown = torch.where(y[half_known[0]] >= 0, half_known, half_known.flip(0))
        # Join the pieces that have the same id and touch the same unlabelled patch.
        ids = y[known].unique(return_inverse=True)[1]
        keys, group = (region[unknown] << 32 | ids).unique(return_inverse=True)
        piece = region[known]
        links = torch.stack([piece, first_members(piece, group, len(keys))[group]])
        region = Partition.connected(links, len(y)).cluster[region]
    return region.masked_fill(y < 0, -1)


@dataclass(frozen=True, eq=False)
class RegionTable:
    """A sparse table of how much each node overlaps each annotator's regions.

    It never has more entries than labelled original nodes, however many regions there are.
    """

    entries: Tensor
    """Sorted (node, region) columns."""
    count: Tensor
    """The overlap of each entry, as the counts of `Weights`."""
    annotator: Tensor
    """The annotator of each region."""
    num_nodes: int
    num_annotators: int

    @classmethod
    def from_labels(cls, y: Tensor, pairs: Tensor, weights: Weights) -> RegionTable:
        """From ids [annotators, N] on the graph of `pairs`. Nodes of no weight are unlabelled."""
        counts = weights.counts
        y = y if weights.unit == 1 else y.masked_fill(counts == 1, -1)
        return cls.from_regions(torch.stack([split_regions(ids, pairs) for ids in y]), counts)

    @classmethod
    def from_regions(cls, regions: Tensor, counts: Tensor) -> RegionTable:
        """From regions [annotators, N] that are numbered from 0, with -1 for unlabelled."""
        num_annotators, num_nodes = regions.shape
        if (num_annotators + 1) * num_nodes > MAX_COUNT:  # kernels number both in 32 bits
            raise ValueError(
                f"labels from {num_annotators} annotators on {num_nodes} nodes are too many: "
                f"with the nodes themselves, they may be {MAX_COUNT}"
            )
        each = regions.amax(1).long() + 1 if num_nodes else counts.new_zeros(num_annotators)
        place = flatnonzero((regions.T >= 0).flatten())
        region = pick((regions.T + (each.cumsum(0) - each)).flatten(), place)
        node = place if num_annotators == 1 else place // num_annotators
        entries, count = torch.stack([node, region]), pick(counts, node)
        return cls(entries, count, torch.repeat_interleave(each), num_nodes, num_annotators)

    @classmethod
    def join(cls, tables: Sequence[RegionTable]) -> RegionTable:
        """The table of a batch of graphs, which may have different numbers of annotators."""
        entries, nodes, regions = [], 0, 0
        for table in tables:
            entries.append(table.entries + table.entries.new_tensor([[nodes], [regions]]))
            nodes, regions = nodes + table.num_nodes, regions + len(table.annotator)
        count = torch.cat([table.count for table in tables])
        annotator = torch.cat([table.annotator for table in tables])
        most = max(table.num_annotators for table in tables)
        return cls(torch.cat(entries, dim=1), count, annotator, nodes, most)

    def merge(self, partition: Partition) -> RegionTable:
        return self.pool(partition.cluster, partition.num_clusters)

    def pool(self, cluster: Tensor, clusters: int) -> RegionTable:
        """The table of the clusters: a quotient of the graph that joins nodes to their regions."""
        total = clusters + len(self.annotator)
        regions = torch.arange(clusters, total, device=self.count.device)
        pairs = torch.stack([self.entries[0], self.entries[1] + self.num_nodes])
        mapping = torch.cat([cluster, regions])
        entries, count, _ = ops.quotient(pairs, mapping, total, self.count)
        entries[1] -= clusters
        return replace(self, entries=entries, count=count, num_nodes=clusters)

    def has_boundary(self) -> bool:
        """Whether any annotator has labelled two regions."""
        return bool((self.annotator[self.entries[1].unique()].bincount() > 1).any())

    def restrict(self, nodes: Tensor) -> RegionTable:
        """The table of some sorted nodes."""
        kept = torch.isin(self.entries[0], nodes)
        node, region = self.entries[:, kept]
        regions, region = region.unique(return_inverse=True)
        entries = torch.stack([torch.searchsorted(nodes, node), region])
        annotator = self.annotator[regions]
        return RegionTable(entries, self.count[kept], annotator, len(nodes), self.num_annotators)

    def agreement(self, pairs: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The chance that labelled nodes drawn from both ends share a region, and if it is known.

        The chance is the mean over the annotators who labelled something at both ends.
        """
        cell = self.entries[0]
        if self.num_annotators > 1:
            cell = cell * self.num_annotators + pick(self.annotator, self.entries[1])
        labelled = cell.new_zeros(self.num_nodes * self.num_annotators)
        labelled.index_add_(0, cell, self.count)
        share = self.count.to(dtype) / pick(labelled, cell)
        chance = ops.overlap(share, self.entries, pairs, self.num_nodes)
        seen = (labelled > 0).view(self.num_nodes, self.num_annotators)
        if seen.all():
            return chance.div_(self.num_annotators), seen.new_ones(len(chance))
        voters = (pick(seen, pairs[0]) & pick(seen, pairs[1])).sum(1)
        return chance / voters.clamp(min=1), voters > 0
