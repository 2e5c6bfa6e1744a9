"""What the sorts have in common."""

import numpy as np

from .runtime import Array, kernel
from .threads import SHARED, each, spans


def sort(keys: Array) -> None:
    """Sort in place. NumPy sorts plain integers far faster than anything with a payload."""
    parts = spans(len(keys), 8, SHARED)
    for start, stop in parts[:0:-1]:
        keys[:stop].partition(start)
    each(lambda i, j: keys[i:j].sort(), parts)


@kernel
def edge_key(a: int, b: int) -> np.int64:
    """The lower end << 32 | the higher, or -1 for a self loop."""
    return min(a, b) << 32 | max(a, b) | -np.int64(a == b)


@kernel
def accumulate(counts: Array) -> None:
    running = 0
    for i in range(len(counts)):
        running += counts[i]
        counts[i] = running
