"""The paper's scorer, fused: w0·[xᵢ|xⱼ] = Pᵢ + Qⱼ, with P and Q kept for a ring of recent nodes.

Edges go through in blocks. Before each, the oldest rows of the ring are freed, so that all the
block's ends would fit. `nodes` lists the ring's members and `slot` maps a node to its row; a slot
is valid only if `nodes` points back, so it is never cleared.
"""

import numpy as np
import torch
from torch import Tensor

from .matmul import NO_FLOOR, affine, pack, zeros
from .runtime import Array, array, kernel
from .simd import (
    LANES,
    fma,
    if_greater,
    load,
    load_some,
    padded,
    prefetch,
    sigmoid,
    splat,
    store,
    store_some,
    total,
)
from .threads import SHARED, each, spans

_BLOCK = 128
_FREE = 2 * _BLOCK + 4  # the rows that a block may write
_SMALL_RING, _ALL_RINGS = 1024, 1 << 28  # in rows, and in bytes


def pair_scores(x: Tensor, pairs: Tensor, weights: list[Tensor]) -> Tensor:
    features, (u, v), layers = array(x), array(pairs), _pack(weights)
    score = np.empty(len(u), np.float32)

    def job(i: int, j: int) -> None:
        ring = _ring(len(features), u[i:j], v[i:j], layers[0], len(parts))
        _forward(features, u[i:j], v[i:j], *layers, *ring, score[i:j])

    parts = spans(len(u), 25)
    each(job, parts)
    return torch.from_numpy(score)


def pair_scores_backward(
    grad: Tensor, x: Tensor, pairs: Tensor, weights: list[Tensor]
) -> list[Tensor]:
    features, (u, v), dscore, layers = array(x), array(pairs), array(grad), _pack(weights)
    if 2 * np.count_nonzero(live := dscore != 0) < len(u):  # as after a closure, or a gate
        u, v, dscore = (a[live] for a in (u, v, dscore))
    channels, hidden, width = x.size(1), len(weights[0]), layers[0].shape[1]
    back, dx = pack(layers[0][:-1]), np.zeros(features.shape, np.float32)

    def job(i: int, j: int, low: int, high: int) -> tuple[Array, ...]:
        """Nodes from `low` to `high` are this job's to write. Others go in `spill`."""
        spill = np.zeros((len(dx) * (high - low < len(dx)), channels), np.float32)
        bounds = np.array([low, high, len(dx), 0])
        dlayer, dhead = np.zeros((channels + 1, width)), np.zeros(width // 2 + 1)
        ring = _ring(len(dx), u[i:j], v[i:j], layers[0], len(parts))
        dprojected = zeros(*ring[2].shape)
        scratch = zeros(_BLOCK, channels + 1), zeros(channels + 4, width), zeros(_BLOCK, channels)
        sink = back, *scratch, dx, spill, bounds, dlayer
        edges = u[i:j], v[i:j], dscore[i:j]
        _backward(features, *edges, *layers, *ring, dprojected, zeros(1, width // 2), dhead, sink)
        return dlayer, dhead, spill, bounds[2:]

    parts = spans(len(u), 80)
    if len(parts) > SHARED and _reach(u, v) * len(parts) > len(dx):  # or each would spill all over
        parts = spans(len(u), 80, SHARED)
    cuts = [0, *sorted(int(u[i]) for i, _ in parts[1:]), len(dx)]
    results = each(job, [(*part, *cuts[k : k + 2]) for k, part in enumerate(parts)])
    for _, _, spill, (low, high) in results:  # pages outside these rows were never mapped
        torch.from_numpy(dx[low:high]).add_(torch.from_numpy(spill[low:high]))
    dlayer, dhead = (sum(result[k] for result in results) + np.zeros(1) for k in range(2))
    dp, dq = dlayer[:, :hidden], dlayer[:, width // 2 :][:, :hidden]
    grads = np.concatenate([dp[:-1], dq[:-1]]).T, dp[-1], dhead[None, :hidden], dhead[-1:]
    return [torch.from_numpy(g) for g in (dx, *(g.astype(np.float32, order="C") for g in grads))]


def _pack(weights: list[Tensor]) -> tuple[Array, Array, np.float32]:
    """The layer that gives [P|Q], each half padded to whole vectors, and the head's w1 and b1."""
    w0, b0, w1, b1 = (array(weight) for weight in weights)
    hidden, channels, half = len(w0), w0.shape[1] // 2, padded(len(w0))
    layer = zeros(channels + 1, 2 * half)
    layer[:-1, :hidden], layer[-1, :hidden] = w0[:, :channels].T, b0
    layer[:-1, half : half + hidden] = w0[:, channels:].T
    head = zeros(1, hidden)
    head[:, :hidden] = w1
    return layer, head, b1[0]


def _reach(u: Array, v: Array) -> int:
    """A distance between node ids that nine in ten of some edges stay within."""
    step = len(u) // 64 | 1
    distance = np.sort(np.abs(v[::step] - u[::step]))
    return int(distance[len(distance) * 9 // 10])


def _ring(num_nodes: int, u: Array, v: Array, layer: Array, threads: int) -> tuple[Array, ...]:
    """A ring that spans most edges, so that a node is projected once; or else a small, fast one."""
    rows = min(num_nodes, 2 * len(u))
    if rows > _SMALL_RING:
        rows = min(2 * _reach(u, v), rows)  # starting takes two rows a node
        if rows * layer[0].nbytes * max(threads, SHARED) > _ALL_RINGS:
            rows = _SMALL_RING
    rows = (rows + 2 * _FREE) // _BLOCK * _BLOCK + _BLOCK
    slot = np.empty(num_nodes, np.uint32)
    return slot, np.full(rows, -1), zeros(rows + 1, layer.shape[1]), zeros(2, _BLOCK)


@kernel
def _score_block(
    x: Array,
    u: Array,
    v: Array,
    layer: Array,
    head: Array,
    bias: np.float32,
    slot: Array,
    nodes: Array,
    projected: Array,
    z: Array,
    free: np.int64,
) -> np.int64:
    """Add a block's ends to the ring from row `free` on, and put both orders' scores in `z`."""
    first = free
    for e in range(len(u)):
        for node in (u[e], v[e]):
            row = slot[np.uint64(node)]
            if row >= len(nodes) or nodes[row] != node:
                slot[np.uint64(node)], nodes[np.uint64(free)] = free, node
                prefetch(x, node)
                free += 1
    affine(x, nodes[first:free], layer[:-1], layer[-1:], NO_FLOOR, projected[first:])

    half, zero = head.shape[1], splat(0)
    for e in range(len(u)):
        i, j = slot[np.uint64(u[e])], slot[np.uint64(v[e])]
        forth = back = zero
        for h in range(0, half, LANES):
            a = load(projected, i, h) + load(projected, j, half + h)
            b = load(projected, j, h) + load(projected, i, half + h)
            forth = fma(if_greater(zero, a, zero, a), load(head, 0, h), forth)
            back = fma(if_greater(zero, b, zero, b), load(head, 0, h), back)
        z[0, e], z[1, e] = total(forth), total(back)
    for order in range(2):
        for e in range(0, len(u), LANES):
            store(z, order, e, sigmoid(load(z, order, e) + splat(bias)))
    return free


@kernel
def _forward(
    x: Array,
    u: Array,
    v: Array,
    layer: Array,
    head: Array,
    bias: np.float32,
    slot: Array,
    nodes: Array,
    projected: Array,
    z: Array,
    score: Array,
) -> None:
    free = np.int64(0)
    for start in range(0, len(u), _BLOCK):
        free = free if free + _FREE <= len(nodes) else np.int64(0)
        for row in range(_FREE):
            nodes[np.uint64(free + row)] = -1
        us, vs = u[start : start + _BLOCK], v[start : start + _BLOCK]
        free = _score_block(x, us, vs, layer, head, bias, slot, nodes, projected, z, free)
        for e in range(len(us)):
            score[np.uint64(start + e)] = (z[0, e] + z[1, e]) * np.float32(0.5)


@kernel
def _backward(
    x: Array,
    u: Array,
    v: Array,
    grad: Array,
    layer: Array,
    head: Array,
    bias: np.float32,
    slot: Array,
    nodes: Array,
    projected: Array,
    z: Array,
    dprojected: Array,
    partial: Array,
    dhead: Array,
    sink: tuple[Array, ...],
) -> None:
    """Gather the gradients for P and Q in the ring, and `_flush` each row before it is freed."""
    half, zero, free, flushed = head.shape[1], splat(0), np.int64(0), 0
    for start in range(0, len(u) + _BLOCK, _BLOCK):  # one more turn empties the ring
        if free + _FREE > len(nodes) or start >= len(u):
            free, flushed = np.int64(0), 0
        while flushed < (free + _FREE if start < len(u) else len(nodes)):
            _flush(x, nodes[flushed : flushed + _BLOCK], dprojected[flushed:], *sink)
            flushed += _BLOCK
        us, vs = u[start : start + _BLOCK], v[start : start + _BLOCK]
        free = _score_block(x, us, vs, layer, head, bias, slot, nodes, projected, z, free)
        for e in range(len(us)):
            i, j = slot[np.uint64(us[e])], slot[np.uint64(vs[e])]
            share = grad[np.uint64(start + e)] * np.float32(0.5)
            forth = share * z[0, e] * (np.float32(1) - z[0, e])
            back = share * z[1, e] * (np.float32(1) - z[1, e])
            dhead[half] += forth + back
            for h in range(0, half, LANES):
                a = load(projected, i, h) + load(projected, j, half + h)
                b = load(projected, j, h) + load(projected, i, half + h)
                da, db = (
                    if_greater(a, zero, splat(forth), zero),
                    if_greater(b, zero, splat(back), zero),
                )
                store(partial, 0, h, fma(da, a, db * b) + load(partial, 0, h))
                w = load(head, 0, h)
                store(dprojected, i, h, fma(da, w, load(dprojected, i, h)))
                store(dprojected, j, h, fma(db, w, load(dprojected, j, h)))
                store(dprojected, i, half + h, fma(db, w, load(dprojected, i, half + h)))
                store(dprojected, j, half + h, fma(da, w, load(dprojected, j, half + h)))
        for h in range(half):
            dhead[h] += partial[0, h]
            partial[0, h] = 0


@kernel
def _flush(
    x: Array,
    nodes: Array,
    dprojected: Array,
    back: Array,
    block_x: Array,
    block_dlayer: Array,
    block_dx: Array,
    dx: Array,
    spill: Array,
    bounds: Array,
    dlayer: Array,
) -> None:
    """Turn some rows' gradients for P and Q into those for `x` and the layer, and free the rows.

    `bounds` holds the span of the nodes to write in `dx`, and of those written in `spill`.
    """
    channels, count = x.shape[1], 0
    while count < len(nodes) and nodes[count] >= 0:
        prefetch(x, nodes[count])
        prefetch(dx, nodes[count])
        count += 1
    if count == 0:
        return
    rows = np.arange(max(_BLOCK, channels + 1))
    affine(dprojected, rows[:count], back[:-1], back[-1:], NO_FLOOR, block_dx)
    for r in range(count):
        node, nodes[r] = nodes[r], -1
        own = bounds[0] <= node < bounds[1]
        if not own:
            bounds[2], bounds[3] = min(bounds[2], node), max(bounds[3], node + 1)
        for k in range(0, channels, LANES):
            if own:
                store_some(dx, node, k, load_some(dx, node, k) + load(block_dx, r, k))
            else:
                store_some(spill, node, k, load_some(spill, node, k) + load(block_dx, r, k))
            store(block_x, r, k, load_some(x, node, k))
        block_x[r, channels] = 1  # gives the bias's gradient
    no_bias = dprojected[-1:]
    affine(block_x.T, rows[: channels + 1], dprojected[:count], no_bias, NO_FLOOR, block_dlayer)
    for k in range(channels + 1):
        for h in range(dlayer.shape[1]):
            dlayer[k, h] += block_dlayer[k, h]
    for r in range(count):
        for h in range(0, dprojected.shape[1], LANES):
            store(dprojected, r, h, splat(0))
