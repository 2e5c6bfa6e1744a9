"""The dense cross-entropy. It takes one logarithm of the product of many likelihoods."""

import numpy as np
import torch
from torch import Tensor

from ..reference.entropy import EPSILON
from .runtime import Array, array, kernel
from .threads import in_parallel

_FACTORS = 32  # float64 holds EPSILON to this power


def region_entropy(eq: Tensor, region: Tensor) -> Tensor:
    out = np.empty(eq.size(0))
    per_graph, floor = (array(eq), array(region), out), np.float32(EPSILON)
    in_parallel(lambda i, j: _sum(*(a[i:j] for a in per_graph), floor), len(out), eq.size(1) ** 2)
    return torch.from_numpy(np.array(out.sum(), np.float32))


def region_entropy_backward(eq: Tensor, region: Tensor, grad: Tensor) -> Tensor:
    out, scalars = np.empty(eq.shape, np.float32), np.array([EPSILON, grad.item()], np.float32)
    per_graph, cost = (array(eq), array(region), out), eq.size(1) ** 2
    in_parallel(lambda i, j: _slopes(*(a[i:j] for a in per_graph), *scalars), len(out), cost)
    return torch.from_numpy(out)


@kernel
def _sum(eq: Array, region: Array, out: Array, floor: np.float32) -> None:
    n, one = eq.shape[1], np.float32(1)
    product = np.ones(n)
    for g in range(len(eq)):
        out[g] = 0
        for i in range(n):
            own = region[g, i]
            if own >= 0:
                for j in range(n):
                    chance = (eq[g, i, j] if region[g, j] == own else one - eq[g, i, j]) + floor
                    chance = chance if chance >= 0 else np.float32(np.nan)  # two would cancel
                    product[j] *= chance if (region[g, j] >= 0) & (j != i) else one
            if i % _FACTORS == _FACTORS - 1 or i == n - 1:
                for j in range(n):
                    out[g] -= np.log(product[j])
                    product[j] = 1


@kernel
def _slopes(eq: Array, region: Array, out: Array, floor: np.float32, grad: np.float32) -> None:
    for g in range(len(eq)):
        for i in range(eq.shape[1]):
            own = region[g, i]
            for j in range(eq.shape[1]):
                value = eq[g, i, j]
                chance = -floor - value if region[g, j] == own else np.float32(1) - value + floor
                out[g, i, j] = grad / chance if min(own, region[g, j]) >= 0 else np.float32(0)
            out[g, i, i] = 0
