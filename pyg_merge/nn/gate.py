"""The optional gate: a factor on each output row, as `EdgePooling` has."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import ops
from ..graph.partition import Partition
from ..graph.steps import Step, with_first_nodes
from ..ops import pick


def merge_gate(steps: Sequence[Step], partition: Partition, offset: float) -> Tensor:
    """The mean score of the edges that merged each cluster plus `offset`, or 1 if none did."""
    parts: list[tuple[Tensor, Tensor, Tensor]] = []
    for step, destination in with_first_nodes(steps, partition.cluster):
        cluster, first = step.partition
        if step.partition.merges or not parts:
            joined = pick(cluster, step.pairs[0])
            mean, count = ops.segment_mean(step.score[:, None], joined, step.chosen, len(first))
            parts.append((mean, pick(destination, first), count))
    means, targets, counts = (torch.cat(part) for part in zip(*parts, strict=True))
    mean, count = ops.segment_mean(means, targets, counts, partition.num_clusters)
    return torch.where(count > 0, mean[:, 0] + offset, 1)
