"""What the sorts have in common."""

import numpy as np

from .runtime import Array, kernel
from .threads import SHARED, each, spans

_DIGIT = 11  # the bits that a pass of the radix sort takes


def sort(keys: Array, skipped: int = 0) -> Array:
    """Non-negative keys in order, given that they are so already in their lowest `skipped` bits.

    It sorts by radix, and overwrites `keys`. NumPy takes 50 ns a key on AMD's Zen 4.
    """
    if len(keys) < 1 << _DIGIT:
        return np.sort(keys)
    parts, other = spans(len(keys), 2, SHARED), np.empty_like(keys)
    varying = int(np.bitwise_or.reduce(keys) ^ np.bitwise_and.reduce(keys))
    counts = np.empty((len(parts), 1 << _DIGIT), np.int64)
    while rest := varying >> skipped:
        shift = skipped + (rest & -rest).bit_length() - 1
        jobs = [(keys[i:j], shift, own) for (i, j), own in zip(parts, counts, strict=True)]
        each(_count_digits, jobs)
        _start_digits(counts)
        each(_move, [(*job, other) for job in jobs])
        keys, other, skipped = other, keys, shift + _DIGIT
    return keys


@kernel
def _count_digits(keys: Array, shift: int, counts: Array) -> None:
    counts[:] = 0
    for key in keys:
        counts[np.uint64(key >> shift & len(counts) - 1)] += 1


@kernel
def _start_digits(counts: Array) -> None:
    """Turn each part's count of each digit into the place where those keys go."""
    running = 0
    for digit in range(counts.shape[1]):
        for part in range(len(counts)):
            counts[part, digit], running = running, running + counts[part, digit]


@kernel
def _move(keys: Array, shift: int, cursor: Array, out: Array) -> None:
    for key in keys:
        digit = np.uint64(key >> shift & len(cursor) - 1)
        out[np.uint64(cursor[digit])] = key
        cursor[digit] += 1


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
