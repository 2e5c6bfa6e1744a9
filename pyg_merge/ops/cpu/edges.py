"""Edge lists, by counting sorts.

Indices are cast to unsigned types, which spares Numba its test for negative ones.
"""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, in_parallel, kernel


def undirected(edge_index: Tensor, num_nodes: int) -> Tensor:
    u, v = array(edge_index)
    upward = _count_if_sorted(u, v)
    if upward == len(u):
        return edge_index
    if upward >= 0:  # PyG's usual form, sorted with both directions, needs no sort
        pairs = np.empty((2, upward), np.int64)
        if _take_if_mirrored(u, v, np.zeros(num_nodes, np.uint32), *pairs):
            return torch.from_numpy(pairs)
    nodes, ones = np.arange(num_nodes), np.ones(len(u), np.int64)
    return quotient(edge_index, torch.from_numpy(nodes), num_nodes, torch.from_numpy(ones))[0]


def directed(pairs: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    edge_index = np.empty((2, 2 * pairs.size(1)), np.int64)
    source = np.empty(2 * pairs.size(1), np.int64)
    _mirror(*array(pairs), np.zeros(num_nodes + 1, np.uint32), *edge_index, source)
    return torch.from_numpy(edge_index), torch.from_numpy(source)


def quotient(
    pairs: Tensor, cluster: Tensor, count: int, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    # Edges are bucketed by their higher cluster. A walk through the buckets then meets each lower
    # cluster's edges in sorted order, with repeats side by side: once to count, once to write.
    edges = pairs.size(1)
    end, cursor = np.zeros(count + 2, np.uint32), np.zeros(count + 1, np.uint32)
    buckets = np.empty((edges, 3), np.uint32)
    edge_map = np.empty(edges, np.int64)
    crossing = buckets[: _bucket(*array(pairs), array(cluster), end, buckets, edge_map)]
    found = _count_distinct(crossing, np.zeros(count, np.uint32), cursor)
    new_pairs, total = np.empty((2, found), np.int64), np.zeros(found, np.int64)
    last = np.zeros(count, np.uint32)
    _write_distinct(crossing, last, cursor, array(weight), *new_pairs, total, edge_map)
    return torch.from_numpy(new_pairs), torch.from_numpy(total), torch.from_numpy(edge_map)


def overlap(value: Tensor, entries: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    (row, column), values, (u, v) = array(entries), array(value), array(pairs)
    start = np.zeros(num_nodes + 1, np.int64)
    np.cumsum(np.bincount(row, minlength=num_nodes), out=start[1:])
    out = np.empty(len(u), np.float32)
    in_parallel(lambda i, j: _dot(start, column, values, u[i:j], v[i:j], out[i:j]), len(u), 10)
    return torch.from_numpy(out)


@kernel
def _count_if_sorted(u: Array, v: Array) -> int:
    """The number of edges with u < v, or -1 if the list is not strictly sorted."""
    upward, disorder = 0, 0
    for e in range(len(u)):
        upward += u[e] < v[e]
    for e in range(len(u) - 1):
        disorder += (u[e] << 32) + v[e] >= (u[e + 1] << 32) + v[e + 1]
    return -1 if disorder else upward


@kernel
def _take_if_mirrored(u: Array, v: Array, cursor: Array, low: Array, high: Array) -> bool:
    """Copy the upward edges of a sorted list, and tell whether they cover the downward ones."""
    count, row = 0, -1
    for e in range(len(u)):
        a, b = u[e], v[e]
        if a < b:
            if a != row:
                cursor[np.uint64(a)], row = count, a
            low[count], high[count] = a, b
            count += 1
        elif b < a:
            twin = cursor[np.uint64(b)]
            if twin >= count or low[twin] != b or high[twin] != a:
                return False
            cursor[np.uint64(b)] += 1
    return True


@kernel
def _mirror(u: Array, v: Array, cursor: Array, row: Array, column: Array, source: Array) -> None:
    for e in range(len(u)):
        cursor[np.uint64(u[e] + 1)] += 1
        cursor[np.uint64(v[e] + 1)] += 1
    _accumulate(cursor)
    for e in range(len(u)):
        for a, b in ((u[e], v[e]), (v[e], u[e])):
            place = cursor[np.uint64(a)]
            cursor[np.uint64(a)] += 1
            row[place], column[place], source[place] = a, b, e


@kernel
def _accumulate(counts: Array) -> int:
    running = 0
    for i in range(len(counts)):
        running += counts[i]
        counts[i] = running
    return running


@kernel
def _bucket(u: Array, v: Array, cluster: Array, end: Array, buckets: Array, edge_map: Array) -> int:
    """Sort rows (lower cluster, higher cluster, edge) by the higher. Inner edges go last."""
    inner = len(end) - 2
    for e in range(len(u)):
        a, b = cluster[np.uint64(u[e])], cluster[np.uint64(v[e])]
        high = inner if a == b else max(a, b)
        edge_map[e] = high << 32 | min(a, b)
        end[np.uint64(high + 1)] += 1
    _accumulate(end)
    crossing = end[inner]
    for e in range(len(u)):
        high, low = np.uint64(edge_map[e] >> 32), edge_map[e] & 0xFFFFFFFF
        place = end[high]
        end[high] += high != np.uint64(inner)  # inner edges all land on one spare row
        buckets[place, 0], buckets[place, 1], buckets[place, 2] = low, high, e
        edge_map[e] = -1
    return crossing


@kernel
def _count_distinct(crossing: Array, last: Array, cursor: Array) -> int:
    for i in range(len(crossing)):
        low, high = crossing[i, 0], crossing[i, 1]
        cursor[np.uint64(low + 1)] += last[low] != high
        last[low] = high
    return _accumulate(cursor)


@kernel
def _write_distinct(
    crossing: Array,
    last: Array,
    cursor: Array,
    weight: Array,
    u: Array,
    v: Array,
    total: Array,
    edge_map: Array,
) -> None:
    for i in range(len(crossing)):
        low, high, e = crossing[i, 0], crossing[i, 1], crossing[i, 2]
        cursor[low] += last[low] != high
        last[low] = high
        new = np.uint64(cursor[low] - 1)
        u[new], v[new], edge_map[e] = low, high, new
        total[new] += weight[e]


@kernel
def _dot(start: Array, column: Array, value: Array, u: Array, v: Array, out: Array) -> None:
    for e in range(len(u)):
        short, long = u[e], v[e]
        if start[short + 1] - start[short] > start[long + 1] - start[long]:
            short, long = long, short
        low, end, dot = start[long], start[long + 1], 0.0
        for mine in range(start[short], start[short + 1]):
            high = end
            while low < high:
                middle = (low + high) >> 1
                if column[middle] < column[mine]:
                    low = middle + 1
                else:
                    high = middle
            if low < end and column[low] == column[mine]:
                dot += value[mine] * value[low]
        out[e] = dot
