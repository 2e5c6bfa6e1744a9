"""The gate, through which a loss on a layer's output reaches its scorer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import ops
from ..graph.partition import Partition, take
from ..graph.steps import Step, anchored


def merge_gate(steps: Sequence[Step], partition: Partition) -> Tensor:
    """The mean score of the edges that merged each cluster, or 1 if none did."""
    scores, nodes = [], []
    for step, anchor in anchored(steps):
        scores.append(take(step.score, step.chosen))
        nodes.append(take(anchor, take(step.pairs[0], step.chosen)))
    cluster = take(partition.cluster, torch.cat(nodes))
    mean, count = ops.segment_mean(
        torch.cat(scores)[:, None], cluster, torch.ones_like(cluster), partition.num_clusters
    )
    return torch.where(count > 0, mean[:, 0], 1)
