"""Edge lists: their canonical form, both directions, and the edges between clusters."""

import torch
from torch import Tensor

from .chunks import chunks


def undirected(edge_index: Tensor, num_nodes: int) -> Tensor:
    """The canonical pairs of any edge list, less its self loops: itself if it is canonical."""
    u, v = edge_index
    key = u * num_nodes + v
    if (u < v).all() & (key[:-1] < key[1:]).all():
        return edge_index
    nodes = torch.arange(num_nodes, device=edge_index.device)
    return quotient(edge_index, nodes, num_nodes, torch.ones_like(u))[0]


def directed(pairs: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Both directions of canonical pairs, sorted, and the pair that each one comes from."""
    both = torch.cat([pairs.flip(0), pairs], dim=1)
    order = both[0].argsort(stable=True)
    return both[:, order], order % max(pairs.size(1), 1)


def quotient(
    pairs: Tensor, cluster: Tensor, count: int, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The canonical pairs between `count` clusters, and the summed int64 `weight` behind each.

    The third result maps each old edge to its new one, or to -1 if it lies inside a cluster.
    """
    a, b = cluster[pairs]
    between = (a != b).nonzero().squeeze(1)
    key, new = (a.minimum(b) * count + a.maximum(b))[between].unique(return_inverse=True)
    total = weight.new_zeros(len(key)).index_add_(0, new, weight[between])
    edge_map = torch.full_like(a, -1).index_copy_(0, between, new)
    return torch.stack([key // count, key % count]), total, edge_map


def overlap(value: Tensor, entries: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    """For each pair, the dot product of its two rows of a sparse matrix.

    The matrix has `value` at the sorted (row, column) `entries`. Each entry of the shorter row is
    looked up in the longer one.
    """
    row, column = entries
    key = row << 32 | column
    start = torch.searchsorted(row, torch.arange(num_nodes + 1, device=row.device))
    length = start.diff()
    short, long = torch.where(length[pairs[0]] <= length[pairs[1]], pairs, pairs.flip(0))
    end = length[short].cumsum(0)
    lookups = range(int(length[short].sum()))
    out = value.new_zeros(pairs.size(1))
    for chunk in chunks(len(lookups), 8, value.device):
        lookup = torch.arange(lookups[chunk].start, lookups[chunk].stop, device=row.device)
        edge = torch.searchsorted(end, lookup, right=True)
        mine = start[short[edge] + 1] - (end[edge] - lookup)
        wanted = long[edge] << 32 | column[mine]
        theirs = torch.searchsorted(key, wanted).clamp_(max=len(key) - 1)
        out.index_add_(0, edge, value[mine] * value[theirs] * (key[theirs] == wanted))
    return out
