"""The contacts between the labels of a grid. A hash table finds the few pairs behind them."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .threads import each, offsets

_MIX = np.uint64(0x9E3779B97F4A7C15)


def grid_contacts(labels: Tensor, count: int) -> tuple[Tensor, list[Tensor], Tensor]:
    grid = array(labels)
    shapes = [(-1, n, int(np.prod(grid.shape[k + 1 :]))) for k, n in enumerate(grid.shape)]
    places = each(_places, [(grid.ravel(), n * step, step) for _, n, step in shapes])
    cuts = offsets(map(len, places))
    pair, slots = np.empty(cuts[-1], np.int64), 16 * count
    while True:
        keys = np.zeros(1 << slots.bit_length(), np.int64)
        room = len(keys) // 2
        for (_, _, step), own, start in zip(shapes, places, cuts, strict=False):
            room = _enter(grid.ravel(), own, step, keys, room, pair[start:])
        if room >= 0:
            break
        slots *= 4
    used = np.flatnonzero(keys)
    used = used[keys[used].argsort()]
    found = keys[used]
    keys[used] = np.arange(len(used))
    pairs = np.stack([found >> 32, found & 0xFFFFFFFF])
    keys.take(pair, out=pair, mode="clip")
    return torch.from_numpy(pairs), list(map(torch.from_numpy, places)), torch.from_numpy(pair)


def _places(labels: Array, period: int, step: int) -> Array:
    out = np.empty(len(labels) + 1, np.int64)  # pages that are never written stay unmapped
    return out[: _list(labels, period, step, out)]


@kernel
def _list(labels: Array, period: int, step: int, out: Array) -> int:
    count = 0
    for start in range(0, len(labels), period):
        for place in range(start + step, start + period):
            out[np.uint64(count)] = place
            count += labels[np.uint64(place)] != labels[np.uint64(place - step)]
    return count


@kernel
def _enter(labels: Array, places: Array, step: int, keys: Array, room: int, slots: Array) -> int:
    """Note each contact's slot in a hash table. Returns the room left, or -1 if it is full."""
    mask = np.uint64(len(keys) - 1)
    for k in range(len(places) if room >= 0 else 0):
        u, v = labels[np.uint64(places[k])], labels[np.uint64(places[k] - step)]
        key = np.int64(min(u, v)) << 32 | np.int64(max(u, v))
        mixed = np.uint64(key) * _MIX  # a label's first tries lie together, to stay in the cache
        slot = (np.uint64(min(u, v)) * np.uint64(16) + (mixed >> np.uint64(59))) & mask
        while keys[slot] != key:
            if keys[slot] == 0:
                keys[slot], room = key, room - 1
                if room < 0:
                    return -1
            else:
                slot = (slot + (mixed >> np.uint64(32) | np.uint64(1))) & mask
        slots[k] = slot
    return room
