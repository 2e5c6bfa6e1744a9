"""The max-times product. It skips the zeros of the left factor, which early layers are full of."""

import numpy as np
import torch
from torch import Tensor

from .matmul import zeros
from .runtime import Array, array, kernel
from .simd import LANES, if_greater, load, splat, store
from .threads import in_parallel


def max_times(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = a.shape
    out, winner = np.empty(a.shape, np.float32), np.empty(a.shape, np.int16)
    per_graph = array(a), array(b), out, winner
    strips = -(-n // (2 * LANES))

    def job(start: int, stop: int) -> None:
        scratch = zeros(strips * n, 2 * LANES), zeros(2, strips * 2 * LANES)
        _product(*(m[start:stop] for m in per_graph), np.empty(n, np.uint32), *scratch)

    in_parallel(job, batch, n * n * (2 + n // 32))
    return torch.from_numpy(out), torch.from_numpy(winner)


def max_times_backward(grad: Tensor, a: Tensor, b: Tensor, winner: Tensor) -> tuple[Tensor, Tensor]:
    da, db = np.zeros(a.shape, np.float32), np.zeros(b.shape, np.float32)
    per_graph = array(grad), array(a), array(b), array(winner), da, db
    in_parallel(lambda i, j: _route(*(m[i:j] for m in per_graph)), len(a), 2 * a.size(1) ** 2)
    return torch.from_numpy(da), torch.from_numpy(db)


@kernel
def _product(
    a: Array, b: Array, out: Array, winner: Array, live: Array, strips: Array, row: Array
) -> None:
    n, width = a.shape[1], 2 * LANES
    for g in range(len(a)):
        for strip in range(0, n, width):
            for k in range(n):
                part, target = b[g, k, strip : strip + width], strips[strip // width * n + k]
                for j in range(len(part)):
                    target[j] = part[j]
        for i in range(n):
            count = 0
            for k in range(n):
                live[np.uint64(count)] = k
                count += a[g, i, k] != 0
            for strip in range(0, n, width):
                best0 = best1 = winner0 = winner1 = splat(0)
                base = strip // width * n
                for place in range(count):
                    k = live[place]
                    factor, name = splat(a[g, i, k]), splat(np.int32(k))
                    offer0 = factor * load(strips, base + k, 0)
                    offer1 = factor * load(strips, base + k, LANES)
                    winner0 = if_greater(offer0, best0, name, winner0)
                    winner1 = if_greater(offer1, best1, name, winner1)
                    best0 = if_greater(offer0, best0, offer0, best0)
                    best1 = if_greater(offer1, best1, offer1, best1)
                store(row, 0, strip, best0)
                store(row, 0, strip + LANES, best1)
                store(row, 1, strip, winner0)
                store(row, 1, strip + LANES, winner1)
            for j in range(n):
                out[g, i, j], winner[g, i, j] = row[0, j], np.int32(row[1, j])


@kernel
def _route(grad: Array, a: Array, b: Array, winner: Array, da: Array, db: Array) -> None:
    n = a.shape[1]
    for g in range(len(a)):
        for i in range(n):
            for j in range(n):
                k = np.uint16(winner[g, i, j])
                da[g, i, k] += grad[g, i, j] * b[g, k, j]
                db[g, k, j] += grad[g, i, j] * a[g, i, k]
