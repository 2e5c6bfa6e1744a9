"""The boundary scorer, fused over blocks of edges that stay in the first-level cache."""

import numpy as np
import torch
from torch import Tensor

from .matmul import affine, pack, zeros
from .runtime import Array, array, kernel
from .simd import LANES, fma, load, sigmoid, splat, store, total
from .threads import in_parallel

_BLOCK = 64


def boundary_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    edge_size: Tensor,
    edge_attr: Tensor,
    weights: list[Tensor],
) -> Tensor:
    w0, b0, w1, b1, w2, b2 = (array(weight) for weight in weights)
    head = zeros(1, len(w1))
    head[:, : len(w1)] = w2
    layers = pack(w0, b0), pack(w1, b1), head, b2[0]
    per_node = array(x), array(size)
    score = np.empty(pairs.size(1), np.float32)
    per_edge = *array(pairs), array(edge_size), array(edge_attr), score

    def job(start: int, stop: int) -> None:
        scratch = *(zeros(_BLOCK, n) for n in (w0.shape[1], len(w0), len(w1))), zeros(1, _BLOCK)
        _forward(*per_node, *(a[start:stop] for a in per_edge), *layers, *scratch)

    in_parallel(job, len(score), 40)
    return torch.from_numpy(score)


@kernel
def _forward(
    x: Array,
    size: Array,
    u: Array,
    v: Array,
    edge_size: Array,
    edge_attr: Array,
    score: Array,
    layer0: Array,
    layer1: Array,
    head: Array,
    bias: np.float32,
    features: Array,
    hidden0: Array,
    hidden1: Array,
    z: Array,
) -> None:
    rows, channels = np.arange(_BLOCK), x.shape[1]
    last = np.uint64(channels + edge_attr.shape[1])
    for start in range(0, len(u), _BLOCK):
        count = min(_BLOCK, len(u) - start)
        for r in range(count):
            e = np.uint64(start + r)
            i, j = np.uint64(u[e]), np.uint64(v[e])
            for k in range(channels):
                features[r, k] = abs(x[i, k] - x[j, k])
            for k in range(edge_attr.shape[1]):
                features[r, np.uint64(channels + k)] = edge_attr[e, k]
            features[r, last] = min(size[i], size[j])
            features[r, last + np.uint64(1)] = max(size[i], size[j])
            features[r, last + np.uint64(2)] = edge_size[e]
        affine(features, rows[:count], layer0[:-1], layer0[-1:], np.float32(0), hidden0)
        affine(hidden0, rows[:count], layer1[:-1], layer1[-1:], np.float32(0), hidden1)
        for r in range(count):
            logit = splat(0)
            for h in range(0, head.shape[1], LANES):
                logit = fma(load(hidden1, r, h), load(head, 0, h), logit)
            z[0, r] = total(logit) + bias
        for r in range(0, count, LANES):
            store(z, 0, r, sigmoid(load(z, 0, r)))
        for r in range(count):
            score[np.uint64(start + r)] = z[0, r]
