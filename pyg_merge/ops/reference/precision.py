"""Sums whose rounding depends neither on a row's position nor on torch's TF32 setting.

A library may add up two equal rows in different orders, which would break ties between scores.
In float64 the difference is far too small to outlast the rounding back to float32.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

from .chunks import chunks


def widest(tensor: Tensor) -> torch.dtype:
    """float64, if the tensor's device has it."""
    return torch.float32 if tensor.is_mps else torch.float64


def wide_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear`, computed in float64 and rounded once."""
    dtype, out = widest(x), x.new_empty(len(x), len(weight))
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    for chunk in chunks(len(x), max(weight.shape), x.device):
        out[chunk] = linear(x[chunk].to(dtype), weight, bias)
    return out
