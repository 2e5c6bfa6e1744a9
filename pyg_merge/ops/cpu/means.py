"""Sums and means over groups and neighbours."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, in_parallel, kernel


def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    start, members = _group(array(group), count)
    rows, weights = array(x), array(weight)
    mean, total = np.empty((count, x.size(1)), np.float32), np.empty(count, np.int64)

    def job(low: int, high: int) -> None:
        _means(rows, weights, start[low:], members, mean[low:high], total[low:high])

    in_parallel(job, count, x.numel() // max(2 * count, 1))
    return torch.from_numpy(mean), torch.from_numpy(total)


def segment_mean_backward(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    out = np.empty((len(group), grad.size(1)), np.float32)
    per_group, per_row = (array(grad), array(total)), (array(group), array(weight), out)
    in_parallel(lambda i, j: _share(*per_group, *(a[i:j] for a in per_row)), len(out), out.shape[1])
    return torch.from_numpy(out)


def neighbor_sum(x: Tensor, pairs: Tensor) -> Tensor:
    ends = np.stack(list(array(pairs)), axis=1).ravel()  # the ends of a pair lie side by side
    start, members = _group(ends, len(x))
    rows, out = array(x), np.empty(x.shape, np.float32)

    def job(low: int, high: int) -> None:
        _sum_rows(rows, start[low:], members, ends, rows[low:high], out[low:high])

    in_parallel(job, len(x), (len(ends) // max(len(x), 1) + 1) * x.size(1) // 4)
    return torch.from_numpy(out)


def _group(group: Array, count: int) -> tuple[Array, Array]:
    """The places of group g are members[start[g] : start[g + 1]]."""
    start, members = np.zeros(count + 3, np.uint32), np.empty(len(group), np.uint32)
    _list_members(group, start, members)
    return start[1:], members


@kernel
def _list_members(group: Array, start: Array, members: Array) -> None:
    for g in group:
        start[np.uint64(g + 3)] += 1
    for g in range(1, len(start)):
        start[g] += start[g - 1]
    for row in range(len(group)):
        place = np.uint64(group[row] + 2)
        members[start[place]] = row
        start[place] += 1


@kernel
def _means(
    x: Array, weight: Array, start: Array, members: Array, mean: Array, total: Array
) -> None:
    sums = np.zeros(x.shape[1])
    for g in range(len(mean)):
        mass = 0
        for place in range(start[g], start[g + 1]):
            row = members[np.uint64(place)]
            mass += weight[row]
            share = np.float64(weight[row])
            for k in range(x.shape[1]):
                sums[k] += share * x[row, k]
        total[g], scale = mass, 1 / max(mass, 1)
        for k in range(x.shape[1]):
            mean[g, k] = sums[k] * scale
            sums[k] = 0


@kernel
def _share(grad: Array, total: Array, group: Array, weight: Array, out: Array) -> None:
    for row in range(len(group)):
        g = group[row]
        share = np.float32(weight[row] / max(total[g], 1)) if g >= 0 else np.float32(0)
        for k in range(out.shape[1]):
            out[row, k] = share * grad[g, k] if g >= 0 else share


@kernel
def _sum_rows(x: Array, start: Array, members: Array, ends: Array, own: Array, out: Array) -> None:
    sums = np.empty(x.shape[1])
    for node in range(len(out)):
        for k in range(x.shape[1]):
            sums[k] = own[node, k]
        for place in range(start[node], start[node + 1]):
            row = np.uint64(ends[members[np.uint64(place)] ^ np.uint32(1)])
            for k in range(x.shape[1]):
                sums[k] += x[row, k]
        for k in range(x.shape[1]):
            out[node, k] = sums[k]
