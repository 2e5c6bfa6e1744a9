"""The edges between clusters, around one sort; and the overlap of sparse rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import THREADS, any_of, ends, launch_over, span

_EDGES = 512


def quotient(
    pairs: Tensor, cluster: Tensor, count: int, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    edges = pairs.size(1)
    # Inner edges get the lowest key. One more is added, so that this key always comes first.
    keys = pairs.new_empty(edges + 1, dtype=torch.int32 if count**2 < 2**31 else torch.int64)
    launch_over(edges + 1, _EDGES, _make_keys, keys, pairs, cluster, count)
    distinct, rank = torch.unique(keys, return_inverse=True)
    found = distinct.size(0) - 1
    new_pairs, total = pairs.new_empty(2, found), pairs.new_zeros(found)
    launch_over(edges, _EDGES, _gather, rank, keys, weight, new_pairs, total, count, found)
    return new_pairs, total, rank[:-1]


def overlap(value: Tensor, entries: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    row, column = entries.contiguous()
    start = torch.searchsorted(row, torch.arange(num_nodes + 1, device=row.device))
    out = value.new_empty(pairs.size(1))
    launch_over(pairs.size(1), THREADS, _dot, start, column, value, pairs, out)
    return out


@triton.jit(do_not_specialize=["clusters", "count"])
def _make_keys(
    keys: tl.tensor,
    pairs: tl.tensor,
    cluster: tl.tensor,
    clusters: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, real = span(count - 1, EDGES)
    u, v = ends(pairs, count - 1, edge, real)
    a, b = tl.load(cluster + u, real, other=0), tl.load(cluster + v, real, other=0)
    key = tl.where(a == b, 0, tl.minimum(a, b) * clusters + tl.maximum(a, b))
    tl.store(keys + edge, key, edge < count)


@triton.jit(do_not_specialize=["clusters", "found", "count"])
def _gather(
    rank: tl.tensor,
    keys: tl.tensor,
    weight: tl.tensor,
    pairs: tl.tensor,
    total: tl.tensor,
    clusters: tl.tensor,
    found: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    """Write each edge's new pair and add its weight there, and turn its key's rank into a map."""
    edge, real = span(count, EDGES)
    new = tl.load(rank + edge, real, other=0) - 1
    tl.store(rank + edge, new, real)
    key = tl.load(keys + edge, new >= 0, other=0)
    tl.store(pairs + new, key // clusters, new >= 0)
    tl.store(pairs + found + new, key % clusters, new >= 0)
    tl.atomic_add(total + new, tl.load(weight + edge, new >= 0), new >= 0, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _dot(
    start: tl.tensor,
    column: tl.tensor,
    value: tl.tensor,
    pairs: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    u_length = tl.load(start + u + 1) - tl.load(start + u)
    swap = u_length > tl.load(start + v + 1) - tl.load(start + v)
    short, long = tl.where(swap, v, u), tl.where(swap, u, v)
    mine, stop = tl.load(start + short), tl.load(start + short + 1, real, other=0)
    low, end = tl.load(start + long), tl.load(start + long + 1)
    dot = tl.zeros([EDGES], tl.float64)
    while any_of(mine < stop):
        live = mine < stop
        wanted, high = tl.load(column + mine, live, other=0), tl.where(live, end, low)
        while any_of(low < high):
            middle, open_ = (low + high) >> 1, low < high
            below = tl.load(column + middle, open_, other=0) < wanted
            low = tl.where(open_ & below, middle + 1, low)
            high = tl.where(open_ & ~below, middle, high)
        hit = tl.load(column + low, live & (low < end), other=-1) == wanted
        dot += tl.load(value + mine, hit, other=0) * tl.load(value + low, hit, other=0)
        mine += 1
    tl.store(out + edge, dot, real)
