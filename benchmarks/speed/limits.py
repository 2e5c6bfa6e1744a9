"""What memory and arithmetic allow on this machine."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.speed.measure import measure


def ceilings(thread_counts: list[int]) -> list[str]:
    source, target = torch.ones(2, 2**26)
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    lines = []
    for threads in thread_counts:
        torch.set_num_threads(threads)
        copy = measure(lambda: torch.add(source, 1, out=target))["seconds"]
        with threadpool_limits(threads):
            product = measure(lambda: matrix @ matrix)["seconds"]
        lines.append(
            f"Ceilings, threads={threads}: {2 * source.nbytes / copy / 1e9:.0f} GB/s read and "
            f"written, {2 * len(matrix) ** 3 / product / 1e9:.0f} GFLOP/s in NumPy's BLAS"
        )
    return lines
