"""Means over labelled pixels, of maps that are enlarged a row at a time."""

import numpy as np
import torch
from torch import Tensor

from ..reference.basins import taps
from .matmul import zeros
from .runtime import Array, array, kernel
from .simd import LANES, fma, load, load_some, splat, store


def label_means(
    maps: Tensor, labels: Tensor, count: int, factor: int, top: int, left: int
) -> Tensor:
    channels, height, width = maps.shape
    cells = array(maps.movedim(0, -1)).reshape(-1, channels)
    rows = map(array, taps(top, labels.size(0), factor, height, maps.device))
    columns = map(array, taps(left, labels.size(1), factor, width, maps.device))
    sums = np.zeros((count, channels + 1))
    _add(cells, array(labels), *rows, *columns, zeros(width + 1, channels), zeros(1, LANES), sums)
    return torch.from_numpy((sums[:, :-1] / np.maximum(sums[:, -1:], 1)).astype(np.float32))


@kernel
def _add(
    cells: Array,
    labels: Array,
    above: Array,
    down: Array,
    before: Array,
    across: Array,
    line: Array,
    run: Array,
    sums: Array,
) -> None:
    """Add up each run of one label along a row, and then add it and its length to `sums`."""
    width, channels = len(line) - 1, cells.shape[1]
    for y in range(len(labels)):
        for column in range(0, channels, LANES):
            first, share = above[y] * width, splat(down[y])
            second = first + width * (down[y] > 0)
            for x in range(before[0], min(before[-1] + 2, width)):
                a, b = load_some(cells, first + x, column), load_some(cells, second + x, column)
                store(line, x, column, fma(b - a, share, a))
            x = 0
            while x < len(before):
                label, start, total = labels[y, np.uint64(x)], x, splat(0)
                while x < len(before) and labels[y, np.uint64(x)] == label:
                    cell = before[np.uint64(x)]
                    a, b = load(line, cell, column), load(line, cell + 1, column)
                    total, x = total + fma(b - a, splat(across[np.uint64(x)]), a), x + 1
                store(run, 0, 0, total)
                for k in range(min(LANES, channels - column)):
                    sums[np.uint64(label), np.uint64(column + k)] += run[0, k]
                sums[np.uint64(label), channels] += (x - start) * (column == 0)
