"""The network that describes the nodes and edges of any graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleDict, ModuleList, ReLU, Sequential

from .. import ops
from ..graph.graph import Graph
from ..ops import pick
from ..ops.reference.pages import fresh

NODE_CHANNELS = 16
EDGE_CHANNELS = 9
"""The chance of a boundary, and then features to be averaged along it."""
SMOOTHINGS = (0, 1, 3)
"""A pair's distance is taken after each of these further averagings over neighbours."""
_ROWS = 1 << 14


class GraphNetwork(Module):
    """GraphSAGE layers for the nodes, and a perceptron on the two ends of each pair.

    Inputs are standardised as `measure` found them, so their scale does not matter, and then held
    within `bound`. The chance of a boundary starts as a function of the distance between a pair's
    rows.
    """

    mean: Tensor
    deviation: Tensor
    edge_mean: Tensor
    edge_deviation: Tensor
    typical: Tensor

    def __init__(
        self, channels: int, edge_channels: int, width: int, num_layers: int, bound: float = inf
    ) -> None:
        super().__init__()
        self.bound = bound
        for prefix, count in (("", channels), ("edge_", edge_channels + len(SMOOTHINGS))):
            self.register_buffer(f"{prefix}mean", torch.zeros(count))
            self.register_buffer(f"{prefix}deviation", torch.ones(count))
        self.register_buffer("typical", torch.ones(2))  # the weight of a node and of an edge
        self.embed = Sequential(Linear(channels, width), ReLU(), Linear(width, width))
        self.norms = ModuleList(Sequential(LayerNorm(width), ReLU()) for _ in range(num_layers))
        self.convs: Any = ModuleList(
            ModuleDict({"lin_l": Linear(width, width), "lin_r": Linear(width, width, bias=False)})
            for _ in range(num_layers)
        )
        self.nodes = Sequential(LayerNorm(width), ReLU(), Linear(width, NODE_CHANNELS))
        self.skip = Linear(channels, NODE_CHANNELS, bias=False)
        torch.nn.init.orthogonal_(self.skip.weight)
        self.edges = Sequential(
            Linear(2 * NODE_CHANNELS + edge_channels + len(SMOOTHINGS), width),
            ReLU(),
            Linear(width, EDGE_CHANNELS),
        )

    @torch.no_grad()
    def measure(self, graph: Graph) -> None:
        self.mean, self.deviation = _moments(graph.x)
        self.edge_mean, self.edge_deviation = _moments(torch.column_stack(self._edge_inputs(graph)))
        weights = graph.node_weights, graph.edge_weights
        self.typical = torch.stack([w.values(torch.float32).mean() for w in weights])

    def is_measured(self) -> bool:
        """Whether it has met training data. Standardised features leave `deviation` as it was."""
        return bool((self.deviation != 1).any() or self.edge_mean.any())

    def forward(self, graph: Graph) -> Graph:
        ones = ops.ones(graph.num_nodes, graph.x.device)
        x = _by_rows(lambda rows: self.embed(self._standard(rows)), graph.x)
        for norm, conv in zip(self.norms, self.convs, strict=True):
            # PyG's SAGEConv would hold a row per edge.
            mean, count = ops.neighbor_mean(own := _by_rows(norm, x), graph.pairs, ones)
            x = _by_rows(partial(_convolve, conv), x, own, mean, count)
            del own, mean
        x = _by_rows(lambda h, rows: self.nodes(h) + self.skip(self._standard(rows)), x, graph.x)

        def describe(first: Tensor, second: Tensor, *columns: Tensor) -> Tensor:
            u, v = pick(x, first), pick(x, second)
            inputs = (torch.column_stack(columns) - self.edge_mean) / self.edge_deviation
            inputs = inputs.clamp_(-self.bound, self.bound)
            out = self.edges(torch.cat([u + v, (u - v).abs(), inputs], dim=1))
            prior = inputs[:, -len(SMOOTHINGS) :].mean(1, keepdim=True)
            return torch.cat([(out[:, :1] + prior).sigmoid(), out[:, 1:]], 1)

        edge_attr = _by_rows(describe, *graph.pairs, *self._edge_inputs(graph))
        node, edge = self.typical.tolist()
        units = {"unit": graph.unit / node, "edge_unit": graph.edge_unit / edge}
        return replace(graph, x=x, edge_attr=edge_attr, **units)

    def _standard(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.deviation).clamp_(-self.bound, self.bound)

    def _edge_inputs(self, graph: Graph) -> list[Tensor]:
        assert graph.edge_attr is not None
        x, ones, columns = graph.x / self.deviation, torch.ones_like(graph.size), [graph.edge_attr]
        for count in SMOOTHINGS:
            for _ in range(count):
                x = ops.neighbor_mean(x, graph.pairs, ones)[0]
            columns.append((ops.euclidean(x, graph.pairs) + 0.1).log())
        return columns


def _convolve(conv: Any, x: Tensor, own: Tensor, mean: Tensor, count: Tensor) -> Tensor:
    others = mean + (mean - own) / (count - 1).clamp(min=1)[:, None]
    return x + conv.lin_l(others * (count > 1)[:, None]) + conv.lin_r(own)


def _by_rows(function: Callable[..., Tensor], *tables: Tensor) -> Tensor:
    """`function` of the tables' rows, in chunks that stay in the cache if no gradient is due."""
    count, out = len(tables[0]), None
    if torch.is_grad_enabled() or count <= _ROWS:
        return function(*tables)
    for chunk in ops.chunks(count, 4 * NODE_CHANNELS, tables[0].device):
        rows = function(*(table[chunk] for table in tables))
        out = fresh([count, rows.size(1)], rows.dtype, rows.device) if out is None else out
        out[chunk] = rows
    assert out is not None
    return out


def _moments(rows: Tensor) -> Sequence[Tensor]:
    """The mean and the deviation of each column. A constant one takes the others' deviation."""
    deviation, mean = torch.std_mean(rows.double(), dim=0, correction=0)
    varies = deviation > 1e-6 * mean.abs()
    usual = deviation[varies].median() if varies.any() else 1.0
    return mean.float(), deviation.where(varies, mean.abs().clamp(min=usual)).float()
