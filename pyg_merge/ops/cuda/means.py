"""Means over groups and neighbours, summed in float64 with no widened copy of the rows.

A thread takes one column through a stretch of terms, and adds to a group's sum only when the group
changes. So a warp's atomics fall on one row, and a large group has few of them to queue.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import THREADS, blocks, launch, launch_over, span

_STRETCH = 16
_ENTRIES = 1024


def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return _means(x, _sums(x, weight, group, count, False), count)


def segment_mean_backward(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    out = grad.new_empty(group.size(0), grad.size(1))
    launch_over(out.numel(), _ENTRIES, _share, grad, group, weight, total, out, grad.size(1))
    return out


def neighbor_mean(x: Tensor, pairs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return _means(x, _sums(x, weight, pairs, x.size(0), True), x.size(0))


def neighbor_mean_backward(grad: Tensor, pairs: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    sums = _sums(grad, total.double().reciprocal_(), pairs, grad.size(0), True)
    return torch.mul(
        sums[: grad.numel()].view(grad.shape), weight[:, None], out=grad.new_empty(grad.shape)
    )


def _sums(x: Tensor, weight: Tensor, group: Tensor, count: int, neighbors: bool) -> Tensor:
    """The flat [count, channels] weighted sums, and then the [count] sums of the weights."""
    channels, terms = x.size(1), group.numel() + neighbors * count
    sums = x.new_zeros(count * (channels + 1), dtype=torch.float64)
    columns = 32 if channels > 8 else 8 if channels > 1 else 1
    grid = blocks(terms, THREADS // columns * _STRETCH), max(blocks(channels, columns), 1)
    sizes = terms, count, channels, neighbors, columns, THREADS, _STRETCH
    launch(_add_rows, grid, x, weight, group, sums, *sizes)
    return sums


def _means(x: Tensor, sums: Tensor, count: int) -> tuple[Tensor, Tensor]:
    mean, total = x.new_empty(count, x.size(1)), x.new_empty(count, dtype=torch.long)
    launch_over(sums.size(0), _ENTRIES, _divide, sums, mean, total, count, x.size(1))
    return mean, total


@triton.jit(do_not_specialize=["terms", "count", "channels"])
def _add_rows(
    x: tl.tensor,
    weights: tl.tensor,
    groups: tl.tensor,
    sums: tl.tensor,
    terms: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    NEIGHBORS: tl.constexpr,
    COLUMNS: tl.constexpr,
    THREADS: tl.constexpr,
    STRETCH: tl.constexpr,
) -> None:
    """With NEIGHBORS, `groups` is pairs: the terms are both ends of each, and then each node."""
    thread = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)
    column = tl.program_id(1) * COLUMNS + thread % COLUMNS
    totals = sums + count.to(tl.int64) * channels
    current = tl.full([THREADS], -1, tl.int64)
    value, mass = tl.zeros([THREADS], tl.float64), tl.zeros([THREADS], tl.float64)
    for step in range(STRETCH + 1):
        row = thread // COLUMNS * STRETCH + step
        live = (row < terms) & (step < STRETCH)
        if NEIGHBORS:
            edges = (terms - count) // 2
            node, is_end = row - 2 * edges, live & (row < 2 * edges)
            group = tl.where(is_end, tl.load(groups + row, is_end), tl.where(live, node, -1))
            other = tl.where(row < edges, row + edges, row - edges)
            row = tl.where(is_end, tl.load(groups + other, is_end), node)
        else:
            group = tl.load(groups + row, live, other=-1)
        weight = tl.load(weights + row, live, other=0).to(tl.float64)
        term = tl.load(x + row * channels + column, live & (column < channels), other=0)
        same = group == current
        done = ~same & (current >= 0)
        place = sums + current * channels + column
        tl.atomic_add(place, value, done & (column < channels), sem="relaxed")
        tl.atomic_add(totals + current, mass, done & (column == 0), sem="relaxed")
        value = tl.where(same, value, 0.0) + term.to(tl.float64) * weight
        mass, current = tl.where(same, mass, 0.0) + weight, group


@triton.jit(do_not_specialize=["groups", "count"])
def _divide(
    sums: tl.tensor,
    mean: tl.tensor,
    total: tl.tensor,
    groups: tl.tensor,
    channels: tl.tensor,
    count: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    entry, real = span(count, ENTRIES)
    value, entries = tl.load(sums + entry, real, other=0), count - groups
    mass = tl.load(sums + entries + entry // tl.maximum(channels, 1), entry < entries, other=1)
    tl.store(mean + entry, value / tl.maximum(mass, 1), entry < entries)
    tl.store(total + entry - entries, value, real & (entry >= entries))


@triton.jit(do_not_specialize=["count"])
def _share(
    grad: tl.tensor,
    groups: tl.tensor,
    weights: tl.tensor,
    total: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    count: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    entry, real = span(count, ENTRIES)
    row = entry // channels
    group = tl.load(groups + row, real, other=-1)
    mass = tl.maximum(tl.load(total + group, group >= 0, other=1), 1)
    value = tl.load(grad + (group - row) * channels + entry, group >= 0, other=0)
    tl.store(out + entry, value * tl.load(weights + row, real, other=0) / mass, real)
