"""Muon (Jordan et al., 2024) for convolutions: momentum with orthogonalised updates."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.05


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value to about 1, by five Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class Muon:
    """On a small network and a short budget it gets much further than Adam.

    `torch.optim.Muon` takes only matrices, and is missing from the oldest supported torch.
    """

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.momenta = {weight: torch.zeros_like(weight) for weight in weights}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        for weight, momentum in self.momenta.items():
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weight.mul_(1 - rate * _WEIGHT_DECAY).sub_(update.view(weight.shape), alpha=rate)
            weight.grad = None
