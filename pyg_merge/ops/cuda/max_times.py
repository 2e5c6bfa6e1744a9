"""The max-times product, a tile of the result at a time."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import blocks, launch, launch_over, span

_ROWS, _COLUMNS = 32, 64
_ENTRIES = 512


def max_times(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = a.shape
    out, winner = a.new_empty(a.shape), a.new_empty(a.shape, dtype=torch.int16)
    grid = batch, blocks(n, _ROWS), blocks(n, _COLUMNS)
    launch(_product, grid, a, b, out, winner, n, _ROWS, _COLUMNS)
    return out, winner


def max_times_backward(grad: Tensor, a: Tensor, b: Tensor, winner: Tensor) -> tuple[Tensor, Tensor]:
    da, db = a.new_zeros(a.shape), b.new_zeros(b.shape)
    launch_over(grad.numel(), _ENTRIES, _to_factors, grad, a, b, winner, da, db, a.size(1))
    return da, db


@triton.jit
def _product(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    winners: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    graph = tl.program_id(0).to(tl.int64) * n * n
    i = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    best = tl.zeros([ROWS, COLUMNS], tl.float32)
    winner = tl.zeros([ROWS, COLUMNS], tl.int32)
    for k in range(n):
        left = tl.load(a + graph + i * n + k, i < n, other=0)
        offer = left * tl.load(b + graph + k * n + j, j < n, other=0)
        winner = tl.where(offer > best, k, winner)
        best = tl.maximum(offer, best)
    place, real = graph + i * n + j, (i < n) & (j < n)
    tl.store(out + place, best, real)
    tl.store(winners + place, winner.to(tl.int16), real)


@triton.jit(do_not_specialize=["n", "count"])
def _to_factors(
    grads: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    winners: tl.tensor,
    da: tl.tensor,
    db: tl.tensor,
    n: tl.tensor,
    count: tl.tensor,
    ENTRIES: tl.constexpr,
) -> None:
    entry, real = span(count, ENTRIES)
    grad, k = tl.load(grads + entry, real, other=0), tl.load(winners + entry, real, other=0)
    left, right = entry - entry % n + k, entry + (k - entry // n % n) * n
    dleft = grad * tl.load(b + right, real, other=0)
    dright = grad * tl.load(a + left, real, other=0)
    tl.atomic_add(da + left, dleft, dleft != 0, sem="relaxed")
    tl.atomic_add(db + right, dright, dright != 0, sem="relaxed")
