"""The distance scorer, with its fake and gradient rules."""

from typing import Any

from torch import Tensor

from .operator import like, operator
from .reference import distances


def _save(x: Tensor, pairs: Tensor, size: Tensor, stretch: Tensor | None, *rest: Any) -> Any:
    units, weights, (_, distance, spread) = rest
    wanted = x.requires_grad, size.requires_grad
    return x, pairs, size, distance, spread, units, *weights, stretch, *wanted


def _gradient(saved: Any, dscore: Tensor | None, ddistance: Tensor | None, _: Any) -> Any:
    x, pairs, size, distance, spread, units, *weights, stretch, for_x, for_size = saved
    dx, dlog_t, dlog_d, *dweights = _distance_gradients(
        x, pairs, size, stretch, distance, spread, dscore, ddistance, for_x, units, weights
    )
    dsize = distances.size_gradient(dlog_d, pairs, size, units, weights) if for_size else None
    dstretch = None if stretch is None else dlog_t / stretch
    return dx if for_x else None, None, dsize, dstretch, None, dweights


def _fake_gradients(x: Tensor, pairs: Tensor, *rest: Any) -> list[Tensor]:
    *_, for_x, _, weights = rest
    per_pair = (x.new_empty(pairs.size(1)) for _ in range(2))
    return [like(x if for_x else x[:0]), *per_pair, *map(like, weights)]


_distance_gradients = operator(distances.distance_gradients, _fake_gradients)
distance_scores = operator(
    distances.distance_scores,
    fake=lambda x, pairs, *_: tuple(x.new_empty(pairs.size(1)) for _ in range(3)),
    save=_save,
    gradient=_gradient,
)


def euclidean(x: Tensor, pairs: Tensor) -> Tensor:
    """The plain distance between the ends of each pair, with no [pairs, channels] tensor."""
    zeros, scalars = x.new_zeros(1, x.size(1)), x.new_tensor([0, 0, -20])
    ones, units = x.new_ones(len(x)), x.new_tensor([0, 200])  # no norm counts, or overflows
    return distance_scores(x, pairs, ones, None, units, [zeros, zeros, scalars])[1]
