"""Weights of nodes and edges, as whole multiples of a unit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..ops.reference.precision import widest
from .checks import check_range, check_tensor

_BITS = 50  # every sum of counts is then exact in float64 too
_SLACK = 1e-6  # so that ten weights of 0.1 are neither more nor less than 1


class Weights(NamedTuple):
    """Weights in fixed point, whose sums are exact, and the same in any order and on any device.

    Whole positive numbers are their own counts. A weight of 0 counts as one tiny unit, so a cluster
    of nothing else has the plain mean.

    >>> weights = Weights.of(torch.tensor([0.25, 0.5]))
    >>> weights.counts / 2**48, weights.values()
    (tensor([1., 2.]), tensor([0.2500, 0.5000]))
    """

    counts: Tensor
    unit: float = 1.0
    dtype: torch.dtype = torch.int64
    """That of `values`."""

    @classmethod
    def read(cls, name: str, weight: Tensor, x: Tensor) -> Weights:
        """Check a user's weights, one for each row of `x`."""
        check_tensor(name, weight, x.device)
        if weight.shape != x.shape[:1] or weight.is_complex():
            raise ValueError(
                f"`{name}` must hold {len(x)} real numbers, one per node, not {list(weight.shape)}"
            )
        check_range(weight, 0, 1e38, f"`{name}` has negative, NaN or infinite values")
        return cls.of(weight)

    @classmethod
    def of(cls, weight: Tensor) -> Weights:
        """From finite values, whose signs are dropped."""
        floating = weight.is_floating_point()
        dtype = torch.promote_types(weight.dtype, torch.float32) if floating else torch.int64
        wide = weight.detach().to(widest(weight)).abs()
        total, error = torch.stack(
            [wide.sum(), (wide.round().clamp_(min=1) != wide).sum()]
        ).tolist()
        unit = 2.0 ** (math.frexp(total)[1] - _BITS) if error or total > 2**_BITS else 1.0
        return cls(wide.div_(unit).round_().clamp_(min=1).long(), unit, dtype)

    @classmethod
    def join(cls, parts: Sequence[Weights]) -> Weights:
        if all(part.unit == 1 for part in parts):
            return cls(torch.cat([part.counts for part in parts]))
        return cls.of(torch.cat([part.values(widest(part.counts)) for part in parts]))

    def values(self, dtype: torch.dtype | None = None) -> Tensor:
        """The weights themselves."""
        dtype = dtype or self.dtype
        if self.unit == 1:
            return self.counts.to(dtype)
        values = self.counts.to(widest(self.counts)) * self.unit
        return (values if dtype.is_floating_point else values.round_()).to(dtype)


def count_at_most(weight: float | None, unit: float) -> int | None:
    """The largest count that is no more than `weight`."""
    if weight is None:
        return None
    return math.floor(min(weight / unit * (1 if unit == 1 else 1 + _SLACK), 2**62))


def count_at_least(weight: float, unit: float) -> int:
    """The smallest count that is no less than `weight`."""
    return math.ceil(min(weight / unit * (1 if unit == 1 else 1 - _SLACK), 2**62))
