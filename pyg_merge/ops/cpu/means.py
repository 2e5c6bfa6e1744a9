"""Means over groups and neighbours. A thread lists the terms of some groups, and adds them up."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, aligned, array, kernel
from .simd import LANES, add_wide, load_some, narrow, prefetch, store_some, wide_zeros
from .sorting import accumulate
from .threads import each, in_parallel, value_spans

_AHEAD = 24  # rows on their way from memory


def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    rows, groups, weights = array(x), array(group), array(weight)
    if x.size(1) == 1:
        return _scalar_means(rows[:, 0], groups, weights, count)
    mean, total = aligned(count, x.size(1)), np.empty(count, np.int64)

    def job(low: int, high: int) -> None:
        start, members = _members(groups, low, high)
        _means(rows, weights, start, members, mean[low:high], total[low:high])

    each(job, value_spans(groups, count, 4 + x.size(1) / 4))
    return torch.from_numpy(mean), torch.from_numpy(total)


def segment_mean_backward(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    out = aligned(group.size(0), grad.size(1))
    per_group, per_row = (array(grad), array(total)), (array(group), array(weight), out)
    cost = 1 + out.shape[1] / 4
    in_parallel(lambda i, j: _share(*per_group, *(a[i:j] for a in per_row)), len(out), cost)
    return torch.from_numpy(out)


def neighbor_mean(x: Tensor, pairs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return _over_neighbors(x, pairs, array(weight).astype(np.float64), np.empty(0, np.int64))


def neighbor_mean_backward(grad: Tensor, pairs: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    return _over_neighbors(grad, pairs, 1 / array(total), array(weight))[0]


def _scalar_means(x: Array, group: Array, weight: Array, count: int) -> tuple[Tensor, Tensor]:
    """One channel is not worth a list of members."""
    mean, total = np.empty((count, 1), np.float32), np.zeros(count, np.int64)

    def job(low: int, high: int) -> None:
        own = mean[low:high, 0], total[low:high]
        _add_scalars(x, group, weight, low, np.zeros(high - low), *own)

    each(job, value_spans(group, count, 2))
    return torch.from_numpy(mean), torch.from_numpy(total)


def _over_neighbors(x: Tensor, pairs: Tensor, before: Array, after: Array) -> tuple[Tensor, Tensor]:
    """Sums weighted by `before` and scaled by `after`, or else averaged; and the total weights."""
    rows, (u, v) = array(x), array(pairs)
    out, total = aligned(*x.shape), np.empty(len(rows), np.int64)

    def job(low: int, high: int) -> None:
        first, last = np.searchsorted(u, (low, high))
        lower = _members(v[:last], low, high)
        _sum_neighbors(rows, before, after, u, v, *lower, low, first, out, total)

    each(job, value_spans(v, len(rows), 4 + x.size(1) / 2))
    return torch.from_numpy(out), torch.from_numpy(total)


def _members(group: Array, low: int, high: int) -> tuple[Array, Array]:
    """The places of group `low + g` are members[start[g] : start[g + 1]]."""
    start = np.zeros(high - low + 3, np.uint32)
    members = np.empty(_count_members(group, low, start) + 1, np.uint32)
    _list_members(group, low, start[1:], members)
    return start[:-2], members[:-1]


@kernel
def _count_members(group: Array, low: int, start: Array) -> int:
    """Leave each group's start one place late. Other groups count in the last entry."""
    others = np.uint64(len(start) - 3)
    for g in group:
        start[min(np.uint64(g - low), others) + np.uint64(2)] += 1
    accumulate(start)
    return start[-2]


@kernel
def _list_members(group: Array, low: int, cursor: Array, members: Array) -> None:
    others = np.uint64(len(cursor) - 2)
    for row in range(len(group)):
        g = min(np.uint64(group[row] - low), others)
        members[cursor[g]] = row
        cursor[g] += g != others  # the other groups all land on one spare entry


@kernel
def _means(
    x: Array, weight: Array, start: Array, members: Array, mean: Array, total: Array
) -> None:
    for g in range(len(mean)):
        for column in range(0, max(x.shape[1], 1), LANES):
            sums, mass = wide_zeros(), 0
            for place in range(start[g], start[g + 1]):
                prefetch(x, members[np.uint64(min(place + _AHEAD, len(members) - 1))])
                row = members[np.uint64(place)]
                mass += weight[row]
                sums = add_wide(load_some(x, row, column), weight[row], sums)
            total[g] = mass
            store_some(mean, g, column, narrow(sums, 1 / max(mass, 1)))


@kernel
def _add_scalars(
    x: Array, group: Array, weight: Array, low: int, sums: Array, mean: Array, total: Array
) -> None:
    for row in range(len(x)):
        g = np.uint64(group[row] - low)
        if g < np.uint64(len(sums)):
            sums[g] += np.float64(x[row]) * weight[row]
            total[g] += weight[row]
    for k in range(len(sums)):
        mean[k] = sums[k] / max(total[k], 1)


@kernel
def _share(grad: Array, total: Array, group: Array, weight: Array, out: Array) -> None:
    for row in range(len(group)):
        g = group[row]
        for column in range(0, out.shape[1], LANES):
            term, scale = wide_zeros(), 0.0
            if g >= 0:
                term = add_wide(load_some(grad, g, column), weight[row], term)
                scale = 1 / max(total[np.uint64(g)], 1)
            store_some(out, row, column, narrow(term, scale))


@kernel
def _sum_neighbors(
    x: Array,
    before: Array,
    after: Array,
    u: Array,
    v: Array,
    start: Array,
    members: Array,
    low: int,
    edge: int,
    out: Array,
    total: Array,
) -> None:
    """A node's lower neighbours are listed in `members`, and its higher ones follow `edge`."""
    for g in range(len(start) - 1):
        node, first = low + g, edge
        while edge < len(u) and u[np.uint64(edge)] == node:
            edge += 1
        for column in range(0, max(x.shape[1], 1), LANES):
            mass = before[np.uint64(node)]
            sums = add_wide(load_some(x, node, column), mass, wide_zeros())
            for place in range(start[g], start[g + 1]):
                prefetch(x, u[members[np.uint64(min(place + _AHEAD, len(members) - 1))]])
                row = np.uint64(u[members[np.uint64(place)]])
                mass += before[row]
                sums = add_wide(load_some(x, row, column), before[row], sums)
            for e in range(first, edge):
                prefetch(x, v[np.uint64(min(e + _AHEAD, len(v) - 1))])
                row = np.uint64(v[np.uint64(e)])
                mass += before[row]
                sums = add_wide(load_some(x, row, column), before[row], sums)
            total[np.uint64(node)] = mass
            scale = after[np.uint64(node)] if len(after) else 1 / mass
            store_some(out, node, column, narrow(sums, scale))
