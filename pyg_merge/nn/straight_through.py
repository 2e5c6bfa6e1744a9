"""The gradient that teaches a scorer from any loss on the pooled or the unpooled rows.

The partition is discrete, and has no gradient. So the backward pass pretends that each node drew
one of its edges from a softmax over their scores, and joined the cluster at the other end. Only the
scorer's weights get this estimate. The features get their exact gradient.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import Module

from .. import ops
from ..graph.checks import widen
from ..graph.graph import Graph
from ..graph.info import MergeInfo
from ..graph.reduce import Reduce
from ..graph.rule import NEAREST
from ..ops import pick
from .distance_scorer import DistanceScorer
from .scorers import context_of, run_scorer

_SHARPNESS = 8.0  # an edge at twice the distance is drawn 2⁸ times less often
_POOLED_WEIGHT = 0.1  # the pooled rows' gradient says less about a node than `unpool`'s does


def edge_choices(scorer: Module, graph: Graph) -> Tensor | None:
    """A stand-in [2, pairs] for each end's chance of drawing each pair, or None if nothing learns.

    It costs nothing until a gradient reaches it. Then the scorer runs again, on constant features.
    """
    weights = {name: p for name, p in scorer.named_parameters() if p.requires_grad}
    if not weights or not torch.is_grad_enabled():
        return None
    attr = None if graph.edge_attr is None else graph.edge_attr.detach()
    constants = graph.x.detach(), graph.pairs, graph.size, graph.edge_size, attr
    units = {"unit": graph.unit, "edge_unit": graph.edge_unit}
    return _Choices.apply(scorer, list(weights), (constants, units), *weights.values())


def teach_from_pooled(
    rows: Tensor, choices: Tensor, graph: Graph, cluster: Tensor, size: Tensor, reduce: Reduce
) -> Tensor:
    """`rows`, pooled from `graph`. A node that joins a cluster moves the row towards its own."""
    centres = None if reduce == "sum" else rows.detach().clone()
    saved = graph.x.detach(), centres, cluster, graph.pairs, graph.size, size
    return _Teach.apply(rows, choices, _pooled_effects, saved)


@torch.compiler.disable
def teach_from_unpooled(copies: Tensor, rows: Tensor, info: MergeInfo) -> Tensor:
    """`copies`, unpooled from `rows`. A node that joins a cluster receives its row."""
    saved = rows.detach().clone(), info.cluster, info._record.pairs
    return _Teach.apply(copies, info._record.choices, _unpooled_effects, saved)


def _pooled_effects(grad: Tensor, x: Tensor, centres: Tensor | None, *rest: Tensor) -> Tensor:
    cluster, pairs, node_size, size = rest
    if centres is None:
        return ops.join_effects(x, grad * _POOLED_WEIGHT, None, cluster, pairs)
    effects = ops.join_effects(
        x, grad * (_POOLED_WEIGHT / size.to(grad.dtype))[:, None], centres, cluster, pairs
    )
    return effects.mul_(pick(node_size, pairs.flatten()).view_as(pairs))


def _unpooled_effects(grad: Tensor, rows: Tensor, cluster: Tensor, pairs: Tensor) -> Tensor:
    grad, rows = (widen(values).unsqueeze(-1).flatten(1) for values in (grad, rows))
    return ops.join_effects(grad, rows, None, cluster, pairs)


class _Teach(torch.autograd.Function):
    """The identity, whose gradient also tells each choice its effect on the loss."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, choices: Tensor, effects: Any, saved: Any) -> Tensor:
        ctx.effects = effects
        ctx.save_for_backward(*saved)
        return values.detach()  # unlike a view, users can change this in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad, ctx.effects(grad.detach(), *ctx.saved_tensors), None, None


class _Choices(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scorer: Module, names: list[str], graph: Any, *weights: Tensor) -> Tensor:
        ctx.scorer, ctx.names, ctx.buffers = scorer, names, dict(scorer.named_buffers())
        (x, pairs, *rest), ctx.units = graph
        ctx.save_for_backward(*weights, x, pairs, *rest)
        return x.new_zeros(()).expand(pairs.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, effects: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.names)
        weights = [w.detach().requires_grad_() for w in saved[:count]]
        graph = Graph(*saved[count:], **ctx.units)
        named = dict(zip(ctx.names, weights, strict=True))
        with torch.enable_grad():
            logit = _logits(ctx.scorer, named, ctx.buffers, graph)
        if not logit.requires_grad:
            return (None,) * (3 + count)
        dlogit = ops.softmax_gradient(logit.detach(), effects, graph.pairs, graph.num_nodes)
        return None, None, None, *torch.autograd.grad(logit, weights, dlogit, allow_unused=True)


def _logits(
    scorer: Module, weights: dict[str, Tensor], buffers: dict[str, Tensor], graph: Graph
) -> Tensor:
    """The log odds of the scores, or for distances, logits that their scale only shifts."""
    context = context_of(graph)
    context._compares = True
    if type(scorer) is not DistanceScorer:  # BatchNorm, say, must not count this run
        buffers = {name: buffer.clone() for name, buffer in buffers.items()}
    score = run_scorer(scorer, graph.x, graph.pairs, context, weights | buffers)
    if type(scorer) is not DistanceScorer or context._distance is None:
        return score.logit(ops.EPSILON)
    distance, stretch = context._distance
    distance = distance + NEAREST
    return (distance if stretch is None else distance * stretch).log() * -_SHARPNESS
