"""Dense means, a graph at a time. Summing its weights first brings them into the cache."""

import numpy as np
import torch
from torch import Tensor

from ..reference import linear
from .matmul import NO_FLOOR, affine, zeros
from .runtime import Array, aligned, array, kernel
from .simd import LANES, load, load_some, splat, store, store_some, total
from .threads import in_parallel

_MOST_NODES, _MOST_CHANNELS = 384, 64  # beyond these, BLAS's blocks make better use of the cache


def row_mean(weight: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return _multiply(weight, x, False) if _suits(x) else linear.row_mean(weight, x)


def row_mean_backward(
    grad: Tensor, weight: Tensor, x: Tensor, mean: Tensor, total: Tensor, for_weight: bool
) -> list[Tensor]:
    if not _suits(x):
        return linear.row_mean_backward(grad, weight, x, mean, total, for_weight)
    dx = _multiply(weight, grad, True)[0]
    return [dx, linear.weight_gradient(grad / total, x, mean)] if for_weight else [dx]


def _suits(x: Tensor) -> bool:
    return x.size(1) <= _MOST_NODES and x.size(2) <= _MOST_CHANNELS


def _multiply(weight: Tensor, x: Tensor, backward: bool) -> tuple[Tensor, Tensor]:
    batch, n, channels = x.shape
    out, sums = aligned(batch * n, channels).reshape(x.shape), np.empty((batch, n, 1), np.float32)
    fixed = array(weight[:1] if weight.stride(0) == 0 else weight), array(x), backward, sums, out

    def job(start: int, stop: int) -> None:
        _products(*fixed, start, stop, zeros(n + 1, channels), zeros(n + 3, channels))

    in_parallel(job, batch, n * n * channels / 50)
    return torch.from_numpy(out), torch.from_numpy(sums)


@kernel
def _products(
    weight: Array,
    x: Array,
    backward: bool,
    sums: Array,
    out: Array,
    start: int,
    stop: int,
    rows: Array,
    product: Array,
) -> None:
    """(weight·x)/sums, or going backward, weightᵀ·(x/sums)."""
    _, n, channels = x.shape
    every = np.arange(n)
    for g in range(start, stop):
        own, values, result = weight[g % len(weight)], x[g], out[g]
        for i in range(n):
            row = splat(0)
            for j in range(0, n, LANES):
                row = row + load_some(own, i, j)
            sums[g, i, 0] = max(total(row), np.float32(1))
            before = splat(sums[g, i, 0] if backward else 1)
            for k in range(0, channels, LANES):
                store(rows, i, k, load_some(values, i, k) / before)
        if backward:
            affine(own.T, every, rows[:n], rows[n:], NO_FLOOR, product)
        else:
            affine(own, every, rows[:n], rows[n:], NO_FLOOR, product)
        for i in range(n):
            after = splat(1 if backward else sums[g, i, 0])
            for k in range(0, channels, LANES):
                store_some(result, i, k, load(product, i, k) / after)
