"""Making and indexing long vectors."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HUGE = 1 << 22  # the bytes from which NumPy asks for huge pages


def fresh(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An empty tensor. On the CPU, NumPy's pages cost several times less to first touch."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE or device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    memory = torch.from_numpy(np.empty(size, np.uint8)).untyped_storage()
    return torch.empty(0, dtype=dtype, device=device).set_(memory, 0, shape)


def ones(count: int, device: torch.device) -> Tensor:
    return fresh([count], torch.int64, device).fill_(1)


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows[index], by the operator that is several times faster on the CPU."""
    return rows.index_select(0, index)


def where(condition: Tensor) -> Tensor:
    """The places where a vector is true."""
    return condition.nonzero().squeeze(1)
