"""Canonical pairs, the edges between clusters, and the overlap of sparse rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import THREADS, any_of, ends, launch_over, span

_EDGES = 512
_FEW = 1024  # clusters, for which a table of all their pairs takes fewer launches than a sort


def undirected(edge_index: Tensor, num_nodes: int) -> Tensor:
    count, found = edge_index.size(1), edge_index.new_zeros(3)
    is_upward = edge_index.new_empty(count, dtype=torch.bool)
    launch_over(count, 4 * _EDGES, _survey, edge_index, is_upward, found)
    upward, disorder, balance = found.tolist()
    if disorder or (upward < count and balance):
        nodes = torch.arange(num_nodes, device=edge_index.device)
        return quotient(edge_index, nodes, num_nodes, edge_index.new_ones(count))[0]
    if upward == count:
        return edge_index
    return edge_index[:, is_upward]


def quotient(
    pairs: Tensor, cluster: Tensor, count: int, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    edges = pairs.size(1)
    # Inner edges get the lowest key. One more is added, so that this key always comes first.
    keys = pairs.new_empty(edges + 1, dtype=torch.int32 if count**2 < 2**31 else torch.int64)
    table = pairs.new_zeros(count**2 + 1, dtype=torch.int32) if count <= _FEW else None
    launch_over(edges + 1, _EDGES, _make_keys, keys, table, pairs, cluster, count)
    if table is None:
        distinct, rank = torch.unique(keys, return_inverse=True)
        found, edge_map = distinct.size(0) - 1, rank[:-1]
    else:
        found, edge_map = int(table.cumsum_(0)[-1]) - 1, pairs.new_empty(edges)
    new_pairs, total = pairs.new_empty(2, found), pairs.new_zeros(found)
    arguments = keys, table, weight, edge_map, new_pairs, total, count, found
    launch_over(edges, _EDGES, _gather, *arguments)
    return new_pairs, total, edge_map


def overlap(value: Tensor, entries: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    row, column = entries.contiguous()
    start = torch.searchsorted(row, torch.arange(num_nodes + 1, device=row.device))
    out = value.new_empty(pairs.size(1))
    launch_over(pairs.size(1), THREADS, _dot, start, column, value, pairs, out)
    return out


@triton.jit(do_not_specialize=["count"])
def _survey(
    edge_index: tl.tensor,
    is_upward: tl.tensor,
    found: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    """Add up what the CPU's `_survey` does."""
    edge, real = span(count, EDGES)
    u, v = ends(edge_index, count, edge, real)
    follows = real & (edge > 0)
    last_u, last_v = ends(edge_index, count, edge - 1, follows)
    bits = (tl.minimum(u, v) << 32 | tl.maximum(u, v)).to(tl.uint64)
    bits = (bits ^ bits >> 31) * 0x3C79AC492BA7B653
    bits = (bits ^ bits >> 31) * 0x1C69B3F74AC4AE35
    sign = (u < v).to(tl.int64) - (u > v).to(tl.int64)
    disorder = follows & ((u << 32 | v) <= (last_u << 32 | last_v))
    tl.store(is_upward + edge, u < v, real)
    tl.atomic_add(found, tl.sum((u < v).to(tl.int64), 0), sem="relaxed")
    tl.atomic_add(found + 1, tl.sum(disorder.to(tl.int64), 0), sem="relaxed")
    tl.atomic_add(found + 2, tl.sum((bits ^ bits >> 29).to(tl.int64) * sign, 0), sem="relaxed")


@triton.jit(do_not_specialize=["clusters", "count"])
def _make_keys(
    keys: tl.tensor,
    table: tl.tensor,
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
    if table is not None:
        tl.store(table + key, 1, edge < count)


@triton.jit(do_not_specialize=["clusters", "found", "count"])
def _gather(
    keys: tl.tensor,
    table: tl.tensor,
    weight: tl.tensor,
    edge_map: tl.tensor,
    pairs: tl.tensor,
    total: tl.tensor,
    clusters: tl.tensor,
    found: tl.tensor,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    """Write each edge's new pair, and add its weight there.

    `table` counts the keys up to each one. Without it, `edge_map` comes in as their ranks.
    """
    edge, real = span(count, EDGES)
    key = tl.load(keys + edge, real, other=0)
    rank = tl.load(edge_map + edge, real, other=0) if table is None else tl.load(table + key) - 1
    new = rank - 1
    tl.debug_barrier()
    tl.store(edge_map + edge, new, real)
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
