"""Edge lists, and sparse rows."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .sorting import accumulate, edge_key, sort
from .threads import each, in_parallel, offsets, spans

_NEXT = np.uint64(1)


def undirected(edge_index: Tensor, num_nodes: int) -> Tensor:
    u, v = array(edge_index)
    parts = spans(len(u), 1)
    upward, disorder, balance = zip(*each(lambda i, j: _survey(u, v, i, j), parts), strict=True)
    mirrored = sum(upward) == len(u) or sum(balance) % 2**64 == 0
    if any(disorder) or not mirrored:
        return _sorted_distinct(u, v, mirrored)
    if sum(upward) == len(u):
        return edge_index
    # PyG's usual form, sorted with both directions, needs no sort.
    pairs, cuts = np.empty((2, sum(upward)), np.int64), offsets(upward)
    rows = [(u[i:j], v[i:j], *pairs[:, cuts[k] : cuts[k + 1]]) for k, (i, j) in enumerate(parts)]
    each(_take_upward, rows)
    return torch.from_numpy(pairs)


def directed(pairs: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    edge_index = np.empty((2, 2 * pairs.size(1)), np.int64)
    source = np.empty(2 * pairs.size(1), np.int64)
    _mirror(*array(pairs), np.zeros(num_nodes + 1, np.uint32), *edge_index, source)
    return torch.from_numpy(edge_index), torch.from_numpy(source)


def overlap(value: Tensor, entries: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    (row, column), values, (u, v) = array(entries), array(value), array(pairs)
    start = np.zeros(num_nodes + 1, np.int64)
    np.cumsum(np.bincount(row, minlength=num_nodes), out=start[1:])
    out = np.empty(len(u), np.float32)
    in_parallel(lambda i, j: _dot(start, column, values, u[i:j], v[i:j], out[i:j]), len(u), 10)
    return torch.from_numpy(out)


def _sorted_distinct(u: Array, v: Array, mirrored: bool) -> Tensor:
    keys = np.empty(len(u), np.int64)
    keys = sort(keys[: _pack(u, v, mirrored, keys)])
    pairs = np.empty((2, _drop_repeats(keys)), np.int64)
    np.right_shift(keys[: pairs.shape[1]], 32, out=pairs[0])
    np.bitwise_and(keys[: pairs.shape[1]], 0xFFFFFFFF, out=pairs[1])
    return torch.from_numpy(pairs)


@kernel
def _drop_repeats(keys: Array) -> int:
    """Move the distinct keys to the front, and count them."""
    count, before = 0, -1
    for e in range(len(keys)):
        key = keys[e]
        keys[np.uint64(count)] = key
        count += key != before
        before = key
    return count


@kernel
def _pack(u: Array, v: Array, mirrored: bool, keys: Array) -> int:
    """List the keys of the edges, less loops and those that `mirrored` says are listed twice."""
    count = 0
    for e in range(len(u)):
        keys[np.uint64(count)] = edge_key(u[e], v[e])
        count += (u[e] < v[e]) | ((u[e] > v[e]) & (not mirrored))
    return count


@kernel
def _survey(u: Array, v: Array, start: int, stop: int) -> tuple[int, int, np.uint64]:
    """Count the upward edges, and those out of order. Also sum hashes, negated for downward edges.

    The sum is 0 if every edge has its reverse, and otherwise only by a chance of 2⁻⁶⁴.
    """
    upward, disorder, balance = 0, 0, np.uint64(0)
    before = u[start - 1] << 32 | v[start - 1] if start > 0 else -1
    for edge in range(start, stop):
        e = np.uint64(edge)
        bits = np.uint64(edge_key(u[e], v[e]))
        for factor in (0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35):
            bits = (bits ^ bits >> np.uint64(31)) * np.uint64(factor)
        bits ^= bits >> np.uint64(29)
        upward += u[e] < v[e]
        key = u[e] << 32 | v[e]
        disorder += key <= before
        before = key
        balance += bits if u[e] < v[e] else np.uint64(0)
        balance -= bits if u[e] > v[e] else np.uint64(0)
    return upward, disorder, balance


@kernel
def _take_upward(u: Array, v: Array, low: Array, high: Array) -> None:
    e, count = np.uint64(0), 0
    while count < len(low):
        low[np.uint64(count)], high[np.uint64(count)] = u[e], v[e]
        count += u[e] < v[e]
        e += np.uint64(1)


@kernel
def _mirror(u: Array, v: Array, cursor: Array, row: Array, column: Array, source: Array) -> None:
    for e in range(len(u)):
        cursor[np.uint64(u[e] + 1)] += 1
        cursor[np.uint64(v[e] + 1)] += 1
    accumulate(cursor)
    for e in range(len(u)):
        for a, b in ((u[e], v[e]), (v[e], u[e])):
            place = cursor[np.uint64(a)]
            cursor[np.uint64(a)] += 1
            row[place], column[place], source[place] = a, b, e


@kernel
def _dot(start: Array, column: Array, value: Array, u: Array, v: Array, out: Array) -> None:
    for e in range(len(u)):
        i, j = np.uint64(u[e]), np.uint64(v[e])
        a, b = np.uint64(start[i]), np.uint64(start[j])
        if (start[i + _NEXT] - start[i] == 1) & (start[j + _NEXT] - start[j] == 1):  # as is usual
            out[e] = value[a] * value[b] * (column[a] == column[b])
            continue
        short, long = u[e], v[e]
        if start[short + 1] - start[short] > start[long + 1] - start[long]:
            short, long = long, short
        low, end, dot = start[long], start[long + 1], 0.0
        for mine in range(start[short], start[short + 1]):
            high = end
            while low < high:
                middle = (low + high) >> 1
                if column[middle] < column[mine]:
                    low = middle + 1
                else:
                    high = middle
            if low < end and column[low] == column[mine]:
                dot += value[mine] * value[low]
        out[e] = dot
