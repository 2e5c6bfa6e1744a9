"""Sums and means over groups and neighbours."""

import torch
from torch import Tensor

from .chunks import chunks
from .precision import widest


def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The weighted mean of the rows of `x` in each of `count` groups, and each group's weight.

    Weights are int64. Rows in group -1 are left out, and a group with no weight has mean 0.
    Sums are float64 where the device has it, since a group can hold millions of rows.
    """
    row = group + 1
    total = weight.new_zeros(count + 1).index_add_(0, row, weight)[1:].clone()
    sums = x.new_zeros(count + 1, x.size(1), dtype=widest(x))
    for chunk in chunks(len(x), x.size(1), x.device):
        sums.index_add_(0, row[chunk], x[chunk].to(sums.dtype) * weight[chunk, None])
    return (sums[1:] / total.clamp(min=1)[:, None]).to(x.dtype), total


def segment_mean_backward(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    """The gradient of `segment_mean` for `x`."""
    share = torch.cat([grad.new_zeros(1, grad.size(1)), grad / total.clamp(min=1)[:, None]])
    return share.index_select(0, group + 1).mul_(weight[:, None])


def neighbor_sum(x: Tensor, pairs: Tensor) -> Tensor:
    """Each row of `x` plus the rows of its neighbours."""
    out = x.to(widest(x), memory_format=torch.contiguous_format, copy=True)
    for chunk in chunks(pairs.size(1), x.size(1), x.device):
        u, v = pairs[:, chunk]
        out.index_add_(0, u, x[v].to(out.dtype)).index_add_(0, v, x[u].to(out.dtype))
    return out.to(x.dtype)
