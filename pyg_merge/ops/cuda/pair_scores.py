"""The paper's scorer: project each node once, and fuse the rest per edge.

Equal rows must get equal scores wherever they stand. So the projection is our own product, which
sums every row in one order and never uses TF32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import ends, launch, span

_NODES, _COLUMNS, _DEPTH = 64, 64, 16  # a tile of the projection
_EDGES, _UNITS = 32, 64  # a tile of the hidden layer


def pair_scores(x: Tensor, pairs: Tensor, weights: list[Tensor]) -> Tensor:
    w0, b0, w1, b1 = weights
    count = pairs.size(1)
    score = x.new_empty(count)
    arguments = _project(x, _side_by_side(w0), b0), pairs, w1, b1, score, count, len(w0)
    grid = (triton.cdiv(count, _EDGES),)
    launch(_forward, grid, *arguments, _EDGES, _UNITS)
    return score


def pair_scores_backward(
    grad: Tensor, x: Tensor, pairs: Tensor, weights: list[Tensor]
) -> list[Tensor]:
    w0, b0, w1, b1 = weights
    count, hidden, weight = pairs.size(1), len(w0), _side_by_side(w0)
    projected = _project(x, weight, b0)
    grid = triton.cdiv(count, _EDGES), 2
    dprojected, dhead = torch.zeros_like(projected), x.new_empty(*grid, hidden + 1)
    arguments = projected, pairs, w1, b1, grad, dprojected, dhead, count, hidden
    launch(_backward, grid, *arguments, _EDGES, _UNITS)
    dw0 = torch.cat((dprojected.T @ x).tensor_split(2), dim=1)
    dw1, db1 = (part.sum((0, 1)) for part in dhead.split(hidden, dim=2))
    return [dprojected @ weight.T, dw0, dprojected[:, :hidden].sum(0), dw1[None], db1]


def _side_by_side(w0: Tensor) -> Tensor:
    """The [D, 2H] matrix that gives a node's terms as the first and as the second of a pair."""
    return torch.cat(w0.T.tensor_split(2), dim=1)


def _project(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = x.new_empty(len(x), weight.size(1))
    grid = triton.cdiv(len(x), _NODES), triton.cdiv(weight.size(1), _COLUMNS)
    launch(_linear, grid, x, weight, bias, out, *x.shape, len(bias), _NODES, _COLUMNS, _DEPTH)
    return out


@triton.jit(do_not_specialize=["count"])
def _linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    hidden: tl.tensor,
    NODES: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    node, real = span(count, NODES)
    node, real = node[:, None], real[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    width = 2 * hidden
    total = tl.zeros([NODES, COLUMNS], tl.float32)
    for start in range(0, channels, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(x + node * channels + k[None, :], real & (k[None, :] < channels), other=0)
        inside = (k[:, None] < channels) & (column < width)
        right = tl.load(weight + k[:, None] * width + column, inside, other=0)
        total = tl.dot(left, right, total, input_precision="ieee")
    total += tl.load(bias + column, column < hidden, other=0)
    tl.store(out + node * width + column, total, real & (column < width))


@triton.jit(do_not_specialize=["count"])
def _forward(
    projected: tl.tensor,
    pairs: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    score: tl.tensor,
    count: tl.tensor,
    hidden: tl.tensor,
    EDGES: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    there = _one_way(projected, u, v, w1, b1, hidden, UNITS)
    back = _one_way(projected, v, u, w1, b1, hidden, UNITS)
    tl.store(score + edge, (there + back) * 0.5, real)


@triton.jit(do_not_specialize=["count"])
def _backward(
    projected: tl.tensor,
    pairs: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    grad: tl.tensor,
    dprojected: tl.tensor,
    dhead: tl.tensor,
    count: tl.tensor,
    hidden: tl.tensor,
    EDGES: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Take some edges in one order. Their share of the gradients of w1 and b1 goes in `dhead`."""
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    reverse = tl.program_id(1)
    i, j = tl.where(reverse == 1, v, u), tl.where(reverse == 1, u, v)
    score = _one_way(projected, i, j, w1, b1, hidden, UNITS)
    dlogit = tl.load(grad + edge, real, other=0) * 0.5 * score * (1 - score)
    share = dhead + (tl.program_id(0).to(tl.int64) * 2 + reverse) * (hidden + 1)
    tl.store(share + hidden, tl.sum(dlogit, 0))
    for start in range(0, hidden, UNITS):
        unit = start + tl.arange(0, UNITS)
        active, weight, first, second = _hidden(projected, i, j, w1, unit, hidden)
        tl.store(share + unit, tl.sum(active * dlogit[:, None], 0), unit < hidden)
        delta = tl.where(active > 0, dlogit[:, None] * weight, 0.0)
        inside = real[:, None] & (unit < hidden)[None, :]
        tl.atomic_add(dprojected + first, delta, inside, sem="relaxed")
        tl.atomic_add(dprojected + second, delta, inside, sem="relaxed")


@triton.jit
def _one_way(
    projected: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    hidden: tl.tensor,
    UNITS: tl.constexpr,
) -> tl.tensor:
    terms = tl.zeros([i.shape[0], UNITS], tl.float32)
    for start in range(0, hidden, UNITS):
        active, weight, _, _ = _hidden(projected, i, j, w1, start + tl.arange(0, UNITS), hidden)
        terms += active * weight
    return tl.div_rn(1.0, 1 + tl.exp(-tl.sum(terms, 1) - tl.load(b1)))


@triton.jit
def _hidden(
    projected: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    w1: tl.tensor,
    unit: tl.tensor,
    hidden: tl.tensor,
) -> tuple[tl.tensor, ...]:
    """Some hidden units of each pair, their weights, and the places of their two terms."""
    real = (unit < hidden)[None, :]
    first = (2 * i * hidden)[:, None] + unit[None, :]
    second = ((2 * j + 1) * hidden)[:, None] + unit[None, :]
    total = tl.load(projected + first, real, other=0) + tl.load(projected + second, real, other=0)
    active = tl.where(total < 0, 0.0, total)  # unlike `maximum`, this keeps a NaN
    return active, tl.load(w1 + unit[None, :], real, other=0), first, second
