"""Connected components across shards. Each finds its own, and only their shared nodes are sent."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..graph.partition import Partition, first_members
from ..graph.reduce import sum_rows
from .shards import Shard


class Links(NamedTuple):
    """A row for each shared node of a shard."""

    ids: Tensor
    first: Tensor
    """The lowest id in its component."""
    sums: Tensor
    """Its component's sums. In what a shard sends, one row of each component has them."""


def links_of(shard: Shard, partition: Partition, terms: Tensor) -> Links:
    """What a shard knows of its components, in which its own nodes' `terms` are summed."""
    shared, ids = shard.shared(), shard.nodes["id"]
    cluster, rows = partition.cluster[shared], torch.arange(len(shared))
    speaks = first_members(rows, cluster, partition.num_clusters)[cluster] == rows
    sums = _sums(shard, partition, terms)[cluster] * speaks[:, None]
    return Links(ids[shared], ids[partition.first[cluster]], sums)


def resolve(sent: Sequence[Links]) -> list[Links]:
    """The same rows, for the components of the whole graph."""
    ids, first, sums = map(torch.cat, zip(*sent, strict=True))
    names, pairs = torch.stack([ids, first]).unique(return_inverse=True)
    cluster, leaders = Partition.connected(pairs, len(names))
    cluster, sizes = cluster[pairs[0]], [len(links.ids) for links in sent]
    columns = ids, names[leaders[cluster]], sum_rows(sums, cluster, len(leaders))[cluster]
    parts = zip(*(column.split(sizes) for column in columns), strict=True)
    return [Links(*(column.clone() for column in part)) for part in parts]


def components(
    shard: Shard, partition: Partition, terms: Tensor, answer: Links
) -> tuple[Tensor, Tensor]:
    """For each node of a shard, the lowest id and the sums of its component in the whole graph."""
    cluster = partition.cluster[torch.searchsorted(shard.nodes["id"], answer.ids)]
    first, sums = shard.nodes["id"][partition.first], _sums(shard, partition, terms)
    first[cluster], sums[cluster] = answer.first, answer.sums
    return first[partition.cluster], sums[partition.cluster]


def _sums(shard: Shard, partition: Partition, terms: Tensor) -> Tensor:
    return sum_rows(terms * shard.own[:, None], partition.cluster, partition.num_clusters)
