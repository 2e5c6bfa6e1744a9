"""Cross-entropies, with their fake and gradient rules."""

from typing import Any

import torch
from torch import Tensor

from .operator import like, operator
from .reference import entropy


def _gradient(saved: Any, grad: Tensor) -> list[Tensor]:
    again = torch.is_grad_enabled()  # only the plain form has a gradient of its own
    backward: Any = entropy.cross_entropy_backward if again else _cross_entropy_backward
    return [backward(*saved, grad)]


_cross_entropy_backward = operator(entropy.cross_entropy_backward, like)
cross_entropy = operator(
    entropy.cross_entropy,
    fake=lambda score, target, weight: score.new_empty(()),
    save=lambda score, target, weight, output: (score, target, weight),
    gradient=_gradient,
)

_region_entropy_backward = operator(entropy.region_entropy_backward, like)
region_entropy = operator(
    entropy.region_entropy,
    fake=lambda eq, region: eq.new_empty(()),
    save=lambda eq, region, output: (eq, region),
    gradient=lambda saved, grad: [_region_entropy_backward(saved[0], saved[1], grad)],
)
