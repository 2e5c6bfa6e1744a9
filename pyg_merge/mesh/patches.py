"""The fragments of a mesh: a first, unlearned merge of its faces into compact patches."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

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


def patch_graph(faces: Data, num_patches: int, device: torch.device) -> RegionGraph:
    """Merge a `FaceGraph` into patches that end at creases, and weigh their area.

    The result is about the same however finely the mesh is divided.
    """
    x, pos, area, edges, attr = (
        faces[key].to(device) for key in ("x", "pos", "area", "edge_index", "edge_attr")
    )
    unit, once = area.sum() / num_patches, edges[0] < edges[1]
    rest = edges[:, once], None, None, attr[once, :2], attr[once, 2] / unit.sqrt(), area / unit
    pool = MergePooling(3, linkage="best", threshold=0.95, scorer=_Compactness())
    hierarchy = pool.hierarchy(pos / unit.sqrt(), *rest)
    # Each further piece gets a patch on top, or the loose bits of a scan would use them all up.
    further_pieces = len(x) - len(hierarchy.scores) - 1
    patches = hierarchy.partition(num_segments=num_patches + further_pieces)
    graph = SparseInput.read(x, *rest).graph.contract(patches)
    assert graph.edge_attr is not None
    length = graph.edge_weights.values(x.dtype)
    graph = replace(graph, edge_attr=torch.column_stack([graph.edge_attr, length.log1p()]))
    return RegionGraph(graph, patches.cluster.bincount(), patches.cluster)
