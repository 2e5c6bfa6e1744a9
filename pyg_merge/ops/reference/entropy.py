"""Cross-entropies, summed."""

import torch
from torch import Tensor

EPSILON = 1e-7
"""Added to every likelihood. It keeps the gradient finite where a score has rounded to 0 or 1."""


def cross_entropy(score: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The weighted sum of the cross-entropies between two vectors of chances."""
    return -(
        torch.lerp((1 - score + EPSILON).log(), (score + EPSILON).log(), target) * weight
    ).sum()


def cross_entropy_backward(score: Tensor, target: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
    """The gradient of `cross_entropy` for `score`."""
    return ((1 - target) / (1 - score + EPSILON) - target / (score + EPSILON)) * (weight * grad)


def region_entropy(eq: Tensor, region: Tensor) -> Tensor:
    """The cross-entropy between `eq` [B, N, N] and "same `region`" [B, N], which is int32.

    The diagonal, and nodes in region -1, are left out.
    """
    same, counted = region_pairs(region)
    return -torch.where(counted, torch.where(same, eq, 1 - eq) + EPSILON, 1).log_().sum()


def region_entropy_backward(eq: Tensor, region: Tensor, grad: Tensor) -> Tensor:
    """The gradient of `region_entropy`."""
    same, counted = region_pairs(region)
    slope = grad / torch.where(same, -EPSILON - eq, 1 - eq + EPSILON)
    return slope.where(counted, 0).contiguous()


def region_pairs(region: Tensor) -> tuple[Tensor, Tensor]:
    """Which pairs share a region, and which pairs count."""
    counted = (region >= 0)[:, :, None] & (region >= 0)[:, None, :]
    counted.diagonal(0, 1, 2).fill_(False)
    return region[:, :, None] == region[:, None, :], counted
