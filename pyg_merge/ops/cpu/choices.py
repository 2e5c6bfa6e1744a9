"""The gradient of a node's choice among its edges."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel
from .simd import LANES, fma, load_some, splat, total
from .threads import in_parallel


def join_effects(
    node_rows: Tensor, cluster_rows: Tensor, centres: Tensor | None, cluster: Tensor, pairs: Tensor
) -> Tensor:
    (u, v), effects = array(pairs), np.empty(pairs.shape, np.float32)
    rows = array(node_rows), array(cluster_rows)
    fixed = *rows, rows[1][:0] if centres is None else array(centres), array(cluster)
    per_edge = u, v, *effects
    cost = 4 + node_rows.size(1) / 8
    in_parallel(lambda i, j: _effects(*fixed, *(a[i:j] for a in per_edge)), len(u), cost)
    return torch.from_numpy(effects)


def softmax_gradient(logit: Tensor, effects: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    ends, share = array(pairs), np.empty(pairs.shape, np.float32)
    _below_top(array(logit), ends, np.full(num_nodes, -np.inf, np.float32), share)
    np.exp(share, out=share)
    gradient, sums = np.zeros(logit.shape, np.float32), np.zeros((num_nodes, 2), np.float32)
    _above_expected(share, array(effects), ends, sums, gradient)
    return torch.from_numpy(gradient)


@kernel
def _effects(
    node_rows: Array,
    cluster_rows: Array,
    centres: Array,
    cluster: Array,
    u: Array,
    v: Array,
    for_u: Array,
    for_v: Array,
) -> None:
    minus = splat(-1)
    for e in range(len(u)):
        i, j, there, back = u[e], v[e], splat(0), splat(0)
        of_i, of_j = cluster[np.uint64(i)], cluster[np.uint64(j)]
        for k in range(0, node_rows.shape[1], LANES):
            a, b = load_some(node_rows, i, k), load_some(node_rows, j, k)
            if len(centres):
                a = fma(load_some(centres, of_j, k), minus, a)
                b = fma(load_some(centres, of_i, k), minus, b)
            there = fma(a, load_some(cluster_rows, of_j, k), there)
            back = fma(b, load_some(cluster_rows, of_i, k), back)
        for_u[e], for_v[e] = total(there), total(back)


@kernel
def _below_top(logit: Array, pairs: Array, top: Array, out: Array) -> None:
    for end in range(2):
        for e in range(len(logit)):
            node = np.uint64(pairs[end, e])
            top[node] = max(top[node], logit[e])
    for end in range(2):
        for e in range(len(logit)):
            out[end, e] = logit[e] - top[np.uint64(pairs[end, e])]


@kernel
def _above_expected(share: Array, effects: Array, pairs: Array, sums: Array, out: Array) -> None:
    for end in range(2):
        for e in range(len(out)):
            node = np.uint64(pairs[end, e])
            sums[node, 0] += share[end, e]
            sums[node, 1] += share[end, e] * effects[end, e]
    for end in range(2):
        for e in range(len(out)):
            node = np.uint64(pairs[end, e])
            scale = np.float32(1) / sums[node, 0]
            out[e] += share[end, e] * scale * (effects[end, e] - sums[node, 1] * scale)
