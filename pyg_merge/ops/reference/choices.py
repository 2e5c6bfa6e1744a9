"""The gradient of a node's choice among its edges. `effects` [2, E] has a row for each end."""

import torch
from torch import Tensor

from .chunks import chunks


def join_effects(
    node_rows: Tensor, cluster_rows: Tensor, centres: Tensor | None, cluster: Tensor, pairs: Tensor
) -> Tensor:
    """For each end u, (node_rows[u] − centres[c])·cluster_rows[c], with c the other's cluster."""
    effects = node_rows.new_empty(pairs.shape)
    for chunk in chunks(pairs.size(1), 2 * node_rows.size(1), pairs.device):
        ends = pairs[:, chunk]
        joined, rows = cluster[ends.flip(0)], node_rows[ends]
        rows = rows if centres is None else rows.sub_(centres[joined])
        effects[:, chunk] = rows.mul_(cluster_rows[joined]).sum(2)
    return effects


def softmax_gradient(logit: Tensor, effects: Tensor, pairs: Tensor, num_nodes: int) -> Tensor:
    """The gradient for `logit` of Σ effects·p, where p is the softmax over each node's edges."""
    ends, zeros = pairs.flatten(), logit.new_zeros(num_nodes)
    top = torch.full_like(zeros, -torch.inf).scatter_reduce_(0, ends, logit.repeat(2), "amax")
    share = (logit - top[pairs]).exp_()
    share /= zeros.index_add(0, ends, share.flatten())[pairs]
    expected = zeros.index_add_(0, ends, (share * effects).flatten())
    return (share * (effects - expected[pairs])).sum(0)
