"""Choosing the threshold on validation data."""

import copy
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ..graph.checks import as_ids, check_threshold
from ..graph.info import MergeInfo
from ..graph.overlaps import Overlaps
from ..graph.regions import split_regions
from .convert import to_sparse
from .merge_pooling import MergePooling
from .sequential import is_dense
from .transform import features_of, run_on

Metric = Callable[[ArrayLike, ArrayLike], float]

_TWENTIETHS = tuple(step / 20 for step in range(1, 20))


class ThresholdChoice(NamedTuple):
    threshold: float
    score: float
    scores: dict[float, float]
    """The score of every candidate."""


def choose_threshold(
    model: Module,
    data: Data | Iterable[Data],
    thresholds: Sequence[float] = _TWENTIETHS,
    metric: Metric | None = None,
) -> ThresholdChoice:
    """The threshold with which a model partitions validation graphs best. `model` is unchanged.

    Args:
        model: A sparse model, called as `model(x, edge_index, batch)`, that returns `info` last.
            If the graphs have `edge_attr`, it gets that by name. All its merges take each candidate
            in turn. A dense model goes through `to_sparse` with its defaults; convert it yourself
            for other settings.
        data: Graphs or batches, such as a `DataLoader`, with region ids in `y`.
        thresholds: The candidates. Of those that tie, the middle one wins.
        metric: As in `partition_score`.
    """
    model = (to_sparse(model) if is_dense(model) else copy.deepcopy(model)).eval()
    merges = [m for m in model.modules() if isinstance(m, MergePooling) and m.ratio is None]
    batches = [data] if isinstance(data, Data) else list(data)
    if not merges or len(thresholds) == 0:
        raise ValueError("`model` must hold a merge with no `ratio`, and `thresholds` a candidate")
    scores = {}
    for threshold in sorted(map(check_threshold, thresholds)):
        for merge in merges:
            merge.threshold = threshold
        scores[threshold] = partition_score(model, batches, metric)
    best = max(scores.values())
    threshold = statistics.median_low(t for t, score in scores.items() if score == best)
    return ThresholdChoice(threshold, best, scores)


@torch.no_grad()
def partition_score(
    model: Module, data: Data | Iterable[Data], metric: Metric | None = None
) -> float:
    """The mean over graphs of `metric(regions, labels)`, by default the adjusted Rand index.

    The sparse `model` and `data` are as in `choose_threshold`; put `model` in `eval()` first.
    Region ids are read as the losses read them, and unlabelled nodes are left out. The truth comes
    first, as in scikit-learn and unlike in `pyg_merge.metrics`, and a higher score must be better.
    """
    measure = metric or _adjusted_rand_index
    device = next((parameter.device for parameter in model.parameters()), None)
    scores = []
    for graphs in [data] if isinstance(data, Data) else data:
        if features_of(graphs).device != device and device is not None:
            graphs = copy.copy(graphs).to(device)
        info = run_on(model, graphs)[-1]
        scores += [measure(*graph) for graph in _labelled_graphs(info, graphs.y)]
    if not scores:
        raise ValueError("`data` has no labelled node")
    if any(map(math.isnan, scores)):
        raise ValueError("`metric` returned NaN")
    return statistics.fmean(scores)


def _adjusted_rand_index(regions: Any, labels: Any) -> float:
    ids = regions - regions.min(), labels - labels.min()
    return Overlaps.of(*ids, np.ones(len(labels))).adjusted_rand_index()


def _labelled_graphs(info: MergeInfo, y: Tensor) -> list[NDArray[Any]]:
    """For each graph, the [2, nodes] regions and labels of its labelled nodes."""
    first = info.layers()[0]._record
    region = split_regions(as_ids("y", y, info.labels.device, len(info.labels)), first.pairs)
    batch, order = first.batch[region >= 0].sort(stable=True)
    both = torch.stack([region, info.labels])[:, region >= 0][:, order].cpu()
    return [part.numpy() for part in both.split(batch.bincount().tolist(), dim=1) if part.numel()]
