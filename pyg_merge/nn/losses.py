"""Losses that teach merges from region ids."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import ops
from ..graph import dense
from ..graph.checks import as_ids, check_finite
from ..graph.info import MergeInfo, Record, check_info
from ..graph.regions import RegionTable, split_regions
from ..graph.steps import Step, replay
from ..ops import pick


@torch.compiler.disable
def equality_loss(eq: Tensor, y: Tensor, input_adj: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean cross-entropy between `eq` and "same region", over pairs of distinct nodes.

    Args:
        eq: The equality [B, N, N] from a merge. In a stack, give each merge's `eq` a loss.
        y: Region ids [B, N], local to each graph. A negative id means unlabelled. An id that
            covers separate pieces of the graph is split, so class labels serve too.
        input_adj: The adjacency before any merge.
        mask: The real nodes [B, N].
    """
    eq, region = read_regions(eq, y, input_adj, mask)
    labelled = (region >= 0).sum(1)
    loss = ops.region_entropy(eq, region) / (labelled * (labelled - 1)).sum().clamp(min=1)
    check_finite("eq", loss)
    return loss


def read_regions(
    eq: Tensor, y: Tensor, input_adj: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Check a dense loss's arguments. Returns `eq`, and the int32 region of each node or -1."""
    eq = dense.read_square("eq", eq)
    mask = dense.read_mask(mask, eq)
    y = as_ids("y", dense.broadcast("y", y, eq, 1), eq.device).expand(eq.shape[:2])
    y = y if mask is None else y.masked_fill(~mask, -1)
    adj = dense.read_matrix("input_adj", input_adj, eq, mask)
    return eq, split_regions(y.flatten(), dense.adjacent_pairs(adj)).view(y.shape).int()


@torch.compiler.disable
def merge_loss(info: MergeInfo, y: Tensor, size_power: float = 0.0) -> Tensor:
    """The mean cross-entropy over the edges scored in every round and layer behind `info`.

    An edge's target is the chance that one original node drawn from each side, by `node_weight`,
    has the same region id. Memory is linear in the nodes and edges, however many regions there are.

    Args:
        info: The last layer's `info`.
        y: Region ids of the original nodes, [N] or [annotators, N], as in `equality_loss`.
        size_power: Weight each edge by the size of its smaller side to this power. 0.5 suits
            images, where the few edges between large regions decide the result.
    """
    layers = supervised_layers(info)
    y = read_labels(y, len(info.labels), info.labels.device)
    table = RegionTable.from_labels(y, layers[0].pairs, layers[0].weights)
    terms: list[tuple[Tensor, Tensor, Tensor]] = []
    for layer in layers:
        terms += merge_terms(layer.steps, table, layer.weights.unit, size_power)
        if layer is not layers[-1]:
            table = table.merge(layer.partition)
    return weighted_cross_entropy(terms)


def read_labels(y: Tensor, num_nodes: int, device: torch.device) -> Tensor:
    """Check region ids, and return them as [annotators, N]."""
    y = as_ids("y", y, device)
    if y.dim() not in (1, 2) or y.size(-1) != num_nodes or (y.dim() == 2 and len(y) == 0):
        raise ValueError(
            f"`y` must have shape [{num_nodes}] or [annotators, {num_nodes}], "
            f"an id per original node, not {list(y.shape)}"
        )
    return torch.atleast_2d(y)


def merge_terms(
    steps: Sequence[Step], table: RegionTable, unit: float, size_power: float
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The score, the target and the weight of each round's edges."""
    for step, overlaps in replay(steps, table, RegionTable.merge, RegionTable.restrict):
        target, known = overlaps.agreement(step.pairs, step.score.dtype)
        weight = known.to(target.dtype)
        if size_power != 0:
            smaller = pick(step.size, step.pairs[0]).minimum(pick(step.size, step.pairs[1]))
            weight *= (smaller.to(weight.dtype) * unit) ** size_power
        yield step.score, target, weight


def supervised_layers(info: MergeInfo) -> list[Record]:
    """The layers behind `info`, of which at least one must have scored edges."""
    layers = [layer._record for layer in check_info(info).layers()]
    if not any(layer.steps for layer in layers):
        raise ValueError("`info` has no scores: it is detached, or no MergePooling made it")
    return layers


def weighted_cross_entropy(terms: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """One weighted mean over rounds of (score, target, weight), or 0 if nothing has weight."""
    score, *rest = (torch.cat(parts) for parts in zip(*terms, strict=True))
    target, weight = (values.to(score.dtype) for values in rest)
    total = weight.sum().clamp(min=torch.finfo(weight.dtype).tiny)
    return ops.cross_entropy(score, target, weight) / total
