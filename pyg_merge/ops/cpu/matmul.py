"""A small matrix product whose rounding does not depend on a row's position."""

import numpy as np

from .runtime import Array, aligned, kernel
from .simd import LANES, fma, if_greater, load, padded, splat, store

NO_FLOOR = np.float32(-np.inf)


def zeros(rows: int, columns: int) -> Array:
    """A float32 matrix padded to whole vectors, with rows that start on cache lines."""
    return aligned(rows, padded(columns), np.zeros)


def pack(weight: Array, bias: Array | float = 0.0) -> Array:
    """A layer's [out, in] weight transposed and padded, with its bias as one more row."""
    packed = zeros(weight.shape[1] + 1, weight.shape[0])
    packed[:-1, : len(weight)] = weight.T
    packed[-1, : len(weight)] = bias
    return packed


@kernel
def affine(
    a: Array, rows: Array, weight: Array, bias: Array, floor: np.float32, out: Array
) -> None:
    """out[r] = max(a[rows[r]] @ weight + bias[0], floor). Writes up to 3 spare rows."""
    last, low = len(rows) - 1, splat(floor)
    for r in range(0, len(rows), 4):
        r0, r1 = np.uint64(rows[r]), np.uint64(rows[min(r + 1, last)])
        r2, r3 = np.uint64(rows[min(r + 2, last)]), np.uint64(rows[min(r + 3, last)])
        for column in range(0, weight.shape[1], LANES):
            s0 = s1 = s2 = s3 = load(bias, 0, column)
            for k in range(len(weight)):
                w = load(weight, k, column)
                s0 = fma(splat(a[r0, k]), w, s0)
                s1 = fma(splat(a[r1, k]), w, s1)
                s2 = fma(splat(a[r2, k]), w, s2)
                s3 = fma(splat(a[r3, k]), w, s3)
            store(out, r, column, if_greater(low, s0, low, s0))
            store(out, r + 1, column, if_greater(low, s1, low, s1))
            store(out, r + 2, column, if_greater(low, s2, low, s2))
            store(out, r + 3, column, if_greater(low, s3, low, s3))
