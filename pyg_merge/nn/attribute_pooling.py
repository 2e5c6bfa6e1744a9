"""Pooling the attributes of a `Data`, whatever they hold."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph.checks import widen
from ..graph.edge_data import Columns, arc_ids
from ..graph.graph import mean_rows
from ..graph.info import MergeInfo
from ..graph.partition import first_members
from ..graph.reduce import sum_rows
from ..graph.weights import Weights
from ..ops import flatnonzero
from .attribute_kinds import is_label, split_of

Attributes = Mapping[str, Any]


def pool_nodes(
    rows: Attributes,
    ids: Attributes,
    rest: Attributes,
    info: MergeInfo,
    label_keys: Collection[str],
) -> dict[str, Any]:
    """Pool the attributes with `rows` per original node, and map those that hold node `ids`.

    A split given as ids, such as `train_idx`, loses the nodes that merge into another split, and
    so do its labels among the `rest`, such as `train_y`.
    """
    labels, masks = info.labels, _masks(rows, info.labels)
    listed = {}
    for key, value in ids.items():
        split = split_of(key, "index", "idx", "indices")
        if split is not None and value.dim() == 1:
            listed[key] = value.long()
            mask = torch.zeros_like(labels, dtype=torch.bool).index_fill_(0, listed[key], True)
            masks.append((split, mask))
    voting = _voting(masks, labels, len(info.size))
    counts = info.layers()[0]._record.weights.counts
    out = _pool_all(rows, labels, voting, len(info.size), label_keys, counts)
    for key, value in ids.items():
        if key in listed:
            kept = flatnonzero(voting[listed[key]] >= 0)
            partner = f"{key.rpartition('_')[0]}_y"
            if partner in rest and len(rest[partner]) == len(value):
                out[partner] = _select(rest[partner], kept)
            value = value[kept]
        out[key] = labels[value.long().clamp(min=0)].where(value >= 0, value)
    return out


def pool_edges(rows: Attributes, info: MergeInfo, label_keys: Collection[str]) -> dict[str, Any]:
    """Pool the attributes with `rows` per original column, by direction, as the layers do."""
    if not rows:
        return {}
    layers = [layer._record for layer in info.layers()]
    directed = all(layer.pooled_edges.directed for layer in layers)
    columns = Columns(layers[0].edge_index, layers[0].pairs, len(info.labels))
    pairs, target = columns.contract(info.labels, len(info.size), directed)
    if not torch.equal(pairs, layers[-1].pooled_edges.pairs):
        raise ValueError(f"`model` edits edges between merges, so {list(rows)} cannot follow them")
    if directed:
        output = layers[-1].pooled_edges.rows
    else:
        edge_index, pair = ops.directed(pairs, len(info.size))
        output = arc_ids(pair, *edge_index)
    # First the repeats of each arc are pooled, and then the arcs between two clusters, which
    # stay in the order of their first columns.
    weighted = "edge_weight" in rows and layers[0].pooled_edges.weighted
    places = torch.arange(len(columns.arc), device=target.device)
    first = first_members(places, columns.arc, columns.num_arcs)
    order = first[columns.stand_in].argsort(stable=True)
    for group, count, chosen in (
        (columns.arc, columns.num_arcs, columns.stand_in[order]),
        (target[order], 2 * pairs.size(1), output),
    ):
        voting = _voting(_masks(rows, group), group, count)
        counts = (
            Weights.of(rows["edge_weight"].flatten()).counts if weighted else torch.ones_like(group)
        )
        pooled = _pool_all(rows, group, voting, count, label_keys, counts)
        rows = {key: _select(value, chosen) for key, value in pooled.items()}
    return dict(rows)


def _masks(rows: Attributes, group: Tensor) -> list[tuple[int, Tensor]]:
    """The split and the members of each mask. A mask [N, splits] counts as several."""
    masks = []
    for key, value in rows.items():
        if (split := split_of(key, "mask")) is not None:
            mask = _as_matrix(torch.as_tensor(value, device=group.device)).bool()
            masks += [(split, column) for column in mask.T]
    return masks


def _voting(masks: list[tuple[int, Tensor]], group: Tensor, count: int) -> Tensor:
    """`group`, with -1 for the members that have no say in their group's masks and labels.

    Each mask in turn narrows a group to the members that it marks, if there are any. So those that
    are left agree on every mask, and no label crosses from one split to another.
    """
    for _, mask in sorted(masks, key=lambda entry: entry[0]):
        marked = group.new_zeros(count + 1).index_add_(0, group + 1, mask.long()) > 0
        group = group.where(mask | ~marked[group + 1], -1)
    return group


def _pool_all(
    rows: Attributes,
    group: Tensor,
    voting: Tensor,
    count: int,
    label_keys: Collection[str],
    counts: Tensor,
) -> dict[str, Any]:
    out = {}
    for key, value in rows.items():
        if key in ("node_weight", "edge_weight"):
            weight = torch.as_tensor(value, device=group.device)
            wide = widen(weight) if weight.is_floating_point() else weight.long()
            total = sum_rows(wide, group, count)
            out[key] = (
                total.to(weight.dtype)
                if weight.is_floating_point() and key == "edge_weight"
                else total
            )
        else:
            by_split = key in label_keys or is_label(key) or split_of(key, "mask") is not None
            out[key] = _pool(value, voting if by_split else group, count, counts)
    return out


def _pool(values: Any, group: Tensor, count: int, counts: Tensor) -> Any:
    """One value for each of `count` groups, arbitrary for an empty one. Group -1 is left out."""
    if count == 0:
        return values[:0]
    if not isinstance(values, Tensor):
        places = torch.arange(len(group), device=group.device)
        return _select(values, first_members(places, group, count).clamp(max=len(group) - 1))
    pool = _mean if values.is_floating_point() else _vote
    pooled = pool(_as_matrix(values), group, count, counts)
    return pooled.to(values.dtype).view(count, *values.shape[1:])


def _mean(rows: Tensor, group: Tensor, count: int, counts: Tensor) -> Tensor:
    """The mean of the entries that are not NaN, or NaN if all are."""
    rows, missing = widen(rows), rows.isnan()
    known = mean_rows((~missing).to(rows.dtype), group, counts, count)
    return mean_rows(rows.masked_fill(missing, 0), group, counts, count) / known


def _vote(rows: Tensor, group: Tensor, count: int, counts: Tensor) -> Tensor:
    """The most frequent row with no negative entry, or any row if all have one."""
    keyed = torch.cat([group[:, None], rows], dim=1)[group >= 0]
    keyed, choice = keyed.unique(dim=0, return_inverse=True)
    votes = sum_rows(counts[group >= 0], choice, len(keyed)) * (keyed >= 0).all(dim=1)
    order = votes.argsort(stable=True)  # so a tie goes to the largest value
    places = torch.arange(len(keyed), device=keyed.device)
    winner = order[order.new_zeros(count).scatter_reduce_(0, keyed[order, 0], places, "amax")]
    return keyed[winner, 1:]


def _as_matrix(values: Tensor) -> Tensor:
    return values.reshape(len(values), math.prod(values.shape[1:]))


def _select(values: Any, index: Tensor) -> Any:
    if isinstance(values, list | tuple):
        return [values[i] for i in index.tolist()]
    return values[index if isinstance(values, Tensor) else index.cpu().numpy()]
