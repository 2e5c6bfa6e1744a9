"""One row for each group of rows."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

from .. import ops
from .checks import widen

Reduce = Literal["mean", "sum", "max", "min"]


def check_reduce(reduce: str) -> None:
    if reduce not in get_args(Reduce):
        raise ValueError(f"`reduce` must be one of {get_args(Reduce)}, not {reduce!r}")


def pool_rows(values: Tensor, cluster: Tensor, size: Tensor, count: int, reduce: Reduce) -> Tensor:
    """Reduce `values` [N, ...] over each of `count` clusters, none of which is empty.

    Only the mean is weighted by `size`. Rows that tie for an extreme share its gradient equally.
    The dtype stays, except that integers have a float32 mean and an int64 sum.

    >>> values, cluster = torch.tensor([-1., -5., 2.]), torch.tensor([0, 0, 1])
    >>> pool_rows(values, cluster, torch.tensor([3, 1, 1]), 2, "mean")
    tensor([-2.,  2.])
    """
    check_reduce(reduce)
    rows = values.reshape(len(values), math.prod(values.shape[1:]))
    floating = rows.is_floating_point()
    if reduce == "mean":
        pooled = ops.segment_mean(widen(rows), cluster, size, count)[0]
    elif reduce == "sum" and floating:
        ones = ops.ones(len(rows), rows.device)
        mean, members = ops.segment_mean(widen(rows), cluster, ones, count)
        pooled = mean * members[:, None]
    elif reduce == "sum":
        pooled = sum_rows(rows.long(), cluster, count)
    else:
        rows = widen(rows) if floating else rows.long()
        # torch gives a share of the gradient to a starting value that equals the result.
        start = rows.new_full((count, rows.size(1)), torch.nan if floating else 0)
        index = cluster[:, None].expand_as(rows)
        pooled = start.scatter_reduce(0, index, rows, f"a{reduce}", include_self=False)
    if floating or reduce in ("max", "min"):
        pooled = pooled.to(values.dtype)
    return pooled.view(count, *values.shape[1:])


def sum_rows(values: Tensor, group: Tensor, count: int) -> Tensor:
    """The sum in each group, which is exact for whole numbers. Group -1 is left out."""
    return values.new_zeros(count + 1, *values.shape[1:]).index_add_(0, group + 1, values)[1:]
