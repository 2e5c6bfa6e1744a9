"""What every domain makes of its input: fragments, their contacts, and the way back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..graph.graph import Graph, mean_rows
from ..graph.regions import RegionTable
from ..graph.weights import Weights


class RegionGraph(NamedTuple):
    """The fragments of one input.

    Its `graph` holds exact weights and the means over them, so parts combine in any order.
    """

    graph: Graph
    size: Tensor
    """What each fragment counts towards `min_size`."""
    leaves: Tensor | NDArray[np.int32] | None = None
    """The fragment of each pixel or face, or None if each node is a fragment."""
    batch: Tensor | None = None


class Labelled(NamedTuple):
    """Fragments, and how much each one overlaps each true region."""

    graph: Graph
    truth: RegionTable


class Contacts(NamedTuple):
    """Places where two fragments meet, with a length and a mean row of features for each."""

    pairs: Tensor
    length: Tensor
    attr: Tensor

    @classmethod
    def combine(cls, parts: Sequence["Contacts"], num_fragments: int) -> "Contacts":
        """Pool the contacts of each two fragments, in either order, into one canonical pair."""
        pairs, length, attr = (
            torch.cat(field, dim)
            for field, dim in zip(zip(*parts, strict=True), (1, 0, 0), strict=True)
        )
        fragments = torch.arange(num_fragments, device=pairs.device)
        pairs, total, pair = ops.quotient(pairs, fragments, num_fragments, length)
        return cls(pairs, total, mean_rows(attr, pair, length, len(total)))


def batch_of(examples: Sequence[Labelled]) -> Labelled:
    """Several examples as one graph."""
    graphs, truths = zip(*examples, strict=True)
    starts = np.cumsum([0, *(graph.num_nodes for graph in graphs[:-1])]).tolist()
    pairs = torch.cat([g.pairs + start for g, start in zip(graphs, starts, strict=True)], dim=1)
    nodes = Weights.join([graph.node_weights for graph in graphs])
    edges = Weights.join([graph.edge_weights for graph in graphs])
    x, attr = torch.cat([g.x for g in graphs]), torch.cat([g.edge_attr for g in graphs])
    graph = Graph(x, pairs, nodes.counts, edges.counts, attr, unit=nodes.unit, edge_unit=edges.unit)
    return Labelled(graph, RegionTable.join(truths))
