"""What memory and arithmetic allow on this machine."""

import numba
import torch

from benchmarks.speed.measure import measure
from pyg_merge.ops.cpu.simd import LANES, fma, splat, total
from pyg_merge.ops.cpu.threads import each

STEPS = 10**7


@numba.njit(nogil=True)
def multiply_and_add(half: float) -> float:
    """Six independent chains, in registers."""
    a, b, c, d, e, f, factor = (
        splat(1),
        splat(2),
        splat(3),
        splat(4),
        splat(5),
        splat(6),
        splat(half),
    )
    for _ in range(STEPS):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
        d, e, f = fma(d, factor, factor), fma(e, factor, factor), fma(f, factor, factor)
    return total(a + b + c + d + e + f)


def ceilings(threads: int) -> str:
    torch.set_num_threads(threads)
    source, target = torch.ones(2, 2**26)
    copy = measure(lambda: torch.add(source, 1, out=target))["seconds"]
    chains = measure(lambda: each(multiply_and_add, [(0.5,)] * threads))["seconds"]
    return (
        f"Ceilings, threads={threads}: {2 * source.nbytes / copy / 1e9:.0f} GB/s read and written, "
        f"{12 * LANES * STEPS * threads / chains / 1e9:.0f} GFLOP/s"
    )
