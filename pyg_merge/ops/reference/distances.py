"""Scores from a learned distance between the ends of each pair."""

from typing import NamedTuple

import torch
from torch import Tensor

from .chunks import chunks
from .precision import widest

FARTHEST = 1e15
"""Distances stop here, so that no score underflows."""
STEEP = 3 / 4, 4 / 3
"""The t between which scores fall steeply. Outside they change slowly, and never tie at 0 or 1."""
FLOOR_LOGIT = -1.4
"""Of the share of the variance that is left between huge clusters, at first."""
RELATIVE_LOGIT, RELATIVE_RATE = -2.0, 4.0
"""Of the share of the variance that grows with the features: at first, and per unit of weight."""
LEAST_SPREAD = 1e-12


class Metric(NamedTuple):
    """The weights in the form in which the scores use them."""

    gain: Tensor
    projection: Tensor
    norm_gain: Tensor
    floor: Tensor
    relative: Tensor


def metric(units: Tensor, weights: list[Tensor]) -> Metric:
    """G, P, N, φ and α, from `units` [log δ, log ν] and `weights` g [1, D], U [H, D], [s, τ, a].

    G = exp(g + s)/δ, P = U·exp(s)/(δ·√max(H, D)), N = exp(g)/ν. φ and α are sigmoids of τ and a.
    """
    log_gain, mixing, (scale, floor, relative) = weights
    scale = scale - units[0]
    return Metric(
        (log_gain + scale).exp(),
        mixing * (scale.exp() * max(mixing.shape) ** -0.5),
        (log_gain - units[1]).exp(),
        (floor + FLOOR_LOGIT).sigmoid(),
        (relative * RELATIVE_RATE + RELATIVE_LOGIT).sigmoid(),
    )


def distance_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    stretch: Tensor | None,
    units: Tensor,
    weights: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's score, distance d and spread w. With Δ = xᵢ − xⱼ, `size` n, and the `metric`,

    h = (1/nᵢ + 1/nⱼ)/2 · (1 + 3·((nᵢ − nⱼ)/(nᵢ + nⱼ))³²)
    w = 1 − α + α·(‖N∘xᵢ‖² + ‖N∘xⱼ‖²)
    d² = (‖G∘Δ‖² + ‖PΔ‖²) / ((φ + (1 − φ)·h)·w)
    t = stretch·(1 + d)/2
    score = 1 / (1 + t²·clamp(t, *STEEP)³⁰)
    """
    gain, projection, norm_gain, floor, relative = metric(units, weights)
    square, norm, wide = x.new_empty(pairs.size(1)), x.new_empty(len(x)), widest(x)
    for chunk in chunks(len(x), x.size(1), x.device):
        norm[chunk] = (x[chunk] * norm_gain).square_().sum(1, dtype=wide)
    for chunk in chunks(pairs.size(1), max(projection.shape), x.device):
        u, v = pairs[:, chunk]
        difference = (x.index_select(0, u) - x.index_select(0, v)).to(wide)
        mixed = (difference @ projection.to(wide).T).square_().sum(1)
        square[chunk] = mixed + difference.mul_(gain).square_().sum(1)
    spread = (1 - relative + relative * norm[pairs].sum(0)).clamp_(LEAST_SPREAD, FARTHEST**2)
    distance = square.div_(_variance(size, pairs, floor) * spread).sqrt_().clamp_(max=FARTHEST)
    return 1 / (1 + _odds(distance, stretch)[1]), distance, spread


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
    """The gradients for x (with no rows unless `for_x`), log t, log d, and the three weights.

    The numerator of d² is a quadratic form. So its gradients need only each node's pull, a weighted
    sum of its differences from its neighbours, and products of that with small matrices.
    """
    form = metric(units, weights)
    (t, odds), variance = _odds(distance, stretch), _variance(size, pairs, form.floor)
    power = torch.where((STEEP[0] < t) & (t < STEEP[1]), 32, 2)
    dlog_t = (0 if dscore is None else -dscore) / (1 + odds) * (odds / (1 + odds)) * power
    slope = dlog_t / (1 + distance) + (0 if ddistance is None else ddistance)
    dlog_d = slope * distance
    strength = torch.where(distance > 0, slope / distance / variance / spread, 0)
    pull = x.new_zeros(x.shape)
    for chunk in chunks(pairs.size(1), x.size(1), x.device):
        u, v = pairs[:, chunk]
        term = (x.index_select(0, u) - x.index_select(0, v)).mul_(strength[chunk, None])
        pull.index_add_(0, u, term).index_add_(0, v, term.neg_())
    swell = x.new_zeros(len(x)).index_add_(0, pairs.flatten(), (dlog_d / spread).repeat(2))
    sums = torch.stack([dlog_d, dlog_d / variance, dlog_d / spread]).sum(1)
    dx, *dweights = from_pulls(x, pull, swell, sums, for_x, units, weights)
    return [dx, dlog_t, dlog_d, *dweights]


def from_pulls(
    x: Tensor,
    pull: Tensor,
    swell: Tensor,
    sums: Tensor,
    for_x: bool,
    units: Tensor,
    weights: list[Tensor],
) -> list[Tensor]:
    """The gradients for x and the weights, from sums over the pairs. It overwrites `pull`.

    With e = ∂L/∂log d, `swell` is each node's Σ e/w, and `sums` is Σ e, Σ e/variance and Σ e/w.
    """
    gain, projection, norm_gain, floor, relative = metric(units, weights)
    projected = pull @ projection.T
    dmixing = projected.T @ x * ((weights[2][0] - units[0]).exp() * max(projection.shape) ** -0.5)
    pull.mul_(gain).mul_(gain).addcmul_(x * norm_gain, swell[:, None] * norm_gain * -relative)
    dgain = torch.linalg.vecdot(pull, x, dim=0)[None]
    total, per_variance, per_spread = sums
    dfloor = (total - per_variance) * floor / 2
    drelative = (per_spread - total) * (1 - relative) * (RELATIVE_RATE / 2)
    dx = pull.addmm_(projected, projection) if for_x else x.new_empty(0, x.size(1))
    return [dx, dgain, dmixing, torch.stack([total, dfloor, drelative])]


def size_gradient(
    dlog_d: Tensor, pairs: Tensor, size: Tensor, units: Tensor, weights: list[Tensor]
) -> Tensor:
    """The gradient for `size`, which only a soft merge needs."""
    floor = metric(units, weights).floor
    dnoise = dlog_d * (floor - 1) / (2 * _variance(size, pairs, floor))
    own, other = size[pairs], size[pairs.flip(0)]
    skew = (own - other) / (own + other)
    slope = 96 * skew**31 / (own * (own + other)) - (1 + 3 * skew**32) / (2 * own.square())
    return size.new_zeros(size.shape).index_add_(0, pairs.flatten(), (dnoise * slope).flatten())


def _variance(size: Tensor, pairs: Tensor, floor: Tensor) -> Tensor:
    m, n = size[pairs]
    noise = (0.5 / m + 0.5 / n) * (1 + 3 * _power_32((m - n) / (m + n)))
    return floor + (1 - floor) * noise


def _odds(distance: Tensor, stretch: Tensor | None) -> tuple[Tensor, Tensor]:
    t = (1 + distance) / 2
    t = t if stretch is None else (t * stretch).clamp_(max=FARTHEST)
    steep = t.clamp(*STEEP)
    return t, (t / steep).square() * _power_32(steep)


def _power_32(value: Tensor) -> Tensor:
    """`pow` rounds an element by its position."""
    return value.square().square_().square_().square_().square_()
