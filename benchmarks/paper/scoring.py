"""From equality matrices to labels, and from labels to a score."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_merge import sparsify

# Finer toward the ends, where a model trained on absolute error puts nearly all its values.
THRESHOLDS = (0.01, 0.02, *(step / 20 for step in range(1, 20)), 0.98, 0.99)


def components(eq: Tensor, threshold: float) -> Tensor:
    """Label the connected components of `eq > threshold`."""
    nothing = torch.zeros(eq.shape[1:])
    state = sparsify(eq[:, :, :1], nothing, eq, threshold=threshold)
    return state.info.labels.view(eq.shape[:2])


def identical_rows(eq: Tensor, threshold: float) -> Tensor:
    """Give two nodes one label if their rows of `eq > threshold` are identical."""
    signs = torch.where(eq > threshold, 1.0, -1.0)
    return (signs @ signs.mT).argmax(2)


def mean_ari(labels: Tensor, y: Tensor) -> float:
    """The mean adjusted Rand index of [B, N] labels, for the whole batch at once."""

    def pairs(ids: Tensor) -> Tensor:
        ids = ids.sort(1).values
        equal_before = torch.arange(ids.size(1)) - torch.searchsorted(ids, ids)
        return equal_before.sum(1).double()

    found, true, both = pairs(labels), pairs(y), pairs(labels * (y.max() + 1) + y)
    chance = found * true / (y.size(1) * (y.size(1) - 1) / 2)
    ari = (both - chance) / ((found + true) / 2 - chance)
    return ari.nan_to_num(1).mean().item()  # 0/0 arises only between equal partitions


def best_threshold(
    score: Callable[[float], float], thresholds: Sequence[float] = THRESHOLDS
) -> float:
    """The candidate that scores highest; of those that tie, the middle one."""
    scores = torch.tensor([score(threshold) for threshold in thresholds], dtype=torch.float64)
    return thresholds[int((scores == scores.max()).nonzero().median())]
