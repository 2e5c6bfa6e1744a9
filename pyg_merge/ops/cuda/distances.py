"""The distance scorer. One launch goes from the weights to the scores.

Equal pairs must get equal scores wherever they stand, so the projection never uses TF32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import distances
from .runtime import any_of, ends, launch_over, sigmoid, span

_EDGES, _UNITS, _DEPTH, _COLUMNS = 64, 16, 16, 32
_FARTHEST, _LEAST_SPREAD = tl.constexpr(distances.FARTHEST), tl.constexpr(distances.LEAST_SPREAD)
_LOW, _HIGH = map(tl.constexpr, distances.STEEP)
_FLOOR_LOGIT = tl.constexpr(distances.FLOOR_LOGIT)
_RELATIVE_LOGIT = tl.constexpr(distances.RELATIVE_LOGIT)
_RELATIVE_RATE = tl.constexpr(distances.RELATIVE_RATE)


def distance_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    stretch: Tensor | None,
    units: Tensor,
    weights: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    score, distance, spread = outputs = [x.new_empty(pairs.size(1)) for _ in range(3)]
    shape = weights[1].shape
    sizes = *shape, max(shape) ** -0.5, _UNITS, _DEPTH
    arguments = x, pairs, size, stretch, units, *weights, *outputs, *sizes
    launch_over(pairs.size(1), _EDGES, _score, *arguments)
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
    pull, swell, sums = (
        x.new_zeros(x.shape),
        x.new_zeros(len(x)),
        x.new_zeros(3, dtype=torch.float64),
    )
    dlog_t, dlog_d = (x.new_empty(pairs.size(1)) for _ in range(2))
    given = x, pairs, size, stretch, distance, spread, dscore, ddistance, weights[2]
    found = pull, swell, sums, dlog_t, dlog_d
    launch_over(pairs.size(1), _EDGES, _pull, *given, *found, x.size(1), _COLUMNS)
    dx, *dweights = distances.from_pulls(x, pull, swell, sums.float(), for_x, units, weights)
    return [dx, dlog_t, dlog_d, *dweights]


@triton.jit(do_not_specialize=["count"])
def _score(
    x: tl.tensor,
    pairs: tl.tensor,
    size: tl.tensor,
    stretch: tl.tensor,
    units: tl.tensor,
    log_gain: tl.tensor,
    mixing: tl.tensor,
    scalars: tl.tensor,
    score: tl.tensor,
    distance: tl.tensor,
    spread: tl.tensor,
    hidden: tl.constexpr,
    channels: tl.constexpr,
    mixing_unit: tl.constexpr,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    log_scale = tl.load(scalars) - tl.load(units)
    direct, norm = tl.zeros([EDGES, DEPTH], tl.float32), tl.zeros([EDGES, DEPTH], tl.float32)
    mixed = tl.zeros([EDGES], tl.float32)
    for first in range(0, hidden, UNITS):
        unit, projected = first + tl.arange(0, UNITS)[None, :], tl.zeros([EDGES, UNITS], tl.float32)
        for start in range(0, channels, DEPTH):
            k = start + tl.arange(0, DEPTH)
            a = tl.load(x + u[:, None] * channels + k[None, :], k[None, :] < channels, other=0)
            b = tl.load(x + v[:, None] * channels + k[None, :], k[None, :] < channels, other=0)
            inside = (k[:, None] < channels) & (unit < hidden)
            weight = tl.load(mixing + unit * channels + k[:, None], inside, other=0)
            weight *= tl.exp(log_scale) * mixing_unit
            projected = tl.dot(a - b, weight, projected, input_precision="ieee")
            if first == 0:
                g = tl.load(log_gain + k, k < channels, other=0)[None, :]
                scaled, norm_gain = (a - b) * tl.exp(g + log_scale), tl.exp(g - tl.load(units + 1))
                direct += scaled * scaled
                norm += (a * norm_gain) * (a * norm_gain) + (b * norm_gain) * (b * norm_gain)
        mixed += tl.sum(projected * projected, 1)
    relative = sigmoid(tl.load(scalars + 2) * _RELATIVE_RATE + _RELATIVE_LOGIT)
    w = _at_most(1 - relative + relative * tl.sum(norm, 1), _FARTHEST * _FARTHEST)
    w = tl.where(w < _LEAST_SPREAD, _LEAST_SPREAD, w)
    square = tl.div_rn(tl.sum(direct, 1) + mixed, _variance(size, u, v, scalars) * w)
    d = _at_most(tl.sqrt_rn(square), _FARTHEST)
    tl.store(score + edge, tl.div_rn(1.0, 1 + _odds(d, stretch, edge, real)[1]), real)
    tl.store(distance + edge, d, real)
    tl.store(spread + edge, w, real)


@triton.jit(do_not_specialize=["count"])
def _pull(
    x: tl.tensor,
    pairs: tl.tensor,
    size: tl.tensor,
    stretch: tl.tensor,
    distance: tl.tensor,
    spread: tl.tensor,
    dscore: tl.tensor,
    ddistance: tl.tensor,
    scalars: tl.tensor,
    pull: tl.tensor,
    swell: tl.tensor,
    sums: tl.tensor,
    dlog_t: tl.tensor,
    dlog_d: tl.tensor,
    channels: tl.constexpr,
    DEPTH: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    d, w = tl.load(distance + edge, real, other=1), tl.load(spread + edge, real, other=1)
    by_t = tl.zeros([EDGES], tl.float32)
    if dscore is not None:
        t, odds = _odds(d, stretch, edge, real)
        score, power = 1 / (1 + odds), tl.where((t > _LOW) & (t < _HIGH), 32.0, 2.0)
        by_t = -tl.load(dscore + edge, real, other=0) * score * (odds * score) * power
    slope = by_t / (1 + d)
    if ddistance is not None:
        slope += tl.load(ddistance + edge, real, other=0)
    by_d, variance = slope * d, _variance(size, u, v, scalars)
    tl.store(dlog_t + edge, by_t, real)
    tl.store(dlog_d + edge, by_d, real)
    live = real & (by_d != 0)
    if any_of(live):
        tl.atomic_add(sums, tl.sum(by_d, 0).to(tl.float64), sem="relaxed")
        tl.atomic_add(sums + 1, tl.sum(by_d / variance, 0).to(tl.float64), sem="relaxed")
        tl.atomic_add(sums + 2, tl.sum(by_d / w, 0).to(tl.float64), sem="relaxed")
        tl.atomic_add(swell + u, by_d / w, live, sem="relaxed")
        tl.atomic_add(swell + v, by_d / w, live, sem="relaxed")
        strength = slope / tl.where(live, d, 1) / (variance * w)
        for start in range(0, channels, DEPTH):
            k = start + tl.arange(0, DEPTH)[None, :]
            of_u, of_v = u[:, None] * channels + k, v[:, None] * channels + k
            inside = live[:, None] & (k < channels)
            difference = tl.load(x + of_u, inside, other=0) - tl.load(x + of_v, inside, other=0)
            tl.atomic_add(pull + of_u, difference * strength[:, None], inside, sem="relaxed")
            tl.atomic_add(pull + of_v, difference * -strength[:, None], inside, sem="relaxed")


@triton.jit
def _variance(size: tl.tensor, u: tl.tensor, v: tl.tensor, scalars: tl.tensor) -> tl.tensor:
    m, n, floor = tl.load(size + u), tl.load(size + v), sigmoid(tl.load(scalars + 1) + _FLOOR_LOGIT)
    return floor + (1 - floor) * ((0.5 / m + 0.5 / n) * (1 + 3 * _power_32((m - n) / (m + n))))


@triton.jit
def _odds(
    d: tl.tensor, stretch: tl.tensor, edge: tl.tensor, real: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    t = (1 + d) * 0.5
    if stretch is not None:
        t = _at_most(t * tl.load(stretch + edge, real, other=1), _FARTHEST)
    steep = _at_most(tl.where(t > _LOW, t, _LOW), _HIGH)
    outside = tl.div_rn(t, steep)
    return t, outside * outside * _power_32(steep)


@triton.jit
def _power_32(value: tl.tensor) -> tl.tensor:
    for _ in tl.static_range(5):
        value *= value
    return value


@triton.jit
def _at_most(value: tl.tensor, limit: tl.constexpr) -> tl.tensor:
    return tl.where(value > limit, limit, value)  # unlike `minimum`, this keeps a NaN
