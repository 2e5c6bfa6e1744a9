"""The two fused scorers, with their fake and gradient rules. Both recompute going backward."""

from typing import Any

from torch import Tensor

from .dispatch import Function
from .operator import Rule, like, operator
from .reference import scores


def _scorer(forward: Function, backward: Rule, leading: int) -> Function:
    """Join primitives that take (x, pairs, *context, weights) and (grad, the same).

    `leading` counts the arguments before the weights.
    """

    def fake_gradients(grad: Tensor, x: Tensor, pairs: Tensor, *rest: Any) -> list[Tensor]:
        return [like(tensor) for tensor in (x, *rest[:-1], *rest[-1])]

    def gradient(saved: tuple[Tensor, ...], grad: Tensor) -> tuple[Any, ...]:
        grads = gradients(grad, *saved[:leading], list(saved[leading:]))
        return grads[0], None, *grads[1 : leading - 1], grads[leading - 1 :]

    gradients = operator(backward, fake_gradients)
    return operator(
        forward,
        fake=lambda x, pairs, *_: x.new_empty(pairs.size(1)),
        save=lambda *args: (*args[:leading], *args[leading]),
        gradient=gradient,
    )


pair_scores = _scorer(scores.pair_scores, scores.pair_scores_backward, 2)
boundary_scores = _scorer(scores.boundary_scores, scores.boundary_scores_backward, 5)
