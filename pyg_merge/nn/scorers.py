"""Scorers: modules that say how likely the two ends of each edge are to be the same thing.

PyG is imported only where it is needed: that takes seconds, which `pyg-merge segment` is spared.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import Linear, Module
from torch.nn.parameter import UninitializedParameter

from .. import ops
from ..graph.checks import (
    check_channels,
    check_features,
    check_positive,
    check_tensor,
    full_precision,
    widen,
)
from ..graph.graph import Graph

_INITIAL_LOGIT = 1.0
_PLAIN = "torch.nn.modules.linear", "torch_geometric.nn.dense.linear"


class ScorerContext:
    """What a scorer may read besides the features. Sizes are computed when they are read."""

    def __init__(
        self, size: Callable[[], Tensor], edge_size: Callable[[], Tensor], edge_attr: Tensor | None
    ) -> None:
        self._size, self._edge_size, self._edge_attr = size, edge_size, edge_attr
        # The `x` and `pairs` that a layer vouches for.
        self._checked: tuple[Tensor, Tensor] | None = None
        # The rounds make up for what a scorer does not read.
        self._was_read = False
        # A `DistanceScorer` leaves here the distances behind its scores, and their stretch.
        self._distance: tuple[Tensor, Tensor | None] | None = None
        # Whether the gradient will come from comparing neighbours, which says nothing of scale.
        self._compares = False
        # Whether sizes are counts, and not measures in some unit.
        self._whole = True

    @property
    def size(self) -> Tensor:
        """The number of original nodes in each node, or their `node_weight`, as floats."""
        self._was_read = True
        return self._size()

    @property
    def edge_size(self) -> Tensor:
        """The number of original edges behind each pair, or their `edge_weight`, as floats."""
        self._was_read = True
        return self._edge_size()

    @property
    def edge_attr(self) -> Tensor | None:
        """The mean features of the original edges behind each pair, or None."""
        self._was_read |= self._edge_attr is not None
        return self._edge_attr


class FusedScorer(Module):
    """A scorer that one primitive runs, in the precision of the features."""

    def __init__(self, in_channels: int, hidden_channels: int) -> None:
        super().__init__()
        if in_channels != -1:
            check_positive("in_channels", in_channels or 0)
        check_positive("hidden_channels", hidden_channels or 0)

    def _read(
        self, x: Tensor, pairs: Tensor, context: ScorerContext | None
    ) -> tuple[Tensor, Tensor]:
        """Check what does not come straight from a layer, since the kernels trust their indices."""
        checked = getattr(context, "_checked", None)
        if checked is not None and checked[0] is x and checked[1] is pairs:
            return x, pairs
        from ..graph.adjacency import as_indices

        check_features(x, 2)
        return widen(x), as_indices("pairs", pairs, len(x), x.device)


def weights_of(lin: Linear, x: Tensor) -> list[Tensor]:
    """A layer's weight, and its bias if it has one, in the precision of `x`."""
    if type(lin).forward.__module__ not in _PLAIN:  # a wrapper, such as LoRA's, shows its effect
        inputs = lin.weight.size(1)
        with full_precision(x):
            rows = lin(torch.eye(inputs + 1, inputs).to(lin.weight))
        weights = (rows[:-1] - rows[-1]).T, None if lin.bias is None else rows[-1]
    else:
        if getattr(lin, "_forward_pre_hooks", True):  # pruning and spectral_norm set weights there
            lin(next(lin.parameters()).new_zeros(0, lin.weight.size(1)))
        weights = lin.weight, lin.bias
    return [p if p.dtype == x.dtype else p.to(x.dtype) for p in weights if p is not None]


def _linear(inputs: int, outputs: int) -> Module:
    if inputs != -1:
        return Linear(inputs, outputs)
    from torch_geometric.nn import Linear as LazyLinear

    return LazyLinear(inputs, outputs)


class _Perceptron(FusedScorer):
    def __init__(self, in_channels: int, first_channels: int, *hidden_channels: int) -> None:
        super().__init__(in_channels, hidden_channels[0])
        widths = (-1 if in_channels == -1 else first_channels, *hidden_channels, 1)
        self.lins: Any = torch.nn.ModuleList(map(_linear, widths[:-1], widths[1:]))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights, with which scores start well above 0.5, so that the layer merges."""
        for lin in self.lins:
            lin.reset_parameters()
        with torch.no_grad():
            self.lins[-1].weight *= 0.1
            self.lins[-1].bias.fill_(_INITIAL_LOGIT)

    def _weights(self, x: Tensor, first_channels: int) -> list[Tensor]:
        first = self.lins[0]
        check_tensor("x", x, first.bias.device)
        if isinstance(first.weight, UninitializedParameter):
            first(first.bias.new_zeros(0, first_channels))
            self.reset_parameters()
        return [weight for lin in self.lins for weight in weights_of(lin, x)]


class PairScorer(_Perceptron):
    """The paper's scorer: sigmoid(W₁ relu(W₀[xᵢ|xⱼ] + b₀) + b₁), averaged over both orders.

    It is the default of `DenseMergeConv`. Each node is projected once, and no [edges, hidden]
    tensor is formed in either pass.

    Args:
        in_channels: The width of the features, or -1 to take it from the first input.
        hidden_channels: The width of the hidden layer.
    """

    def __init__(self, in_channels: int, hidden_channels: int = 64) -> None:
        super().__init__(in_channels, 2 * in_channels, hidden_channels)

    def reset_parameters(self) -> None:
        """Draw new weights, with which scores start above 0.5 and fall slowly with distance."""
        super().reset_parameters()
        first, last = self.lins
        with torch.no_grad():
            if not isinstance(first.weight, UninitializedParameter):
                own, other = first.weight.tensor_split(2, dim=1)
                other.copy_(-own)
            first.bias.zero_()  # with random ones, pairs of small features would all tie
            last.weight.uniform_(-0.04 / last.weight.size(1), 0)

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext | None = None) -> Tensor:
        x, pairs = self._read(x, pairs, context)
        weights = self._weights(x, 2 * x.size(1))
        check_channels("x", x.size(1), weights[0].size(1) // 2)
        return ops.pair_scores(x, pairs, weights)


class BoundaryScorer(_Perceptron):
    """A scorer for regions: it reads what differs across a boundary and what lies along it.

    A perceptron with two hidden layers reads |xᵢ − xⱼ|, the mean edge features, and the logarithms
    of the smaller size, the larger size and the boundary length.

    Args:
        in_channels: The width of the node features, or -1 to take it from the first input.
        edge_channels: The width of `edge_attr`. With 0 it is not read.
        hidden_channels: The width of both hidden layers.
    """

    def __init__(self, in_channels: int, edge_channels: int = 0, hidden_channels: int = 32) -> None:
        first_channels = in_channels + edge_channels + 3
        super().__init__(in_channels, first_channels, hidden_channels, hidden_channels)
        self.edge_channels = edge_channels

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext) -> Tensor:
        x, pairs = self._read(x, pairs, context)
        if self.edge_channels == 0:
            edge_attr = x.new_empty(pairs.size(1), 0)
        elif context.edge_attr is None:
            raise ValueError(
                f"`edge_attr` is missing: the scorer reads {self.edge_channels} channels"
            )
        else:
            edge_attr = context.edge_attr
            edge_attr = edge_attr if edge_attr.dim() == 2 else edge_attr[:, None]
            check_channels("edge_attr", edge_attr.size(1), self.edge_channels)
        extra = self.edge_channels + 3
        weights = self._weights(x, x.size(1) + extra)
        check_channels("x", x.size(1), weights[0].size(1) - extra)
        # A quarter of a logarithm keeps sizes up to millions on the scale of the features.
        size, edge_size = (n.to(x).log() / 4 for n in (context.size, context.edge_size))
        edges = pairs.size(1)
        if size.shape != x.shape[:1] or edge_size.shape != (edges,) or edge_attr.size(0) != edges:
            raise ValueError("`context` must have a size per node, and a size and row per pair")
        return ops.boundary_scores(x, pairs, size, edge_size, edge_attr.to(x), weights)


def context_of(graph: Graph) -> ScorerContext:
    nodes, edges = graph.node_weights, graph.edge_weights
    dtype = graph.x.dtype
    context = ScorerContext(
        lambda: nodes.values(dtype), lambda: edges.values(dtype), graph.edge_attr
    )
    context._whole = graph.unit == 1
    return context


def run_scorer(
    scorer: Module,
    x: Tensor,
    pairs: Tensor,
    context: ScorerContext,
    state: dict[str, Tensor] | None = None,
) -> Tensor:
    """Call a scorer in the precision of `x`, which is float32 or better, and check the shape.

    `state` stands in for the parameters and buffers of those names.
    """
    context._checked, swapped = (x, pairs), state or {}
    if not isinstance(scorer, FusedScorer):
        own = dict((*scorer.named_parameters(), *scorer.named_buffers())) | swapped
        narrow = {k: v for k, v in own.items() if v.dtype in (torch.float16, torch.bfloat16)}
        swapped = swapped | {name: tensor.to(x.dtype) for name, tensor in narrow.items()}
    with full_precision(x):
        arguments = (x, pairs, context)
        score = functional_call(scorer, swapped, arguments) if swapped else scorer(*arguments)
    if swapped and state is None and scorer.training:  # BatchNorm, say, has updated wide copies
        for name, buffer in scorer.named_buffers():
            buffer.copy_(swapped.get(name, buffer))
    check_tensor("the scorer's result", score, x.device)
    if score.dim() != 1 or score.size(0) != pairs.size(1):
        raise ValueError(
            f"the scorer must return shape [{pairs.size(1)}], a score per pair, "
            f"not {list(score.shape)}"
        )
    return score.to(x.dtype)
