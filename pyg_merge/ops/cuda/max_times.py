"""The max-times product, a tile of the result at a time."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import launch

_ROWS, _COLUMNS = 32, 64


def max_times(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    batch, n, _ = a.shape
    out, winner = a.new_empty(a.shape), a.new_empty(a.shape, dtype=torch.int16)
    grid = batch, triton.cdiv(n, _ROWS), triton.cdiv(n, _COLUMNS)
    launch(_product, grid, a, b, out, winner, n, _ROWS, _COLUMNS)
    return out, winner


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
