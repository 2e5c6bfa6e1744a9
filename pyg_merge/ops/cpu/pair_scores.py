"""The paper's scorer, fused: w0·[xᵢ|xⱼ] = Pᵢ + Qⱼ, with P and Q kept for one tile of nodes.

A tile takes in the ends of edges, a block at a time, until it is full. `nodes` lists its members
and `slot` maps a node to its row; a slot is valid only if `nodes` points back, so a new tile
clears nothing.
"""

import numpy as np
import torch
from torch import Tensor

from .matmul import NO_FLOOR, affine, pack, zeros
from .runtime import Array, array, in_parallel, kernel
from .simd import LANES, fma, if_greater, load, padded, sigmoid, splat, store, total

_BLOCK = 128
_TILE = 8192


def pair_scores(x: Tensor, pairs: Tensor, weights: list[Tensor]) -> Tensor:
    features, (u, v), layers = array(x), array(pairs), _pack(weights)
    score = np.empty(len(u), np.float32)

    def job(start: int, stop: int) -> None:
        span = slice(start, stop)
        tile = _tile(len(x), stop - start, layers[0])
        _forward(features, u[span], v[span], *layers, *tile, score[span])

    in_parallel(job, len(u), 30)
    return torch.from_numpy(score)


def pair_scores_backward(
    grad: Tensor, x: Tensor, pairs: Tensor, weights: list[Tensor]
) -> list[Tensor]:
    features, (u, v), dscore, layers = array(x), array(pairs), array(grad), _pack(weights)
    if not (live := dscore != 0).all():  # a closure passes gradients to N - 1 pairs only
        u, v, dscore = u[live], v[live], dscore[live]
    channels, hidden, width = x.size(1), len(weights[0]), layers[0].shape[1]
    back = pack(layers[0][:-1])

    def job(start: int, stop: int) -> tuple[Array, ...]:
        span = slice(start, stop)
        dx = np.zeros(features.shape, np.float32)  # pages that this job never writes stay unmapped
        dlayer, dhead = np.zeros((channels + 1, width)), np.zeros(width // 2 + 1)
        tile = _tile(len(x), stop - start, layers[0])
        dprojected, partial = zeros(*tile[2].shape), zeros(1, width // 2)
        scratch = (
            np.ones((_BLOCK, channels + 1), np.float32),
            zeros(channels + 4, width),
            zeros(_BLOCK, channels),
        )
        while span.start < stop:
            count, done = _backward(
                features, u[span], v[span], dscore[span], *layers, *tile, dprojected, partial, dhead
            )
            _flush(features, tile[1][:count], dprojected, back, *scratch, dx, dlayer)
            span = slice(span.start + done, stop)
        return dx, dlayer, dhead

    (dx, dlayer, dhead), *others = in_parallel(job, len(u), 100)
    for other in others:
        for mine, theirs in zip((dx, dlayer, dhead), other, strict=True):
            torch.from_numpy(mine).add_(torch.from_numpy(theirs))
    dp, dq = dlayer[:, :hidden], dlayer[:, width // 2 :][:, :hidden]
    grads = np.concatenate([dp[:-1], dq[:-1]]).T, dp[-1], dhead[None, :hidden], dhead[-1:]
    return [torch.from_numpy(g) for g in (dx, *(g.astype(np.float32, order="C") for g in grads))]


def _pack(weights: list[Tensor]) -> tuple[Array, Array, np.float32]:
    """The layer that gives [P|Q], each half padded to whole vectors, and the head's w1 and b1."""
    w0, b0, w1, b1 = (array(weight) for weight in weights)
    hidden, channels, half = len(w0), w0.shape[1] // 2, padded(len(w0))
    layer = zeros(channels + 1, 2 * half)
    layer[:, :half] = pack(w0[:, :channels], b0)
    layer[:, half:] = pack(w0[:, channels:])
    head = zeros(1, hidden)
    head[:, :hidden] = w1
    return layer, head, b1[0]


def _tile(num_nodes: int, num_edges: int, layer: Array) -> tuple[Array, Array, Array, Array]:
    capacity = min(_TILE, num_nodes, 2 * num_edges) + 2 * _BLOCK
    return (
        np.empty(num_nodes, np.uint32),
        np.empty(capacity, np.int64),
        zeros(capacity + _BLOCK, layer.shape[1]),
        zeros(2, _BLOCK),
    )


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
    count: np.int64,
) -> np.int64:
    """Add a block's ends to a tile of `count` nodes, and put both orders' scores in `z`."""
    known = count
    for e in range(len(u)):
        for node in (u[e], v[e]):
            row = slot[np.uint64(node)]
            if row >= count or nodes[row] != node:
                slot[np.uint64(node)], nodes[count] = count, node
                count += 1
    affine(x, nodes[known:count], layer[:-1], layer[-1:], NO_FLOOR, projected[known:])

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
    return count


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
    count = np.int64(0)
    for start in range(0, len(u), _BLOCK):
        if count + 2 * _BLOCK > len(nodes):
            count = np.int64(0)
        us, vs = u[start : start + _BLOCK], v[start : start + _BLOCK]
        count = _score_block(x, us, vs, layer, head, bias, slot, nodes, projected, z, count)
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
) -> tuple[np.int64, int]:
    """Fill one tile with the gradients for P and Q. Returns its nodes' and edges' counts."""
    half, zero, count, start = head.shape[1], splat(0), np.int64(0), 0
    while start < len(u) and count + 2 * _BLOCK <= len(nodes):
        us, vs = u[start : start + _BLOCK], v[start : start + _BLOCK]
        count = _score_block(x, us, vs, layer, head, bias, slot, nodes, projected, z, count)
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
        start += len(us)
    return count, start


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
    dlayer: Array,
) -> None:
    """Turn a tile's gradients for P and Q into those for `x` and the layer, and clear them."""
    channels, zero = x.shape[1], splat(0)
    rows = np.arange(max(_BLOCK, channels + 1))
    for start in range(0, len(nodes), _BLOCK):
        block = nodes[start : start + _BLOCK]
        count = len(block)
        affine(dprojected[start:], rows[:count], back[:-1], back[-1:], NO_FLOOR, block_dx)
        for r in range(count):
            node = np.uint64(block[r])
            for k in range(channels):
                dx[node, k] += block_dx[r, k]
            for k in range(channels):  # the last column stays 1, and gives the bias's gradient
                block_x[r, k] = x[node, k]
        block_dprojected, no_bias = dprojected[start : start + count], dprojected[-1:]
        affine(block_x.T, rows[: channels + 1], block_dprojected, no_bias, NO_FLOOR, block_dlayer)
        for k in range(channels + 1):
            for h in range(dlayer.shape[1]):
                dlayer[k, h] += block_dlayer[k, h]
        for r in range(start, start + count):
            for h in range(0, dprojected.shape[1], LANES):
                store(dprojected, r, h, zero)
