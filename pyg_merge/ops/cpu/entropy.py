"""Cross-entropies. The dense one takes one logarithm of the product of many likelihoods."""

import numpy as np
import torch
from torch import Tensor

from ..reference.entropy import EPSILON
from .runtime import Array, array, inlined, kernel
from .threads import in_parallel

_FACTORS = 32  # float64 holds EPSILON to this power
_ONE, _EPSILON = np.float32(1), np.float32(EPSILON)
_ROOT_HALF = np.float32(0.5**0.5).view(np.int32)


def cross_entropy(score: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    per_edge = array(score), array(target), array(weight)
    parts = in_parallel(lambda i, j: _weighted_sum(*(a[i:j] for a in per_edge)), len(score), 1)
    return torch.from_numpy(np.array(sum(parts), np.float32))


def cross_entropy_backward(score: Tensor, target: Tensor, weight: Tensor, grad: Tensor) -> Tensor:
    out, factor = np.empty(len(score), np.float32), np.float32(grad.item())
    per_edge = array(score), array(target), array(weight), out
    in_parallel(lambda i, j: _weighted_slopes(*(a[i:j] for a in per_edge), factor), len(out), 1)
    return torch.from_numpy(out)


def region_entropy(eq: Tensor, region: Tensor) -> Tensor:
    out = np.empty(eq.size(0))
    per_graph = array(eq), array(region), out
    in_parallel(
        lambda i, j: _sum(*(a[i:j] for a in per_graph), _EPSILON), len(out), eq.size(1) ** 2
    )
    return torch.from_numpy(np.array(out.sum(), np.float32))


def region_entropy_backward(eq: Tensor, region: Tensor, grad: Tensor) -> Tensor:
    out, scalars = np.empty(eq.shape, np.float32), np.array([EPSILON, grad.item()], np.float32)
    per_graph, cost = (array(eq), array(region), out), eq.size(1) ** 2
    in_parallel(lambda i, j: _slopes(*(a[i:j] for a in per_graph), *scalars), len(out), cost)
    return torch.from_numpy(out)


@inlined
def _log(value: np.float32) -> np.float32:
    """For normal numbers, and vectorised: log(2ⁿ·m) = n·log 2 + 2·artanh((m − 1)/(m + 1))."""
    n = np.int32(np.float32(value).view(np.int32) - _ROOT_HALF >> 23)
    m = np.int32(np.float32(value).view(np.int32) - (n << 23)).view(np.float32)
    t, series = (m - _ONE) / (m + _ONE), np.float32(2 / 9)
    for k in (7, 5, 3, 1):
        series = series * t * t + np.float32(2 / k)
    result = np.float32(n) * np.float32(0.6931471805599453) + t * series
    return result if value > 0 else np.float32(np.nan)


@kernel
def _weighted_sum(score: Array, target: Array, weight: Array) -> float:
    sums = np.zeros(256)
    for start in range(0, len(score), len(sums)):
        for r in range(min(len(sums), len(score) - start)):
            e = np.uint64(start + r)
            yes, no = _log(score[e] + _EPSILON), _log(_ONE - score[e] + _EPSILON)
            sums[r] -= (target[e] * yes + (_ONE - target[e]) * no) * weight[e]
    return sums.sum()


@kernel
def _weighted_slopes(
    score: Array, target: Array, weight: Array, out: Array, grad: np.float32
) -> None:
    for e in range(len(out)):
        slope = (_ONE - target[e]) / (_ONE - score[e] + _EPSILON) - target[e] / (
            score[e] + _EPSILON
        )
        out[e] = slope * (weight[e] * grad)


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
