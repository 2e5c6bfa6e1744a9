"""The size-aware linkage."""

import torch
from torch import Tensor


def best_of_smaller(score: Tensor, pairs: Tensor, edges: Tensor, size: Tensor) -> Tensor:
    """Those of `edges` that score highest among them for their smaller end, or an equal one."""
    ends, score = pairs[:, edges], score[edges]
    best = torch.zeros_like(size, dtype=score.dtype)
    best.scatter_reduce_(0, ends.flatten(), score.repeat(2), "amax")
    return edges[((best[ends] == score) & (size[ends] <= size[ends].flip(0))).any(dim=0)]
