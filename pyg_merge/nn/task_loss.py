"""Learning merges from a per-node task, with no region labels."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..graph.checks import as_ids, check_features, check_tensor, require, widen
from ..graph.info import MergeInfo
from ..graph.partition import Partition
from ..graph.steps import replay
from ..ops import pick
from .losses import supervised_layers, weighted_cross_entropy


class _Means(NamedTuple):
    """Per cluster, the means of [features | target | 1 if labelled], and its size."""

    rows: Tensor
    size: Tensor

    def merge(self, partition: Partition) -> "_Means":
        return _Means(
            *ops.segment_mean(self.rows, partition.cluster, self.size, len(partition.first))
        )

    def restrict(self, nodes: Tensor) -> "_Means":
        return _Means(pick(self.rows, nodes), pick(self.size, nodes))


@torch.compiler.disable
def task_merge_loss(
    info: MergeInfo, x: Tensor, y: Tensor, head: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Teach each edge whether merging it would lower the loss of a per-node task.

    A cluster is taken to predict `head(mean of its x)` for all its nodes. Each edge of every round
    is weighted by how much merging its two sides would change the task loss. Add the result to
    that loss; it trains the scorer and the layers before it, but not `head`.

    Args:
        info: The last layer's `info`.
        x: The features [N, D] of the original nodes that the merges average.
        y: Classes [N], negative where unlabelled, for cross-entropy; or floats [N] or [N, C], NaN
            where unlabelled, for squared error.
        head: Maps features to logits or predictions. Without it, `x` holds those itself.
    """
    layers = supervised_layers(info)
    check_features(x, 2)
    for name, tensor in (("x", x), ("y", y)):
        check_tensor(name, tensor, info.labels.device)
        if tensor.dim() == 0 or len(tensor) != len(info.labels):
            raise ValueError(f"`{name}` must have {len(info.labels)} rows, one per original node")
    channels = x.size(1)

    def predict(features: Tensor) -> Tensor:
        return features if head is None else head(features.to(x.dtype)).to(features.dtype)

    def cost(rows: Tensor) -> Tensor:
        """A cluster's loss per original node, up to terms that merging leaves unchanged."""
        out, target, labelled = predict(rows[:, :channels]), rows[:, channels:-1], rows[:, -1:]
        if y.is_floating_point():
            return (out * (out * labelled - 2 * target)).sum(1)
        return -(out.log_softmax(1) * target).sum(1)

    terms = []
    with torch.no_grad():
        features = widen(x)
        rows = torch.cat([features, *_targets(y, predict(features).size(1))], dim=1)
        start = _Means(rows.to(features.dtype), layers[0].weights.counts)
        for layer in layers:
            for step, (rows, size) in replay(layer.steps, start, _Means.merge, _Means.restrict):
                total, gain = rows.new_empty(len(rows)), rows.new_empty(len(step.score))
                size = size.to(rows.dtype) * layers[0].weights.unit
                for chunk in ops.chunks(len(total), rows.size(1), rows.device):
                    total[chunk] = cost(rows[chunk]) * size[chunk]
                for chunk in ops.chunks(len(gain), rows.size(1), rows.device):
                    u, v = step.pairs[:, chunk]
                    joint_size = pick(size, u) + pick(size, v)
                    share = pick(size, v) / joint_size
                    joint = cost(pick(rows, u).lerp_(pick(rows, v), share[:, None])) * joint_size
                    gain[chunk] = pick(total, u) + pick(total, v) - joint
                terms.append((step.score, (gain > 0).to(gain.dtype), gain.abs()))
            if layer is not layers[-1]:
                start = start.merge(layer.partition)
    return weighted_cross_entropy(terms)


def _targets(y: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The target rows [N, width], 0 where unlabelled, and the column that marks the others."""
    if not y.is_floating_point():
        y = as_ids("y", y, y.device, len(y))
        require((y < width).all(), f"`y` has a class beyond the head's {width} outputs")
        return y[:, None] == torch.arange(width, device=y.device), (y >= 0)[:, None]
    y = y if y.dim() > 1 else y[:, None]
    if y.shape[1:] != (width,):
        raise ValueError(f"`y` has shape {list(y.shape)}, but the head has {width} outputs")
    labelled = ~y.isnan().any(dim=1, keepdim=True)
    return torch.where(labelled, y, 0), labelled
