"""Whether the vector types and atomics work, which rest on the internals of Numba and LLVM."""

import numpy as np

from . import simd
from .atomics import read, replace, write
from .runtime import Array, kernel


def check_support() -> None:
    """Raise unless a kernel that uses each kind of intrinsic builds, and gives the right values."""
    rows, flags = np.ones((3, simd.LANES + 1), np.float32), np.zeros(2, np.uint32)
    _probe(rows, flags)
    if rows[1, -1] != 2 or (rows[2, :4] != simd.LANES).any() or flags.tolist() != [3, 4]:
        raise RuntimeError("a test kernel gave wrong values")


@kernel
def _probe(rows: Array, flags: Array) -> None:
    simd.prefetch(rows, 0)
    last = simd.load_some(rows, 0, simd.LANES)
    simd.store_some(rows, 1, simd.LANES, simd.fma(last, simd.splat_two(rows, 0, 0), last))
    wide = simd.add_wide(simd.load(rows, 0, 0), 1.0, simd.wide_zeros())
    half = simd.add_halves(simd.narrow(wide, 1.0))
    simd.store_totals(rows, 2, 0, (half, half, half, half))
    write(flags, 0, np.uint32(3))
    replace(flags, 1, np.uint32(0), np.uint32(read(flags, 0) + 1))
