"""The boundary scorer, with a tile of edges taken through all three layers on the chip."""

import triton
import triton.language as tl
from torch import Tensor

from ..reference import scores
from .runtime import ends, launch_over, relu, sigmoid, span

_EDGES, _DEPTH = 64, 16
_WIDEST = 64  # wider hidden layers do not fit in registers


def boundary_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    edge_size: Tensor,
    edge_attr: Tensor,
    weights: list[Tensor],
) -> Tensor:
    second, first = weights[2].shape
    units = max(1 << (max(first, second) - 1).bit_length(), 16)
    if units > _WIDEST:
        return scores.boundary_scores(x, pairs, size, edge_size, edge_attr, weights)
    score = x.new_empty(pairs.size(1))
    tensors = x, pairs, size, edge_size, edge_attr, *weights, score
    widths = x.size(1), edge_attr.size(1), first, second, units, _DEPTH
    launch_over(pairs.size(1), _EDGES, _perceptron, *tensors, *widths)
    return score


@triton.jit(do_not_specialize=["count"])
def _perceptron(
    x: tl.tensor,
    pairs: tl.tensor,
    size: tl.tensor,
    edge_size: tl.tensor,
    edge_attr: tl.tensor,
    w0: tl.tensor,
    b0: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    score: tl.tensor,
    channels: tl.tensor,
    edge_channels: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    UNITS: tl.constexpr,
    DEPTH: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    u_size, v_size = tl.load(size + u)[:, None], tl.load(size + v)[:, None]
    length, last = tl.load(edge_size + edge, real, other=0)[:, None], channels + edge_channels
    unit, hidden = tl.arange(0, UNITS)[None, :], tl.zeros([EDGES, UNITS], tl.float32)
    for start in range(0, last + 3, DEPTH):
        k = start + tl.arange(0, DEPTH)[None, :]
        of_u = tl.load(x + u[:, None] * channels + k, k < channels, other=0)
        features = tl.abs(of_u - tl.load(x + v[:, None] * channels + k, k < channels, other=0))
        along = real[:, None] & (k >= channels) & (k < last)
        place = edge_attr + edge[:, None] * edge_channels + k - channels
        features += tl.load(place, along, other=0)
        features = tl.where(k == last, tl.minimum(u_size, v_size), features)
        features = tl.where(k == last + 1, tl.maximum(u_size, v_size), features)
        features = tl.where(k == last + 2, length, features)
        weight = _transposed(w0, start + tl.arange(0, DEPTH), unit, last + 3, first)
        hidden = tl.dot(features, weight, hidden, input_precision="ieee")
    hidden = relu(hidden + tl.load(b0 + unit, unit < first, other=0))
    weight = _transposed(w1, tl.arange(0, UNITS), unit, first, second)
    hidden = tl.dot(hidden, weight, input_precision="ieee")
    hidden = relu(hidden + tl.load(b1 + unit, unit < second, other=0))
    logit = tl.sum(hidden * tl.load(w2 + unit, unit < second, other=0), 1) + tl.load(b2)
    tl.store(score + edge, sigmoid(logit), real)


@triton.jit
def _transposed(
    weight: tl.tensor, k: tl.tensor, unit: tl.tensor, inputs: tl.tensor, outputs: tl.tensor
) -> tl.tensor:
    inside = (k[:, None] < inputs) & (unit < outputs)
    return tl.load(weight + unit * inputs + k[:, None], inside, other=0)
