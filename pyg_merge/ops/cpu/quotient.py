"""The edges between clusters, by counting sorts.

A thread takes the edges whose lower cluster is in its span, and buckets them by their higher one.
A walk through the buckets then meets each lower cluster's edges in sorted order, with repeats side
by side: once to count, once to write.
"""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .sorting import accumulate, edge_key
from .threads import each, in_parallel, offsets, value_spans


def quotient(
    pairs: Tensor, cluster: Tensor, count: int, weight: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    (u, v), clusters, weights = array(pairs), array(cluster), array(weight)
    keys = edge_map = np.empty(len(u), np.int64)  # keys until the last pass
    in_parallel(lambda i, j: _make_keys(u[i:j], v[i:j], clusters, keys[i:j]), len(u), 2)

    def sort(low: int, high: int) -> tuple[int, Array, Array]:
        mine = np.empty(len(keys) + 1, np.uint32)  # pages that are never written stay unmapped
        mine = mine[: _filter(keys, low, high, mine)]
        crossing = np.empty((len(mine), 3), np.uint32)
        _bucket(keys, mine, low, np.zeros(count - low + 1, np.uint32), crossing)
        cursor = np.zeros(high - low + 1, np.uint32)
        _count_distinct(crossing, np.zeros(high - low, np.uint32), cursor)
        return low, crossing, cursor

    parts = each(sort, value_spans(keys, count, 4, shift=32))
    *starts, found = offsets(int(part[2][-1]) for part in parts)
    new_pairs, total = np.empty((2, found), np.int64), np.empty(found, np.int64)

    def write(offset: int, low: int, crossing: Array, cursor: Array) -> None:
        total[offset : offset + cursor[-1]] = 0
        cursor += offset
        last = np.zeros(len(cursor), np.uint32)
        _write_distinct(crossing, low, last, cursor, weights, *new_pairs, total, edge_map)

    each(write, [(start, *part) for start, part in zip(starts, parts, strict=True)])
    return torch.from_numpy(new_pairs), torch.from_numpy(total), torch.from_numpy(edge_map)


@kernel
def _make_keys(u: Array, v: Array, cluster: Array, keys: Array) -> None:
    for e in range(len(u)):
        keys[e] = edge_key(cluster[np.uint64(u[e])], cluster[np.uint64(v[e])])


@kernel
def _filter(keys: Array, low: int, high: int, mine: Array) -> np.int64:
    count = np.int64(0)
    for e in range(len(keys)):
        mine[np.uint64(count)] = e
        count += np.uint64((keys[e] >> 32) - low) < np.uint64(high - low)
    return count


@kernel
def _bucket(keys: Array, mine: Array, low: int, cursor: Array, crossing: Array) -> None:
    """Sort rows (lower cluster, higher cluster, edge) by the higher. Clusters count from `low`."""
    for e in mine:
        cursor[np.uint64((keys[e] & 0xFFFFFFFF) - low + 1)] += 1
    accumulate(cursor)
    for e in mine:
        a, b = (keys[e] >> 32) - low, np.uint64((keys[e] & 0xFFFFFFFF) - low)
        place = cursor[b]
        cursor[b] += 1
        crossing[place, 0], crossing[place, 1], crossing[place, 2] = a, b, e


@kernel
def _count_distinct(crossing: Array, last: Array, cursor: Array) -> None:
    for i in range(len(crossing)):
        a, b = crossing[i, 0], crossing[i, 1]
        cursor[np.uint64(a + 1)] += last[a] != b
        last[a] = b
    accumulate(cursor)


@kernel
def _write_distinct(
    crossing: Array,
    low: int,
    last: Array,
    cursor: Array,
    weight: Array,
    u: Array,
    v: Array,
    total: Array,
    edge_map: Array,
) -> None:
    for i in range(len(crossing)):
        a, b, e = crossing[i, 0], crossing[i, 1], crossing[i, 2]
        cursor[a] += last[a] != b
        last[a] = b
        new = np.uint64(cursor[a] - 1)
        u[new], v[new], edge_map[e] = low + a, low + b, new
        total[new] += weight[e]
