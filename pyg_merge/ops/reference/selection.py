"""Choosing edges by their scores."""

import torch
from torch import Tensor

from .chunks import chunks
from .precision import widest

ALIKE = 0x7F800001
"""The upper half of `tie_keys` for two equal rows: one more than the bits of an infinite float."""


def select_edges(
    score: Tensor,
    pairs: Tensor,
    x: Tensor,
    size: Tensor | None,
    threshold: float,
    abstain: bool,
) -> Tensor:
    """Which edges score above `threshold` and are the best of either end.

    Of a node's edges with the top score, the best have the highest `tie_keys`. With `abstain`, a
    node has no best edge if that leaves several, and they lead to rows other than its own. With
    `size`, an end counts only if it is no larger than the other.
    """
    top, tied = _highest(score, (score > threshold).expand(2, -1), pairs, len(x))
    doubtful = (top & tied).any(0).nonzero().squeeze(1)
    key = torch.zeros_like(pairs[0]).index_copy_(0, doubtful, tie_keys(x, pairs[:, doubtful]))
    votes, tied = _highest(key, top, pairs, len(x))
    if abstain:
        votes &= ~tied | (key >> 32 == ALIKE)
    if size is not None:
        votes &= size[pairs] <= size[pairs].flip(0)
    return votes.any(dim=0)


def tie_keys(x: Tensor, pairs: Tensor) -> Tensor:
    """Positive even integers that rank pairs by how near their rows are, and then by a hash.

    Neither depends on the order of the nodes. Without the hash, an even ramp would tie throughout.
    """
    key = torch.empty_like(pairs[0])
    odd = torch.arange(x.size(1), device=x.device) * 2 + 1
    for chunk in chunks(pairs.size(1), x.size(1), x.device):
        a, b = (x.index_select(0, ends).float() for ends in pairs[:, chunk])
        distance = (a - b).to(widest(x)).square_().sum(1).sqrt_().float()
        bits = ((a + b + 0.0).view(torch.int32) * odd).sum(1)  # adding 0 turns -0 into 0
        bits *= distance > 0
        for factor in (0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35):
            bits = (bits ^ bits >> 23) * factor
        key[chunk] = (ALIKE - distance.view(torch.int32).long()) << 32 | bits >> 32 & 0x7FFFFFFE
    return key


def ranking(score: Tensor) -> Tensor:
    """The order of non-negative scores from high to low, with ties left in place."""
    return score.argsort(descending=True, stable=True)


def _highest(value: Tensor, live: Tensor, pairs: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """For each end: if its edge has that node's highest `live` value, and if several edges do."""
    ends, offers = pairs.flatten(), torch.where(live, value, 0).flatten()
    top = live & (
        value.new_zeros(num_nodes).scatter_reduce_(0, ends, offers, "amax")[pairs] == value
    )
    return top, pairs.new_zeros(num_nodes).index_add_(0, ends, top.flatten().long())[pairs] > 1
