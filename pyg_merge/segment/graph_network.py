"""The network that describes the nodes and edges of any graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleDict, ModuleList, ReLU, Sequential

from .. import ops
from ..graph.graph import Graph
from ..ops import pick

NODE_CHANNELS = 16
EDGE_CHANNELS = 9
"""The chance of a boundary, and then features to be averaged along it."""
SMOOTHINGS = (0, 1, 3)
"""A pair's distance is taken after each of these further averagings over neighbours."""


class GraphNetwork(Module):
    """GraphSAGE layers for the nodes, and a perceptron on the two ends of each pair.

    Inputs are standardised as `measure` found them, so their scale does not matter. The chance of
    a boundary starts as a function of the distance between a pair's rows.
    """

    mean: Tensor
    deviation: Tensor
    edge_mean: Tensor
    edge_deviation: Tensor
    typical: Tensor

    def __init__(self, channels: int, edge_channels: int, width: int, num_layers: int) -> None:
        super().__init__()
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
        self.edge_mean, self.edge_deviation = _moments(self._edge_inputs(graph))
        weights = graph.node_weights, graph.edge_weights
        self.typical = torch.stack([w.values(torch.float32).mean() for w in weights])

    def is_measured(self) -> bool:
        """Whether it has met training data."""
        return bool((self.deviation != 1).any())

    def forward(self, graph: Graph) -> Graph:
        ones = ops.ones(graph.num_nodes, graph.x.device)
        x = self.embed(standard := (graph.x - self.mean) / self.deviation)
        for norm, conv in zip(self.norms, self.convs, strict=True):
            # PyG's SAGEConv would hold a row per edge.
            mean, count = ops.neighbor_mean(own := norm(x), graph.pairs, ones)
            others = mean + (mean - own) / (count - 1).clamp(min=1)[:, None]
            x = x + conv.lin_l(others * (count > 1)[:, None]) + conv.lin_r(own)
        x = self.nodes(x) + self.skip(standard)
        inputs = self._edge_inputs(graph).sub_(self.edge_mean).div_(self.edge_deviation)
        parts = [x.new_zeros(0, EDGE_CHANNELS)]
        for chunk in ops.chunks(graph.num_edges, 4 * NODE_CHANNELS, x.device):
            u, v = (pick(x, ends) for ends in graph.pairs[:, chunk])
            out = self.edges(torch.cat([u + v, (u - v).abs(), inputs[chunk]], dim=1))
            prior = inputs[chunk, -len(SMOOTHINGS) :].mean(1, keepdim=True)
            parts.append(torch.cat([(out[:, :1] + prior).sigmoid(), out[:, 1:]], 1))
        node, edge = self.typical.tolist()
        units = {"unit": graph.unit / node, "edge_unit": graph.edge_unit / edge}
        return replace(graph, x=x, edge_attr=torch.cat(parts), **units)

    def _edge_inputs(self, graph: Graph) -> Tensor:
        assert graph.edge_attr is not None
        x, ones, columns = graph.x / self.deviation, torch.ones_like(graph.size), [graph.edge_attr]
        for count in SMOOTHINGS:
            for _ in range(count):
                x = ops.neighbor_mean(x, graph.pairs, ones)[0]
            columns.append((ops.euclidean(x, graph.pairs) + 0.1).log())
        return torch.column_stack(columns)


def _moments(rows: Tensor) -> Sequence[Tensor]:
    """The mean and the deviation of each column. A constant one takes the others' deviation."""
    deviation, mean = torch.std_mean(rows.double(), dim=0, correction=0)
    varies = deviation > 1e-6 * mean.abs()
    usual = deviation[varies].median() if varies.any() else 1.0
    return mean.float(), deviation.where(varies, mean.abs().clamp(min=usual)).float()
