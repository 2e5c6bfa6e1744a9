"""The distance scorer, fused over blocks of edges or nodes that stay in the first-level cache."""

import numpy as np
import torch
from torch import Tensor

from ..reference.distances import (
    FARTHEST,
    FLOOR_LOGIT,
    LEAST_SPREAD,
    RELATIVE_LOGIT,
    RELATIVE_RATE,
    STEEP,
)
from .matmul import NO_FLOOR, affine, zeros
from .runtime import Array, array, kernel
from .simd import (
    LANES,
    SQUARE,
    fma,
    load,
    load_some,
    prefetch,
    splat,
    store,
    store_some,
    total,
    transpose_square,
)
from .threads import each, in_parallel, value_spans

_BLOCK = 64
_AHEAD = 48  # edges whose rows are on their way from memory
_HALF, _ONE, _LOW, _HIGH = map(np.float32, (0.5, 1, *STEEP))
_FARTHEST, _LEAST_SPREAD = map(np.float32, (FARTHEST, LEAST_SPREAD))
_NONE = np.empty(0, np.float32)


def distance_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    stretch: Tensor | None,
    units: Tensor,
    weights: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    (u, v), rows = array(pairs), array(x)
    gains, layer, floor, relative, _ = _metric(units, weights)
    outputs = [np.empty(len(u), np.float32) for _ in range(3)]
    per_edge = u, v, _NONE if stretch is None else array(stretch), *outputs
    fixed = rows, array(size), gains, layer, len(weights[1]), floor, relative

    def job(start: int, stop: int) -> None:
        differences = zeros(_BLOCK, rows.shape[1])
        scratch = differences, zeros(*differences.shape[::-1]), zeros(5, _BLOCK)
        _forward(*fixed, *(a[start:stop] for a in per_edge), *scratch)

    in_parallel(job, len(u), 4 + rows.shape[1] / 2)
    score, distance, spread = map(torch.from_numpy, outputs)
    return score, distance, spread


def distance_gradients(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    stretch: Tensor | None,
    distance: Tensor,
    spread: Tensor,
    dscore: Tensor | None,
    ddistance: Tensor | None,
    for_x: bool,
    units: Tensor,
    weights: list[Tensor],
) -> list[Tensor]:
    (u, v), rows, sizes, (count, channels) = array(pairs), array(x), array(size), x.shape
    gains, layer, floor, relative, unit = _metric(units, weights)
    given = (
        _NONE if a is None else array(a) for a in (stretch, distance, spread, dscore, ddistance)
    )
    strength, growth, dlog_t, dlog_d = outputs = [np.empty(len(u), np.float32) for _ in range(4)]
    per_edge = u, v, *given, *outputs
    parts = in_parallel(lambda i, j: _slopes(sizes, floor, *(a[i:j] for a in per_edge)), len(u), 6)
    dscale, per_variance, per_spread = map(sum, zip(*parts, strict=True))

    pull, swell = np.zeros(rows.shape, np.float32), np.zeros(count, np.float32)
    parts = value_spans(u, count, 2 + channels / 4)
    each(lambda low, high: _pull(rows, u, v, strength, growth, low, high, pull, swell), parts)
    back = zeros(layer.shape[1] + 1, channels if for_x else 0)
    back[:-1, : channels * for_x] = layer[: channels * for_x].T

    def job(start: int, stop: int) -> Array:
        sums = np.zeros((channels, layer.shape[1] + 1))
        scratch = zeros(_BLOCK, layer.shape[1]), zeros(_BLOCK, channels), zeros(1, channels)
        per_node = rows[start:stop], pull[start:stop], swell[start:stop]
        _from_pulls(*per_node, gains, layer, back, relative, sums, *scratch)
        return sums

    sums = np.sum(in_parallel(job, count, 8 + channels), axis=0)
    dfloor = (dscale - per_variance) * floor / 2
    drelative = (per_spread - dscale) * (1 - relative) * RELATIVE_RATE / 2
    dweights = sums[None, :, -1], sums[:, : len(weights[1])].T * unit, [dscale, dfloor, drelative]
    dx = pull if for_x else np.empty((0, channels), np.float32)
    found = dx, dlog_t, dlog_d, *(np.array(a, np.float32, order="C") for a in dweights)
    return [torch.from_numpy(a) for a in found]


def _metric(
    units: Tensor, weights: list[Tensor]
) -> tuple[Array, Array, np.float32, np.float32, float]:
    """G above N, Pᵀ above a row of zeros, φ, α, and the factor from U to P."""
    hidden, channels = weights[1].shape
    gains, layer = zeros(2, channels), zeros(channels + 1, hidden)
    floor, relative, unit = _fill_metric(array(units), *map(array, weights), gains, layer)
    return gains, layer, np.float32(floor), np.float32(relative), unit


@kernel
def _fill_metric(
    units: Array, log_gain: Array, mixing: Array, scalars: Array, gains: Array, layer: Array
) -> tuple[float, float, float]:
    scale = scalars[0] - units[0]
    unit = np.exp(scale) / np.sqrt(max(mixing.shape))
    for k in range(mixing.shape[1]):
        gains[0, k], gains[1, k] = np.exp(log_gain[0, k] + scale), np.exp(log_gain[0, k] - units[1])
        for h in range(len(mixing)):
            layer[k, h] = mixing[h, k] * unit
    floor = 1 / (1 + np.exp(-scalars[1] - FLOOR_LOGIT))
    return floor, 1 / (1 + np.exp(-scalars[2] * RELATIVE_RATE - RELATIVE_LOGIT)), unit


@kernel
def _variance(m: np.float32, n: np.float32, floor: np.float32) -> np.float32:
    skew = np.float32(3) * _power_32(max(abs(m - n) / (m + n), _HALF))  # less can underflow
    return floor + (_ONE - floor) * (_HALF * (m + n) / (m * n) * (_ONE + skew))


@kernel
def _odds(distance: np.float32, stretch: np.float32) -> tuple[np.float32, np.float32]:
    t = _at_most((_ONE + distance) * _HALF * stretch, _FARTHEST)
    steep = _at_most(t if t > _LOW else _LOW, _HIGH)
    return t, (t / steep) * (t / steep) * _power_32(steep)


@kernel
def _power_32(value: np.float32) -> np.float32:
    for _ in range(5):
        value *= value
    return value


@kernel
def _at_most(value: np.float32, limit: np.float32) -> np.float32:
    return limit if value > limit else value  # unlike `min`, this keeps a NaN


@kernel
def _forward(
    x: Array,
    size: Array,
    gains: Array,
    layer: Array,
    hidden: int,
    floor: np.float32,
    relative: np.float32,
    u: Array,
    v: Array,
    stretch: Array,
    score: Array,
    distance: Array,
    spread: Array,
    differences: Array,
    columns: Array,
    terms: Array,
) -> None:
    minus = splat(-1)
    for start in range(0, len(u), _BLOCK):
        count = min(_BLOCK, len(u) - start)
        for r in range(count):
            e, norm = np.uint64(start + r), splat(0)
            prefetch(x, v[np.uint64(min(start + r + _AHEAD, len(v) - 1))])
            for k in range(0, x.shape[1], LANES):
                a, b = load_some(x, u[e], k), load_some(x, v[e], k)
                store(differences, r, k, fma(b, minus, a))
                a, b = a * load(gains, 1, k), b * load(gains, 1, k)
                norm = norm + (a * a + b * b)
            terms[0, r], terms[1, r] = size[np.uint64(u[e])], size[np.uint64(v[e])]
            terms[2, r], terms[4, r] = stretch[e] if len(stretch) else _ONE, total(norm)
        for r in range(0, count, SQUARE):
            for k in range(0, x.shape[1], SQUARE):
                transpose_square(differences, r, k, columns)
        _squares(columns, gains, layer, hidden, count, terms)
        _finish(terms, floor, relative, count, score[start:], distance[start:], spread[start:])


@kernel
def _squares(
    columns: Array, gains: Array, layer: Array, hidden: int, count: int, terms: Array
) -> None:
    """With an edge in each lane, no sum runs across lanes, and no lane is lost to padding."""
    for r in range(0, count, LANES):
        square = splat(0)
        for k in range(len(layer) - 1):
            scaled = load(columns, k, r) * splat(gains[0, k])
            square = fma(scaled, scaled, square)
        for h in range(0, hidden, 4):
            s0 = s1 = s2 = s3 = splat(0)
            for k in range(len(layer) - 1):
                column, weights = load(columns, k, r), layer[k, h:]
                s0, s1 = fma(column, splat(weights[0]), s0), fma(column, splat(weights[1]), s1)
                s2, s3 = fma(column, splat(weights[2]), s2), fma(column, splat(weights[3]), s3)
            square = square + (fma(s0, s0, s1 * s1) + fma(s2, s2, s3 * s3))
        store(terms, 3, r, square)


@kernel
def _finish(
    terms: Array,
    floor: np.float32,
    relative: np.float32,
    count: int,
    score: Array,
    distance: Array,
    spread: Array,
) -> None:
    """Loops with no gathers, which LLVM vectorises."""
    m, n, stretch, square, norm = terms[0], terms[1], terms[2], terms[3], terms[4]
    for r in range(count):
        w = _at_most(_ONE - relative + relative * norm[r], _FARTHEST * _FARTHEST)
        spread[r] = _LEAST_SPREAD if w < _LEAST_SPREAD else w
    for r in range(count):
        variance = _variance(m[r], n[r], floor) * spread[r]
        distance[r] = _at_most(np.sqrt(square[r] / variance), _FARTHEST)
    for r in range(count):
        score[r] = _ONE / (_ONE + _odds(distance[r], stretch[r])[1])


@kernel
def _slopes(
    size: Array,
    floor: np.float32,
    u: Array,
    v: Array,
    stretch: Array,
    distance: Array,
    spread: Array,
    dscore: Array,
    ddistance: Array,
    strength: Array,
    growth: Array,
    dlog_t: Array,
    dlog_d: Array,
) -> tuple[float, float, float]:
    zero, plain, per_variance, per_spread = np.float32(0), 0.0, 0.0, 0.0
    for e in range(len(u)):
        d, slope, dlog_t[e] = distance[e], ddistance[e] if len(ddistance) else zero, zero
        if len(dscore):
            t, odds = _odds(d, stretch[e] if len(stretch) else _ONE)
            score, power = _ONE / (_ONE + odds), np.float32(32 if _LOW < t < _HIGH else 2)
            dlog_t[e] = -dscore[e] * score * (odds * score) * power
            slope += dlog_t[e] / (_ONE + d)
        variance = _variance(size[np.uint64(u[e])], size[np.uint64(v[e])], floor)
        strength[e] = slope / d / (variance * spread[e]) if d > 0 else zero
        dlog_d[e], growth[e] = slope * d, slope * d / spread[e]
        plain += dlog_d[e]
        per_variance += dlog_d[e] / variance
        per_spread += growth[e]
    return plain, per_variance, per_spread


@kernel
def _pull(
    x: Array,
    u: Array,
    v: Array,
    strength: Array,
    growth: Array,
    low: int,
    high: int,
    pull: Array,
    swell: Array,
) -> None:
    """Add up the rows of the nodes from `low` to `high`."""
    minus = splat(-1)
    for e in range(len(u)):
        i, j = u[e], v[e]
        has_i, has_j = low <= i < high, low <= j < high
        if strength[e] != 0 and (has_i or has_j):
            ahead = v[np.uint64(min(e + _AHEAD, len(v) - 1))]
            prefetch(x, ahead)
            prefetch(pull, ahead)
            for k in range(0, x.shape[1], LANES):
                term = fma(load_some(x, j, k), minus, load_some(x, i, k)) * splat(strength[e])
                if has_i:
                    store_some(pull, i, k, load_some(pull, i, k) + term)
                if has_j:
                    store_some(pull, j, k, fma(term, minus, load_some(pull, j, k)))
            if has_i:
                swell[np.uint64(i)] += growth[e]
            if has_j:
                swell[np.uint64(j)] += growth[e]


@kernel
def _from_pulls(
    x: Array,
    pull: Array,
    swell: Array,
    gains: Array,
    layer: Array,
    back: Array,
    relative: np.float32,
    sums: Array,
    projected: Array,
    returned: Array,
    dgain: Array,
) -> None:
    """Turn `pull` into the gradient for x, and add those for Pᵀ and g to `sums`, side by side."""
    rows, channels = np.arange(max(_BLOCK, x.shape[1])), x.shape[1]
    product = np.empty((channels + 3, layer.shape[1]), np.float32)
    for start in range(0, len(x), _BLOCK):
        count = min(_BLOCK, len(x) - start)
        affine(pull[start:], rows[:count], layer[:-1], layer[-1:], NO_FLOOR, projected)
        affine(x[start:].T, rows[:channels], projected[:count], layer[-1:], NO_FLOOR, product)
        affine(projected, rows[:count], back[:-1], back[-1:], NO_FLOOR, returned)
        for k in range(0, channels, LANES):
            gain, norm_gain, part = load(gains, 0, k), load(gains, 1, k), splat(0)
            for r in range(count):
                row, growth = load_some(x, start + r, k), splat(-relative * swell[start + r])
                direct = load_some(pull, start + r, k) * gain * gain
                direct = fma(row * norm_gain, growth * norm_gain, direct)
                part = fma(direct, row, part)
                store_some(pull, start + r, k, direct + load(returned, r, k))
            store(dgain, 0, k, part)
        for k in range(channels):
            sums[k, -1] += dgain[0, k]
            for h in range(layer.shape[1]):
                sums[k, h] += product[k, h]
