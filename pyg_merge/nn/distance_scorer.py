"""The default scorer of `MergePooling`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import pad
from torch.nn.parameter import UninitializedParameter
from torch_geometric.nn import Linear

from .. import ops
from ..graph.checks import check_channels, check_positive, check_tensor, extremes
from ..ops.reference.precision import widest
from .scorers import FusedScorer, ScorerContext, weights_of

_TYPICAL = 0.8  # the distance of a typical pair in the first input; at 1 the score is 0.5
_UNLIKE = 1.5  # and its least if no pair is further apart, as with one-hot features
_SCALARS = 3
_FOR_NOW, _FOR_GOOD = 1, 2  # how a unit has been measured


class DistanceScorer(FusedScorer):
    """The default: a learned distance between two clusters' means, in units of their noise.

    A mean of many nodes has little noise, so the same difference counts for more between large
    clusters. The score falls steadily with the distance, and is 0.5 where that is 1. A fresh
    scorer ranks neighbours about as the Euclidean distance does. docs/method.md has the formula.

    The first input with unequal neighbours sets the unit of the features and that of a fractional
    `node_weight`, and the first `edge_attr` those of its channels. They are buffers, and are saved
    with the weights. A trial run, in `eval()` and with no gradients, sets them only until the first
    call of another kind.

    Args:
        in_channels: The width of the features, or -1 to take it from the first input.
        hidden_channels: How many mixtures of channels it learns, besides a gain for each channel.
        edge_channels: How many channels of `edge_attr` have weights of their own. Further ones are
            added to those in turn. With 0, `edge_attr` is not read.

    >>> x = torch.tensor([[0.], [1000.], [2000.], [9000.]])
    >>> pairs = torch.tensor([[0, 1, 2], [1, 2, 3]])
    >>> DistanceScorer(1)(x, pairs) > 0.5
    tensor([ True,  True, False])
    """

    units: Tensor
    size_unit: Tensor
    edge_units: Tensor
    measured: Tensor
    _known: tuple[Tensor | None, list[float]]

    def __init__(
        self, in_channels: int, hidden_channels: int = 16, edge_channels: int = 64
    ) -> None:
        super().__init__(in_channels, hidden_channels)
        check_positive("edge_channels", edge_channels or None)
        self.edge_channels = edge_channels
        self.log_gain: Any = Linear(in_channels, 1, bias=False)
        self.mixing: Any = Linear(in_channels, hidden_channels, bias=False)
        # The scalars of the formula, then a bias and weights for `edge_attr`. They are one tensor,
        # so that DistributedDataParallel finds no unused parameter when there is no `edge_attr`.
        self.coefficients = Parameter(torch.empty(_SCALARS + 1 + edge_channels))
        self.register_buffer("units", torch.empty(2))  # the logarithms of a distance and a norm
        self.register_buffer("size_unit", torch.empty(()))  # the weight that counts as one sample
        self.register_buffer("edge_units", torch.empty(2, edge_channels))  # centres and deviations
        self.register_buffer("measured", torch.empty(2))  # for nodes and for edges
        self.register_load_state_dict_post_hook(_forget)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start again from the Euclidean distance, and take the units from the next input."""
        if not isinstance(self.mixing.weight, UninitializedParameter):
            self._draw()
        self.coefficients.normal_(0, 0.01)[: _SCALARS + 1] = 0
        self.units.zero_()
        self.size_unit.fill_(1)
        self.edge_units[0], self.edge_units[1] = 0, 1
        self.measured.zero_()
        _forget(self)

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext | None = None) -> Tensor:
        x, pairs = self._read(x, pairs, context)
        check_tensor("x", x, self.coefficients.device)
        if isinstance(self.mixing.weight, UninitializedParameter):
            for lin in (self.log_gain, self.mixing):
                lin(self.coefficients.new_zeros(0, x.size(1)))
            self._draw()
        (log_gain,), (mixing,) = weights_of(self.log_gain, x), weights_of(self.mixing, x)
        check_channels("x", x.size(1), mixing.size(1))
        size = x.new_ones(len(x)) if context is None else context.size.to(x)
        attr = None if context is None or self.edge_channels == 0 else context.edge_attr
        if size.shape != x.shape[:1] or (attr is not None and len(attr) != pairs.size(1)):
            raise ValueError("`context` must have a size per node, and a row per pair")
        if not self._is_measured(0):
            typical, whole = _typical(size.detach()), getattr(context, "_whole", True)
            self.size_unit.fill_(1 if whole else typical)
            self._measure_nodes(x.detach(), pairs, typical if whole else 1.0)
        size = size / self.size_unit.to(x.dtype)
        coefficients = self.coefficients.to(x.dtype)
        stretch = None if attr is None else self._stretch(attr.to(x), coefficients[_SCALARS:])
        scalars = coefficients[:_SCALARS]
        if getattr(context, "_compares", False):  # Adam would follow their rounding errors
            scalars = torch.cat([scalars[:2].detach(), scalars[2:]])
        units, weights = self.units.to(x.dtype, copy=True), [log_gain, mixing, scalars]
        score, distance, _ = ops.distance_scores(x, pairs, size, stretch, units, weights)
        if context is not None:
            context._distance = distance, stretch
        return score

    @torch.no_grad()
    def _draw(self) -> None:
        self.log_gain.weight.zero_()
        self.mixing.weight.normal_(0, 0.1)  # at 0 it would have no gradient

    def _is_measured(self, which: int) -> bool:
        """The buffer is read only until it says so, since a GPU would have to be waited for."""
        needed, (buffer, known) = _FOR_NOW if self._on_trial() else _FOR_GOOD, self._known
        return (buffer is self.measured and known[which] >= needed) or self._ask()[which] >= needed

    @torch.compiler.disable
    def _ask(self) -> list[float]:
        self._known = self.measured, self.measured.ceil().tolist()  # an average may not be whole
        return self._known[1]

    def _mark(self, which: int) -> None:
        self.measured[which] = _FOR_NOW if self._on_trial() else _FOR_GOOD
        self._ask()

    def _on_trial(self) -> bool:
        return not self.training and not torch.is_grad_enabled()

    @torch.compiler.disable
    def _measure_nodes(self, x: Tensor, pairs: Tensor, size: Tensor | float) -> None:
        """Take a typical distance and norm from the pairs that differ, at one `size` for all."""
        if not (x.numel() and (top := max(map(abs, extremes(x))))):
            return
        # With these weights, the spread is the sum of the squared norms, in units of `top`.
        zeros, units = x.new_zeros(1, x.size(1)), x.new_full((2,), math.log(top))
        weights = [zeros, zeros, x.new_tensor([0, 0, 100])]
        sizes = torch.ones_like(x[:, 0]) * size
        _, distance, spread = ops.distance_scores(x, pairs, sizes, None, units, weights)
        apart = ops.flatnonzero(distance > 0)
        if len(apart) > 0:
            # Where most pairs are equal, the others are boundaries, and must score low.
            norm, least = spread[apart].sqrt(), _TYPICAL * (len(distance) / len(apart)) ** 0.5
            distance = distance[apart] * norm
            median = distance.median()
            typical = median / max(least, _UNLIKE if median > 0.999 * distance.max() else 0)
            self.units.copy_(torch.stack([typical, norm.median()]).log() + units)
            self._mark(0)

    def _stretch(self, attr: Tensor, coefficients: Tensor) -> Tensor:
        """A factor on each pair's distance. It stays above 1/2, where scores would tie at 1."""
        attr = attr if attr.dim() == 2 else attr[:, None]
        if attr.size(1) > self.edge_channels:
            attr = pad(attr, (0, -attr.size(1) % self.edge_channels))
            attr = attr.unflatten(1, (-1, self.edge_channels)).sum(1)
        width = attr.size(1)
        if attr.numel() and not self._is_measured(1):
            deviation, centre = torch.std_mean(attr.detach(), dim=0, correction=0)
            deviation = deviation.where(deviation > 1e-5 * centre.abs(), centre.abs().clamp(min=1))
            self.edge_units[:, :width] = torch.stack([centre, deviation])
            self._mark(1)
        centre, deviation = self.edge_units[:, :width].to(attr, copy=True)
        terms = (attr - centre) * (coefficients[1 : 1 + width] / deviation)
        # A matrix-vector product would round a row by its position, which breaks ties.
        logit = terms.sum(1, dtype=widest(attr)).to(attr.dtype) + coefficients[0]
        return (1 + (2 * logit).clamp(max=30).exp()) / 2


def _typical(size: Tensor) -> Tensor | float:
    """The median weight of the nodes that have any to speak of."""
    return size[size >= 1e-3 * size.mean()].median() if len(size) else 1.0


def _forget(scorer: DistanceScorer, *_: object) -> None:
    scorer._known = None, []
