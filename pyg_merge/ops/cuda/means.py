"""Means over groups, summed in float64 with no widened copy of the rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import launch, span

_TILE = 1024


def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    num_rows, channels = x.shape
    sums, total = x.new_zeros(count, channels, dtype=torch.float64), weight.new_zeros(count)
    columns = 32 if channels > 8 else 8 if channels > 1 else 1
    rows = _TILE // columns
    grid = (triton.cdiv(num_rows, rows),)
    launch(_add_rows, grid, x, group, weight, sums, total, num_rows, channels, rows, columns)
    return torch.div(sums, total.clamp(min=1)[:, None], out=x.new_empty(sums.shape)), total


@triton.jit(do_not_specialize=["num_rows"])
def _add_rows(
    x: tl.tensor,
    groups: tl.tensor,
    weights: tl.tensor,
    sums: tl.tensor,
    total: tl.tensor,
    num_rows: tl.tensor,
    channels: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, real = span(num_rows, ROWS)
    group = tl.load(groups + row, real, other=-1)
    weight = tl.load(weights + row, real, other=0)
    tl.atomic_add(total + group, weight, group >= 0, sem="relaxed")
    for start in range(0, channels, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        counted = (group >= 0)[:, None] & (column < channels)
        value = tl.load(x + row[:, None] * channels + column, counted, other=0)
        term = value.to(tl.float64) * weight.to(tl.float64)[:, None]
        tl.atomic_add(sums + group[:, None] * channels + column, term, counted, sem="relaxed")
