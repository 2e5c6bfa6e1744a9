"""The distance scorer, fused over blocks of edges or nodes that stay in the first-level cache."""

from typing import Any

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
from .runtime import Array, aligned, array, inlined, kernel
from .simd import (
    HALF,
    LANES,
    add_halves,
    add_twos,
    fma,
    load,
    load_some,
    prefetch,
    splat,
    splat_two,
    store,
    store_some,
    store_totals,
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
    gains, layer, _, *constants, _ = _metric(units, weights)
    outputs = [np.empty(len(u), np.float32) for _ in range(3)]
    per_edge = u, v, _NONE if stretch is None else array(stretch), *outputs
    fixed = rows, array(size), gains, layer, *constants

    def job(start: int, stop: int) -> None:
        scratch = zeros(4, rows.shape[1]), zeros(5, _BLOCK)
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
    gains, layer, back, floor, relative, _, unit = _metric(units, weights)
    given = (
        _NONE if a is None else array(a) for a in (stretch, distance, spread, dscore, ddistance)
    )
    strength, growth, dlog_t, dlog_d = outputs = [np.empty(len(u), np.float32) for _ in range(4)]
    per_edge = u, v, *given, *outputs
    parts = in_parallel(lambda i, j: _slopes(sizes, floor, *(a[i:j] for a in per_edge)), len(u), 6)
    dscale, per_variance, per_spread = map(sum, zip(*parts, strict=True))

    pull, swell = aligned(count, channels), np.empty(count, np.float32)
    parts = value_spans(u, count, 2 + channels / 4)
    each(lambda low, high: _pull(rows, u, v, strength, growth, low, high, pull, swell), parts)
    hidden = len(weights[1])

    def job(start: int, stop: int) -> Array:
        sums, projected = np.zeros((hidden + 1, channels)), zeros(_BLOCK, hidden)
        scratch = projected, zeros(_BLOCK, channels), zeros(max(_BLOCK, hidden + 4), channels)
        per_node = rows[start:stop], pull[start:stop], swell[start:stop]
        _from_pulls(*per_node, gains, layer, back, relative, for_x, sums, *scratch)
        return sums

    sums = np.sum(in_parallel(job, count, 4 + channels), axis=0)
    dfloor = (dscale - per_variance) * floor / 2
    drelative = (per_spread - dscale) * (1 - relative) * RELATIVE_RATE / 2
    dweights = sums[-1:], sums[:-1] * unit, [dscale, dfloor, drelative]
    dx = pull if for_x else np.empty((0, channels), np.float32)
    found = dx, dlog_t, dlog_d, *(np.array(a, np.float32, order="C") for a in dweights)
    return [torch.from_numpy(a) for a in found]


def _metric(
    units: Tensor, weights: list[Tensor]
) -> tuple[Array, Array, Array, np.float32, np.float32, np.float32, float]:
    """G above N, P for `_project`, P above a row of zeros, φ, α, N²/G², and P/U."""
    hidden, channels = weights[1].shape
    forms = zeros(2, channels), zeros(-(-channels // 2), 2 * hidden), zeros(hidden + 1, channels)
    floor, relative, ratio, unit = _fill_metric(array(units), *map(array, weights), *forms)
    return *forms, np.float32(floor), np.float32(relative), np.float32(ratio), unit


@kernel
def _fill_metric(
    units: Array,
    log_gain: Array,
    mixing: Array,
    scalars: Array,
    gains: Array,
    layer: Array,
    back: Array,
) -> tuple[float, float, float, float]:
    scale = scalars[0] - units[0]
    unit = np.exp(scale) / np.sqrt(max(mixing.shape))
    for k in range(mixing.shape[1]):
        gains[0, k], gains[1, k] = np.exp(log_gain[0, k] + scale), np.exp(log_gain[0, k] - units[1])
        for h in range(len(mixing)):
            layer[k // 2, 2 * h + k % 2] = back[h, k] = mixing[h, k] * unit
    floor = 1 / (1 + np.exp(-scalars[1] - FLOOR_LOGIT))
    relative = 1 / (1 + np.exp(-scalars[2] * RELATIVE_RATE - RELATIVE_LOGIT))
    return floor, relative, min(max(np.exp(-2.0 * (scale + units[1])), 1e-37), 1e37), unit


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


@inlined
def _project(rows: Array, r: int, layer: Array, column: int) -> tuple[Any, Any, Any, Any]:
    """Half a vector of P·row, from its entry `column`, for four rows from `r`.

    P has few rows, which would leave lanes idle. So even and odd channels have lanes of their own:
    a row of `layer` is P₀ₖ P₀ₖ₊₁ P₁ₖ P₁ₖ₊₁ …, and meets xₖ xₖ₊₁ xₖ xₖ₊₁ ….
    """
    s0 = s1 = s2 = s3 = splat(0)
    for k in range(len(layer)):
        w = load(layer, k, 2 * column)
        s0, s1 = fma(splat_two(rows, r, 2 * k), w, s0), fma(splat_two(rows, r + 1, 2 * k), w, s1)
        s2 = fma(splat_two(rows, r + 2, 2 * k), w, s2)
        s3 = fma(splat_two(rows, r + 3, 2 * k), w, s3)
    return add_twos(s0), add_twos(s1), add_twos(s2), add_twos(s3)


@inlined
def _compare(
    x: Array, i: int, j: int, gains: Array, ratio: np.float32, out: Array, r: int
) -> tuple[Any, Any]:
    """Put Δ in out[r]. Returns lanes that add up to ‖G∘Δ‖², and to twice the norms in w.

    For any a and b, 2‖a‖² + 2‖b‖² = ‖a + b‖² + ‖a − b‖², and N² is G² times the `ratio`.
    """
    square = norm = splat(0)
    for k in range(0, x.shape[1], LANES):
        a, b = load_some(x, i, k), load_some(x, j, k)
        store(out, r, k, a - b)
        apart, both = (a - b) * load(gains, 0, k), (a + b) * load(gains, 1, k)
        square, norm = fma(apart, apart, square), fma(both, both, norm)
    return add_halves(square), add_halves(fma(square, splat(ratio), norm))


@kernel
def _forward(
    x: Array,
    size: Array,
    gains: Array,
    layer: Array,
    floor: np.float32,
    relative: np.float32,
    ratio: np.float32,
    u: Array,
    v: Array,
    stretch: Array,
    score: Array,
    distance: Array,
    spread: Array,
    differences: Array,
    terms: Array,
) -> None:
    last = np.uint64(len(u) - 1)
    for start in range(0, len(u), _BLOCK):
        count = min(_BLOCK, len(u) - start)
        for r in range(0, count, 4):
            e0, e1 = np.uint64(start + r), min(np.uint64(start + r + 1), last)
            e2, e3 = min(np.uint64(start + r + 2), last), min(np.uint64(start + r + 3), last)
            if start + r + _AHEAD + 4 < len(v):
                for k in range(_AHEAD, _AHEAD + 4):
                    prefetch(x, v[e0 + np.uint64(k)])
            s0, n0 = _compare(x, u[e0], v[e0], gains, ratio, differences, 0)
            s1, n1 = _compare(x, u[e1], v[e1], gains, ratio, differences, 1)
            s2, n2 = _compare(x, u[e2], v[e2], gains, ratio, differences, 2)
            s3, n3 = _compare(x, u[e3], v[e3], gains, ratio, differences, 3)
            store_totals(terms, 4, r, (n0, n1, n2, n3))
            for column in range(0, layer.shape[1] // 2, HALF):
                p0, p1, p2, p3 = _project(differences, 0, layer, column)
                s0, s1, s2, s3 = fma(p0, p0, s0), fma(p1, p1, s1), fma(p2, p2, s2), fma(p3, p3, s3)
            store_totals(terms, 3, r, (s0, s1, s2, s3))
        for r in range(count):
            e = np.uint64(start + r)
            terms[0, r], terms[1, r] = size[np.uint64(u[e])], size[np.uint64(v[e])]
        _copy(stretch, start, _ONE, terms, 2)
        _finish(terms, floor, relative, start, count, score, distance, spread)


@inlined
def _copy(values: Array, start: int, default: np.float32, out: Array, row: int) -> None:
    """Put a block of `values` in a row, or the default if there are none."""
    for r in range(_BLOCK):
        out[row, r] = default
    for r in range(min(_BLOCK, len(values) - start)):
        out[row, r] = values[np.uint64(start + r)]


@inlined
def _finish(
    terms: Array,
    floor: np.float32,
    relative: np.float32,
    start: int,
    count: int,
    score: Array,
    distance: Array,
    spread: Array,
) -> None:
    """From the two sizes, the stretch, the square and twice the norms, in loops that vectorise."""
    for r in range(count):
        w = _at_most(_ONE - relative + _HALF * relative * terms[4, r], _FARTHEST * _FARTHEST)
        spread[np.uint64(start + r)] = _LEAST_SPREAD if w < _LEAST_SPREAD else w
    for r in range(count):
        variance = _variance(terms[0, r], terms[1, r], floor) * spread[np.uint64(start + r)]
        distance[np.uint64(start + r)] = _at_most(np.sqrt(terms[3, r] / variance), _FARTHEST)
    for r in range(count):
        odds = _odds(distance[np.uint64(start + r)], terms[2, r])[1]
        score[np.uint64(start + r)] = _ONE / (_ONE + odds)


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
    zero, sums, terms = np.float32(0), np.zeros((3, _BLOCK)), np.zeros((5, _BLOCK), np.float32)
    for start in range(0, len(u), _BLOCK):
        count = min(_BLOCK, len(u) - start)
        for r in range(count):
            e = np.uint64(start + r)
            terms[0, r], terms[1, r] = size[np.uint64(u[e])], size[np.uint64(v[e])]
        _copy(stretch, start, _ONE, terms, 2)
        _copy(dscore, start, zero, terms, 3)
        _copy(ddistance, start, zero, terms, 4)
        for r in range(count):  # short loops over few arrays, which LLVM vectorises
            e = np.uint64(start + r)
            t, odds = _odds(distance[e], terms[2, r])
            score, power = _ONE / (_ONE + odds), np.float32(32 if (t > _LOW) & (t < _HIGH) else 2)
            dlog_t[e] = -terms[3, r] * score * (odds * score) * power
            terms[4, r] += dlog_t[e] / (_ONE + distance[e])
        for r in range(count):
            e = np.uint64(start + r)
            variance = terms[0, r] = _variance(terms[0, r], terms[1, r], floor)
            pull = terms[4, r] / distance[e] / (variance * spread[e])
            strength[e] = pull if distance[e] > 0 else zero
        for r in range(count):
            e = np.uint64(start + r)
            dlog_d[e] = terms[4, r] * distance[e]
            growth[e] = dlog_d[e] / spread[e]
        for r in range(count):
            e = np.uint64(start + r)
            sums[0, r] += dlog_d[e]
            sums[1, r] += dlog_d[e] / terms[0, r]
            sums[2, r] += growth[e]
    return sums[0].sum(), sums[1].sum(), sums[2].sum()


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
    """Add up the rows of the nodes from `low` to `high`, zeroing each just before it is needed."""
    ready = low
    for e in range(len(u)):
        i, j = u[e], v[e]
        has_i, has_j = low <= i < high, low <= j < high
        if ready < high and max(i, j) >= ready:
            ready = _clear(pull, swell, ready, min(max(i, j) + _BLOCK, high))
        if strength[e] != 0 and (has_i or has_j):
            ahead = v[np.uint64(min(e + _AHEAD, len(v) - 1))]
            prefetch(x, ahead)
            prefetch(pull, ahead)
            for k in range(0, x.shape[1], LANES):
                term = (load_some(x, i, k) - load_some(x, j, k)) * splat(strength[e])
                if has_i:
                    store_some(pull, i, k, load_some(pull, i, k) + term)
                if has_j:
                    store_some(pull, j, k, load_some(pull, j, k) - term)
            if has_i:
                swell[np.uint64(i)] += growth[e]
            if has_j:
                swell[np.uint64(j)] += growth[e]
    _clear(pull, swell, ready, high)


@kernel
def _clear(pull: Array, swell: Array, start: int, stop: int) -> int:
    for node in range(start, stop):
        swell[np.uint64(node)] = 0
        for k in range(0, pull.shape[1], LANES):
            store_some(pull, node, k, splat(0))
    return stop


@kernel
def _from_pulls(
    x: Array,
    pull: Array,
    swell: Array,
    gains: Array,
    layer: Array,
    back: Array,
    relative: np.float32,
    for_x: bool,
    sums: Array,
    projected: Array,
    block: Array,
    product: Array,
) -> None:
    """Turn `pull` into the gradient for x, and add that for P above that for g to `sums`."""
    hidden, channels = len(back) - 1, x.shape[1]
    rows = np.arange(max(_BLOCK, hidden))
    for start in range(0, len(x), _BLOCK):
        count = min(_BLOCK, len(x) - start)
        for k in range(0, channels, LANES):
            for r in range(count):
                store(block, r, k, load_some(pull, start + r, k))
        for r in range(0, count, 4):
            for ahead in range(start + r + _BLOCK, min(start + r + _BLOCK + 4, len(x))):
                prefetch(x, ahead)
                prefetch(pull, ahead)
            for column in range(0, layer.shape[1] // 2, HALF):
                p0, p1, p2, p3 = _project(block, r, layer, column)
                store(projected, r, column, p0)
                store(projected, r + 1, column, p1)
                store(projected, r + 2, column, p2)
                store(projected, r + 3, column, p3)
        mixed = projected[:count]
        if for_x:
            affine(mixed, rows[:count], back[:-1], back[-1:], NO_FLOOR, product)
        for k in range(0, channels, LANES):
            gain, norm_gain, part = load(gains, 0, k), load(gains, 1, k), splat(0)
            for r in range(count):
                row, growth = load_some(x, start + r, k), splat(-relative * swell[start + r])
                direct = fma(row * norm_gain, growth * norm_gain, load(block, r, k) * gain * gain)
                part = fma(direct, row, part)
                store_some(pull, start + r, k, direct + load(product, r, k))
                store(block, r, k, row)
            store(product, len(product) - 1, k, part)
        for k in range(channels):
            sums[hidden, k] += product[-1, k]
        affine(mixed.T, rows[:hidden], block[:count], back[-1:], NO_FLOOR, product)
        for h in range(hidden):
            for k in range(channels):
                sums[h, k] += product[h, k]
