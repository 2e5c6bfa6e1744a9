"""The watershed. Step k is along axis k // 2, backwards and then forwards."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .threads import in_parallel

_STAYS, _QUEUED, _OUTSIDE = 6, 7, 8


def basins(height: Tensor, zones: Tensor | None, walls: Tensor | None) -> tuple[Tensor, Tensor]:
    shape = (1,) * (3 - height.dim()) + tuple(height.shape)
    values = array(height).reshape(shape)
    areas = np.empty((0, 0, 0), np.int32) if zones is None else array(zones).reshape(shape)
    cuts = np.empty((0, 0, 0, 0), bool) if walls is None else array(walls).reshape(-1, *shape)
    step, level = np.empty((2, *shape), np.uint8)
    rows = shape[0] * shape[1]
    in_parallel(lambda i, j: _steps(values, areas, cuts, i, j, step, level), rows, 2 * shape[2])
    jumps = np.repeat([shape[1] * shape[2], shape[2], 1], 2) * np.tile([-1, 1], 3)
    labels, cells = np.zeros(values.size, np.int32), np.empty(values.size + 1, np.uint32)
    _drain(step.ravel(), level.ravel(), jumps, cells, np.empty(values.size, np.uint8))
    firsts = np.empty(values.size, np.int64)  # pages that are never written stay unmapped
    firsts = firsts[: _number(step.ravel(), level.ravel(), jumps, cells, labels, firsts)]
    _follow(step.ravel(), np.append(jumps, [0, 0, 0]), cells, np.empty_like(cells), labels)
    return torch.from_numpy(labels.reshape(height.shape)), torch.from_numpy(firsts.copy())


@kernel
def _steps(
    height: Array, zones: Array, walls: Array, start: int, stop: int, step: Array, level: Array
) -> None:
    """Each cell's step down, and a bit for each step that keeps its height."""
    depth, rows, width = height.shape
    lowest, linked = np.empty(width, np.float32), np.ones(width, np.bool_)
    for row in range(start, stop):
        z, y = row // rows, row % rows
        for x in range(width):
            lowest[x], step[z, y, x], level[z, y, x] = height[z, y, x], _STAYS, 0
        for k in range(6):
            i, j = z + (k == 1) - (k == 0), y + (k == 3) - (k == 2)
            if not (0 <= i < depth and 0 <= j < rows):
                continue
            here, there, count = int(k == 4), int(k == 5), width - (k > 3)
            if zones.size:
                own_zone, other_zone = zones[z, y, here:], zones[i, j, there:]
                for x in range(count):
                    linked[x] = own_zone[x] == other_zone[x]
            if walls.size:
                wall = walls[k // 2 - 3, max(z, i), max(y, j), int(k > 3) :]
                for x in range(count):
                    linked[x] = (linked[x] or not zones.size) and not wall[x]
            own, other, low = height[z, y, here:], height[i, j, there:], lowest[here:]
            steps, levels = step[z, y, here:], level[z, y, here:]
            for x in range(count):
                lower = linked[x] & (other[x] < low[x])
                low[x] = other[x] if lower else low[x]
                steps[x] = k if lower else steps[x]
                levels[x] |= (linked[x] & (other[x] == own[x])) << k
        if zones.size:
            for x in range(width):
                step[z, y, x] = step[z, y, x] if zones[z, y, x] else _OUTSIDE


@kernel
def _way_down(step: Array, level: Array, jumps: Array, cell: int) -> int:
    for k in range(6):
        if level[np.uint64(cell)] >> k & 1 and step[np.uint64(cell + jumps[k])] < _STAYS:
            return k
    return _STAYS


@kernel
def _drain(step: Array, level: Array, jumps: Array, queue: Array, ways: Array) -> None:
    """Give steps to the cells of plateaus, in waves from their ways down."""
    start = stop = 0
    for cell in range(len(step)):
        if level[cell] and step[cell] == _STAYS and _way_down(step, level, jumps, cell) < _STAYS:
            queue[stop], step[cell] = cell, _QUEUED
            stop += 1
    while start < stop:
        for place in range(start, stop):
            ways[place] = _way_down(step, level, jumps, np.int64(queue[place]))
        first, start = start, stop
        for place in range(first, start):
            at = queue[place]
            step[at] = ways[place]
            for k in range(6):
                other = np.uint64(at + jumps[k])
                if level[at] >> k & 1 and step[other] == _STAYS:
                    queue[stop], step[other] = other, _QUEUED
                    stop += 1


@kernel
def _number(
    step: Array, level: Array, jumps: Array, stack: Array, labels: Array, firsts: Array
) -> int:
    """Flood each minimum with its number."""
    count = 0
    for first in range(len(step)):
        if step[first] == _STAYS and labels[first] == 0:
            firsts[count] = first
            count += 1
            labels[first], stack[0], top = count, first, 1
            while top:
                top -= 1
                cell = stack[np.uint64(top)]
                for k in range(6):
                    other = np.uint64(cell + jumps[k])
                    if level[cell] >> k & 1 and labels[other] == 0:
                        labels[other], stack[np.uint64(top)] = count, other
                        top += 1
    return count


@kernel
def _follow(step: Array, jumps: Array, end: Array, further: Array, labels: Array) -> None:
    """Give each cell its minimum's number. Steps are taken four at a time, and then sixteen."""
    for cell in range(len(step)):
        end[cell] = cell + jumps[step[cell]]
    moved = np.uint32(1)
    while moved:
        for cell in range(len(step)):
            further[cell] = end[end[end[end[cell]]]]
        moved = np.uint32(0)
        for cell in range(len(step)):
            end[cell] = further[further[further[further[cell]]]]
        for cell in range(len(step)):
            labels[cell] = labels[end[cell]]
            moved |= np.uint32(step[end[cell]] < _STAYS)
