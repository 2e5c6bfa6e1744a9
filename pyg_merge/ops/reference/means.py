"""Means over groups and neighbours."""

import torch
from torch import Tensor

from .chunks import chunks
from .precision import widest


def segment_mean(x: Tensor, group: Tensor, weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The weighted mean of the rows of `x` in each of `count` groups, and each group's weight.

    Weights are int64 or bool. Rows in group -1 are left out, and a group with no weight has mean 0.
    Sums are float64 where the device has it, since a group can hold millions of rows.
    """
    row, weight = group + 1, weight.long()
    total = weight.new_zeros(count + 1).index_add_(0, row, weight)[1:].clone()
    sums = x.new_zeros(count + 1, x.size(1), dtype=widest(x))
    for chunk in chunks(len(x), x.size(1), x.device):
        sums.index_add_(0, row[chunk], x[chunk].to(sums.dtype) * weight[chunk, None])
    return (sums[1:] / total.clamp(min=1)[:, None]).to(x.dtype), total


def segment_mean_backward(grad: Tensor, group: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    """The gradient of `segment_mean` for `x`."""
    share = torch.cat([grad.new_zeros(1, grad.size(1)), grad / total.clamp(min=1)[:, None]])
    return share.index_select(0, group + 1).mul_(weight[:, None])


def neighbor_mean(x: Tensor, pairs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted mean of each row of `x` and its neighbours' rows, and their total weight.

    Weights are positive int64, and `pairs` is canonical.
    """
    total = _neighbor_sum(weight[:, None], pairs)
    sums = _neighbor_sum(x.to(widest(x)) * weight[:, None], pairs)
    return (sums / total).to(x.dtype).contiguous(), total[:, 0]


def neighbor_mean_backward(grad: Tensor, pairs: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    """The gradient of `neighbor_mean` for `x`."""
    sums = _neighbor_sum(grad.to(widest(grad)) / total[:, None], pairs)
    return (sums * weight[:, None]).to(grad.dtype).contiguous()


def _neighbor_sum(x: Tensor, pairs: Tensor) -> Tensor:
    out = x.clone()
    for chunk in chunks(pairs.size(1), x.size(1), x.device):
        u, v = pairs[:, chunk]
        out.index_add_(0, u, x[v]).index_add_(0, v, x[u])
    return out
