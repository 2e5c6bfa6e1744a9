"""The gate, through which a loss on a layer's output reaches its scorer.

The gate's own gradient knows nothing of the partition. Left alone, it drives scores to exactly 1,
where they tie and whole graphs merge, or below the threshold, where no gradient brings them back.
So in training a penalty pushes back. It is exactly 0, and the gradient is the true one, for as long
as the layer stays within the bounds below. It also stands aside once a loss supervises the scores.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import ops
from ..graph.graph import Graph
from ..graph.partition import Partition
from ..graph.steps import Step, anchored, each_round
from ..ops import take

_MAX_LOGIT = 3.0  # above that of the threshold: 0.95 for a threshold of 0.5
_MIN_MERGES = 0.4  # as a share of the input's nodes, or of its edges if those are fewer
_MIN_EDGES_LEFT = 0.05  # as a share of the input's, if it has at least _MANY_EDGES
_MANY_EDGES = 256
_STRENGTH = 0.5
_EPSILON = 1e-7


def merge_gate(steps: Sequence[Step], partition: Partition) -> Tensor:
    """The mean score of the edges that merged each cluster, or 1 if none did."""
    parts: list[tuple[Tensor, Tensor, Tensor]] = []
    for step, destination in anchored(steps, partition.cluster):
        cluster, first = step.partition
        if step.partition.merges or not parts:
            home = take(cluster, step.pairs[0])
            mean, count = ops.segment_mean(step.score[:, None], home, step.chosen, len(first))
            parts.append((mean, take(destination, first), count))
    means, homes, counts = (torch.cat(part) for part in zip(*parts, strict=True))
    mean, count = ops.segment_mean(means, homes, counts, partition.num_clusters)
    return torch.where(count > 0, mean[:, 0], 1)


def guard(gate: Tensor, steps: Sequence[Step], merged: Graph, threshold: float) -> Tensor:
    """The same gate, with the penalty joined to its backward pass."""
    first, *_ = rounds = list(each_round(steps))
    nodes, edges = len(first.size), len(first.score)
    if edges == 0:
        return gate
    level = min(max(threshold, 0.5), 0.999)
    ceiling = math.log(level / (1 - level)) + _MAX_LOGIT
    too_few = 1 - (nodes - merged.num_nodes) / (_MIN_MERGES * min(nodes, edges))
    too_many = 1 - merged.num_edges / (_MIN_EDGES_LEFT * edges) if edges >= _MANY_EDGES else 0
    chosen = torch.cat([step.chosen for step in rounds])

    def slope(score: Tensor) -> Tensor:
        """The gradient of a penalty on the logits z, which is the sum of three means.

        Over the chosen edges: relu(z - ceiling)², and too_many·z. Over the first round's edges:
        -too_few·min(z, ceiling - 2).
        """
        logit = score.logit(_EPSILON)
        push = (logit - ceiling).relu_().add_(max(too_many, 0) / 2).mul_(chosen)
        push /= chosen.sum().clamp(min=1) / 2
        if too_few > 0:
            push[:edges] -= (logit[:edges] <= ceiling - 2) * (too_few / edges)
        return torch.ops.aten.logit_backward(push, score, _EPSILON)

    return _Guard.apply(gate, torch.cat([step.score for step in rounds]), slope, first.losses)


class _Guard(torch.autograd.Function):
    """Weights the penalty by the gradient on the gate, so that the loss's scale does not matter."""

    @staticmethod
    def forward(
        ctx: Any, gate: Tensor, score: Tensor, slope: Callable[[Tensor], Tensor], losses: set[str]
    ) -> Tensor:
        ctx.save_for_backward(score)
        ctx.slope, ctx.losses = slope, losses
        return gate.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.losses:
            return grad, None, None, None
        weight = _STRENGTH * torch.linalg.vector_norm(grad, 1)
        return grad, ctx.slope(ctx.saved_tensors[0].detach()) * weight, None, None
