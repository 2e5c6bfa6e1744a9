"""The fragments of a mesh: a first, unlearned merge of its faces into compact patches."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ..graph.partition import Partition
from ..graph.sparse import SparseInput
from ..nn.merge_pooling import MergePooling
from ..nn.scorers import ScorerContext
from ..segment.region_graph import RegionGraph


class _Compactness(Module):
    """Ward's criterion on positions, plus a price for creases. The unit of area is one patch."""

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext) -> Tensor:
        assert context.edge_attr is not None
        first, second = context.size[pairs]
        distance = (x[pairs[0]] - x[pairs[1]]).square().sum(1)
        crease = 8 * context.edge_attr[:, 0] + context.edge_attr[:, 1]
        return 1 / (1 + 2 * (first * second / (first + second) * (distance + crease)).sqrt())


def patch_graph(
    faces: Data, num_patches: int, device: torch.device, polygon: Tensor | None = None
) -> RegionGraph:
    """Merge a `FaceGraph` into patches that end at creases, and weigh their area.

    The result is about the same however finely the mesh is divided. The faces that have the same
    number in `polygon` lie in one patch.
    """
    if "area" not in faces or faces.batch is not None:
        raise ValueError("pass one mesh at a time, after the `FaceGraph` transform")
    x, pos, area, edges, attr = (
        faces[key].to(device) for key in ("x", "pos", "area", "edge_index", "edge_attr")
    )
    unit, once = area.sum() / num_patches, edges[0] < edges[1]
    rest = edges[:, once], None, None, attr[once, :2], attr[once, 2] / unit.sqrt(), area / unit
    pool = MergePooling(3, linkage="best", threshold=0.95, scorer=_Compactness())
    inputs: Any = pos / unit.sqrt(), *rest
    node = torch.arange(len(x), device=device)
    if polygon is not None:
        polygons = Partition.from_ids(polygon.to(device))
        whole, node = SparseInput.read(*inputs).graph.contract(polygons), polygons.cluster
        weights = (w.values(x.dtype) for w in (whole.edge_weights, whole.node_weights))
        inputs = whole.x, whole.pairs, None, None, whole.edge_attr, *weights
    hierarchy = pool.hierarchy(*inputs)
    # Each further piece gets a patch on top, or the loose bits of a scan would use them all up.
    further_pieces = len(hierarchy.size) - len(hierarchy.scores) - 1
    patches = Partition.from_ids(hierarchy.cut(num_segments=num_patches + further_pieces)[node])
    graph = SparseInput.read(x, *rest).graph.contract(patches)
    assert graph.edge_attr is not None
    length = graph.edge_weights.values(x.dtype)
    graph = replace(graph, edge_attr=torch.column_stack([graph.edge_attr, length.log1p()]))
    return RegionGraph(graph, patches.cluster.bincount(), patches.cluster)
