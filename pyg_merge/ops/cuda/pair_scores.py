"""The paper's scorer: project each node once, and fuse the rest per edge.

Read as [2H, D], w0 gives each hidden unit's terms for the first and the second end, side by side.
Equal rows must get equal scores wherever they stand. So the projection is our own product, which
sums every row in one order and never uses TF32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import any_of, blocks, ends, launch, launch_over, relu, sigmoid, span

_MANY = 1 << 16  # nodes
_NODES, _COLUMNS, _DEPTH = 64, 64, 16  # a tile of the projection
_EDGES, _UNITS = 64, 16  # a tile of the hidden layer
_COPIES = tl.constexpr(64)  # of the small gradients, so that programs do not queue to add to them


def pair_scores(x: Tensor, pairs: Tensor, weights: list[Tensor]) -> Tensor:
    w0, b0, w1, b1 = weights
    score = x.new_empty(pairs.size(1))
    arguments = _project(x, w0, b0), pairs, w1, b1, score, w0.size(0), _UNITS
    launch_over(pairs.size(1), _EDGES, _forward, *arguments)
    return score


def pair_scores_backward(
    grad: Tensor, x: Tensor, pairs: Tensor, weights: list[Tensor]
) -> list[Tensor]:
    w0, b0, w1, b1 = weights
    hidden, projected = w0.size(0), _project(x, w0, b0)
    dprojected = torch.zeros_like(projected)
    drest = x.new_zeros(_COPIES.value, 2 * hidden + 1, dtype=torch.float64)
    arguments = projected, pairs, w1, b1, grad, dprojected, drest, hidden, _UNITS
    launch_over(pairs.size(1), _EDGES, _backward, *arguments)
    db0, dw1, db1 = (part.float() for part in drest.sum(0).split(hidden))
    dx = dprojected @ w0.reshape(2 * hidden, -1)
    return [dx, (dprojected.T @ x).view(w0.shape), db0, dw1[None], db1]


def _project(x: Tensor, w0: Tensor, b0: Tensor) -> Tensor:
    (nodes, channels), width = x.shape, 2 * w0.size(0)
    out = x.new_empty(nodes, width)
    grid = blocks(nodes, _NODES), blocks(width, _COLUMNS)
    transposed = nodes >= _MANY  # its tiles then load twice as fast, but the copy is a launch
    weight = w0.reshape(width, channels).T if transposed else w0
    sizes = nodes, channels, width, transposed, _NODES, _COLUMNS, _DEPTH
    launch(_linear, grid, x, weight, b0, out, *sizes)
    return out


@triton.jit(do_not_specialize=["count"])
def _linear(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    width: tl.tensor,
    TRANSPOSED: tl.constexpr,
    NODES: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    node, real = span(count, NODES)
    node, real = node[:, None], real[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros([NODES, COLUMNS], tl.float32)
    for start in range(0, channels, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(x + node * channels + k[None, :], real & (k[None, :] < channels), other=0)
        inside = (k[:, None] < channels) & (column < width)
        place = k[:, None] * width + column if TRANSPOSED else column * channels + k[:, None]
        right = tl.load(weight + place, inside, other=0)
        total = tl.dot(left, right, total, input_precision="ieee")
    total += tl.load(bias + column // 2, (column < width) & (column % 2 == 0), other=0)
    tl.store(out + node * width + column, total, real & (column < width))


@triton.jit(do_not_specialize=["count"])
def _forward(
    projected: tl.tensor,
    pairs: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    score: tl.tensor,
    hidden: tl.constexpr,
    UNITS: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    edge, real = span(count, EDGES)
    u, v = ends(pairs, count, edge, real)
    there, back = _both_ways(projected, u, v, w1, b1, hidden, UNITS)
    tl.store(score + edge, (there + back) * 0.5, real)


@triton.jit(do_not_specialize=["count"])
def _backward(
    projected: tl.tensor,
    pairs: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    grad: tl.tensor,
    dprojected: tl.tensor,
    drest: tl.tensor,
    hidden: tl.constexpr,
    UNITS: tl.constexpr,
    count: tl.tensor,
    EDGES: tl.constexpr,
) -> None:
    """Each row of `drest` holds a share of the gradients of b0, w1 and b1, end to end."""
    edge, real = span(count, EDGES)
    share = tl.load(grad + edge, real, other=0) * 0.5
    if any_of(share != 0):  # a closure passes gradients to N - 1 pairs only
        u, v = ends(pairs, count, edge, real)
        drest += tl.program_id(0) % _COPIES * (2 * hidden + 1)
        there, back = _both_ways(projected, u, v, w1, b1, hidden, UNITS)
        dthere, dback = share * there * (1 - there), share * back * (1 - back)
        _add(drest + 2 * hidden, tl.sum(dthere + dback, 0), None)
        for start in range(0, hidden, UNITS):
            a, b, weight = _hidden(projected, u, v, w1, start, hidden, UNITS)
            da = tl.where(a > 0, dthere[:, None] * weight, 0.0)
            db = tl.where(b > 0, dback[:, None] * weight, 0.0)
            unit = start + tl.arange(0, UNITS)
            _add(drest + unit, tl.sum(da + db, 0), unit < hidden)
            dw1 = tl.sum(a * dthere[:, None] + b * dback[:, None], 0)
            _add(drest + hidden + unit, dw1, unit < hidden)
            column = 2 * start + tl.arange(0, 2 * UNITS)[None, :]
            live = (share != 0)[:, None] & (column < 2 * hidden)
            _add(dprojected + u[:, None] * 2 * hidden + column, tl.interleave(da, db), live)
            _add(dprojected + v[:, None] * 2 * hidden + column, tl.interleave(db, da), live)


@triton.jit
def _add(place: tl.tensor, value: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.atomic_add(place, value.to(place.dtype.element_ty), mask, sem="relaxed")


@triton.jit
def _both_ways(
    projected: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    hidden: tl.constexpr,
    UNITS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    there = tl.zeros([u.shape[0], UNITS], tl.float32)
    back = tl.zeros([u.shape[0], UNITS], tl.float32)
    for start in range(0, hidden, UNITS):
        a, b, weight = _hidden(projected, u, v, w1, start, hidden, UNITS)
        there, back = there + a * weight, back + b * weight
    return sigmoid(tl.sum(there, 1) + tl.load(b1)), sigmoid(tl.sum(back, 1) + tl.load(b1))


@triton.jit
def _hidden(
    projected: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    w1: tl.tensor,
    start: tl.tensor,
    hidden: tl.constexpr,
    UNITS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Some hidden units of each pair, in one order and in the other, and their weights."""
    column, unit = 2 * start + tl.arange(0, 2 * UNITS)[None, :], start + tl.arange(0, UNITS)
    of_u = tl.load(projected + u[:, None] * 2 * hidden + column, column < 2 * hidden, other=0)
    of_v = tl.load(projected + v[:, None] * 2 * hidden + column, column < 2 * hidden, other=0)
    u_first, u_second = tl.split(of_u.reshape(u.shape[0], UNITS, 2))
    v_first, v_second = tl.split(of_v.reshape(u.shape[0], UNITS, 2))
    weight = tl.load(w1 + unit, unit < hidden, other=0)[None, :]
    return relu(u_first + v_second), relu(v_first + u_second), weight
