"""What `GraphSegmenter` reads: plain graphs, whose nodes are fragments, and those of domains."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.edge_data import InputEdges
from ..graph.hierarchy import Hierarchy
from ..graph.sparse import SparseInput
from ..nn.transform import edges_of, features_of
from .graph_training import Recipe
from .region_graph import RegionGraph


class DomainGraph(Data):
    """A graph that knows its own fragments. A `Batch` of them is one too."""

    recipe: ClassVar[Recipe]

    def source(self) -> dict[str, Any]:
        """The `neighbors` and `fields` from which a model's file can have such a graph made."""
        raise NotImplementedError

    def regions(self, device: torch.device) -> RegionGraph:
        """Its fragments, with features for the network."""
        raise NotImplementedError

    def untrained_hierarchy(self, device: torch.device) -> Hierarchy:
        """Its merges by a fixed rule."""
        raise NotImplementedError

    def finest(self) -> "DomainGraph":
        """The same with fragments that are as small as they can be."""
        raise NotImplementedError


def read_graph(data: Data, device: torch.device) -> RegionGraph:
    """Check a user's graph or batch, and give it float32 features on `device`."""
    if isinstance(data, DomainGraph):
        return data.regions(device)
    x = features_of(data)
    x = (x[:, None] if x.dim() == 1 else x).detach().to(device, torch.float32)
    batch, attr, edge_weight, node_weight = (
        value.detach().to(device) if isinstance(value, Tensor) else value
        for value in (
            data.batch,
            data.edge_attr,
            data.edge_weight,
            getattr(data, "node_weight", None),
        )
    )
    source = SparseInput.read(
        x, edges_of(data).to(device), batch, None, attr, edge_weight, node_weight
    )
    graph = replace(source.graph, edge_attr=_pair_features(source.edges, x))
    return RegionGraph(graph, source.weights.values(), None, source.batch)


def _pair_features(edges: InputEdges, x: Tensor) -> Tensor:
    """The mean of each pair's two directions, and its magnitude.

    So a feature whose sign follows the direction, such as a relative position, is not lost.
    """
    arcs, count = edges.arcs(directed=False), edges.columns.pairs.size(1)
    if not edges.weighted and arcs.weight is not None and (arcs.weight == 1).all():
        arcs = arcs._replace(weight=None)  # an `adj_t` has to hold some value
    tables = [t.unflatten(0, (count, 2)) for t in (arcs.attr, arcs.weight) if t is not None]
    if arcs.attr is None and edges.pair_attr is not None:  # the input lists each pair once
        tables.insert(0, edges.pair_attr[:, None])
    columns = [part.mean(1).to(x) for both in tables for part in (both, both.abs())]
    return torch.column_stack([x.new_zeros(count, 0), *columns])
