"""The paper's objective, and the annealed loss that it proposes."""

from typing import Literal

import torch
from torch import Tensor

from .. import ops
from ..graph import dense
from ..graph.checks import check_finite, check_tensor, require
from .losses import read_regions


@torch.compiler.disable
def paper_loss(
    eq: Tensor,
    adj: Tensor,
    y: Tensor,
    input_adj: Tensor,
    mask: Tensor | None = None,
    coalesce: Literal["exact", "paper"] = "paper",
) -> Tensor:
    """The paper's objective: the mean absolute error of `eq` plus that of `adj`.

    A region of n nodes is n copies of one node, so entry (i, j) has weight 1 / (nᵢ nⱼ), and every
    pair of regions counts the same. `equality_loss` trains far better.

    Args:
        eq, adj: The last merge's equality and adjacency, [B, N, N].
        y, input_adj, mask: As in `equality_loss`.
        coalesce: The mode of the model's merges, which decides the adjacency target.

    >>> path = torch.tensor([[1., 1, 0], [1, 1, 1], [0, 1, 1]])
    >>> paper_loss(torch.eye(3), path, torch.tensor([0, 0, 1]), path)
    tensor(0.3750)
    """
    eq, same, labelled = _regions(eq, y, input_adj, mask)
    adj = dense.broadcast("adj", adj, eq, 2)
    share = labelled / same.sum(2).clamp(min=1)
    weight = share[:, :, None] * share[:, None, :]
    error = (eq - same).abs() + (adj - _adjacency(same, input_adj, mask, coalesce)).abs()
    loss = (torch.where(weight > 0, error, 0) * weight).sum() / weight.sum().clamp(min=1)
    require(loss.isfinite(), "`eq` or `adj` has NaN or infinite values")
    return loss


@torch.compiler.disable
def region_targets(
    y: Tensor,
    input_adj: Tensor,
    mask: Tensor | None = None,
    coalesce: Literal["exact", "paper"] = "exact",
) -> tuple[Tensor, Tensor]:
    """The `(adj, eq)`, both [B, N, N], of a model that merges exactly the regions in `y`.

    The arguments are as in `equality_loss`; an unlabelled node merges with nothing. With
    `coalesce="exact"`, all the nodes of two touching regions are adjacent. With `"paper"`, a node
    is adjacent to the regions that it touches itself, as in the paper's figures.

    >>> path = torch.tensor([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    >>> adj, eq = region_targets(torch.tensor([0, 0, 1]), path)
    >>> adj[0, 0], eq[0, 0]
    (tensor([1., 1., 1.]), tensor([1., 1., 0.]))
    """
    check_tensor("y", y)
    check_tensor("input_adj", input_adj)
    if y.dim() not in (1, 2):
        raise ValueError(f"`y` must have shape [graphs, nodes], not {list(y.shape)}")
    graphs = input_adj.shape[:1] if input_adj.dim() == 3 and len(input_adj) != 1 else y.shape[:-1]
    blank = torch.zeros((), device=y.device).expand(*graphs, y.size(-1), y.size(-1))
    dense.read_square("y", blank)  # so that a refusal names an argument of this function
    same = _regions(blank, y, input_adj, mask)[1]
    return _adjacency(same, input_adj, mask, coalesce), same


def binary_loss(matrix: Tensor, mask: Tensor | None = None, progress: float = 1.0) -> Tensor:
    """Push a merge's `eq` or `adj` toward 0 and 1, so that a threshold changes it little.

    It is `progress` times the mean of 4m(1 − m) over the pairs of distinct real nodes: 0 for a
    binary matrix, and at most 1. At full strength from the start, it would only confirm the
    untrained scores, so anneal it.

    Args:
        matrix: `eq` or `adj`, [B, N, N].
        mask: The real nodes [B, N].
        progress: The share of training that is done, from 0 to 1.

    >>> binary_loss(torch.tensor([[1, .5], [.5, 1]]), progress=0.25)
    tensor(0.2500)
    """
    matrix = dense.read_square("matrix", matrix)
    if not 0 <= progress <= 1:
        raise ValueError(f"`progress` must be between 0 and 1, not {progress}")
    mask = dense.read_mask(mask, matrix)
    counted = ~torch.eye(matrix.size(1), dtype=torch.bool, device=matrix.device)
    if mask is not None:
        counted = counted & mask[:, :, None] & mask[:, None, :]
    matrix = torch.where(counted, matrix, 0)
    loss = 4 * (matrix * (1 - matrix)).sum() / counted.expand_as(matrix).sum().clamp(min=1)
    check_finite("matrix", loss)
    return progress * loss


def _regions(
    eq: Tensor, y: Tensor, input_adj: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The checked `eq`, its 0/1 target, and the labelled nodes."""
    eq, region = read_regions(eq, y, input_adj, mask)
    same, counted = ops.region_pairs(region)
    mask = dense.read_mask(mask, eq)
    real = counted.new_ones(eq.shape[:2]) if mask is None else mask
    target = (same & counted).to(eq.dtype)
    target.diagonal(0, 1, 2).copy_(real)
    return eq, target, real & (y >= 0)


def _adjacency(same: Tensor, input_adj: Tensor, mask: Tensor | None, coalesce: str) -> Tensor:
    if coalesce not in ("exact", "paper"):
        raise ValueError(f"`coalesce` must be 'exact' or 'paper', not {coalesce!r}")
    edges = dense.read_matrix("input_adj", input_adj, same, dense.read_mask(mask, same))
    touching = same @ edges.detach().sign()
    paths = touching @ same if coalesce == "exact" else touching + touching.mT
    return paths.sign().to(same.dtype)
