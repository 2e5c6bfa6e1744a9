"""Large new tensors. On the CPU, NumPy's huge pages cost several times less to first touch."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_HUGE = 1 << 20  # about the entries from which NumPy asks for huge pages
_NUMPY = {torch.float32: np.float32, torch.int64: np.int64}


def fresh(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type == "cpu" and dtype in _NUMPY and math.prod(shape) >= _HUGE:
        return torch.from_numpy(np.empty(tuple(shape), _NUMPY[dtype]))
    return torch.empty(shape, dtype=dtype, device=device)


def ones(count: int, device: torch.device) -> Tensor:
    return fresh([count], torch.int64, device).fill_(1)
