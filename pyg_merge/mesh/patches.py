"""A first, unlearned merge of faces into a fixed number of patches."""

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data

from ..graph.sparse import contract
from ..nn.merge_pooling import MergePooling
from ..nn.scorers import ScorerContext


class _Compactness(Module):
    """Ward's criterion on positions, plus a price for creases. Rows of `x` are (area, position).

    The unit of area is one patch.
    """

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext) -> Tensor:
        assert context.edge_attr is not None
        first, second = (x[:, 0] * context.size)[pairs] + 1e-12
        distance = (x[pairs[0], 1:] - x[pairs[1], 1:]).square().sum(1)
        crease = 8 * context.edge_attr[:, 0] + context.edge_attr[:, 1]
        return 1 / (1 + 2 * (first * second / (first + second) * (distance + crease)).sqrt())


def patch_graph(faces: Data, num_patches: int) -> Data:
    """Merge a `FaceGraph` into compact patches that end at creases.

    The result is about the same however finely the mesh is divided. It has the mean `x` and
    `edge_attr`, the number of faces in each patch in `node_size`, and each face's patch in
    `label_index`.
    """
    unit = faces.area.sum() / num_patches
    geometry = torch.column_stack([faces.area / unit, faces.pos / unit.sqrt()])
    pool = MergePooling(4, linkage="best", threshold=0.95, scorer=_Compactness())
    hierarchy = pool.hierarchy(geometry, faces.edge_index, edge_attr=faces.edge_attr)
    # Each further piece gets a patch on top, or the loose bits of a scan would use them all up.
    further_pieces = int(hierarchy.cut(num_segments=1).max())
    patch = hierarchy.cut(num_segments=num_patches + further_pieces)
    x, edge_index, _, info = contract(faces.x, faces.edge_index, patch, edge_attr=faces.edge_attr)
    assert info.edge_attr is not None
    length = info.edge_attr[:, 2] * info.edge_size / unit.sqrt()
    edge_attr = torch.column_stack([info.edge_attr[:, :2], length.log1p()])
    return Data(x, edge_index, edge_attr, node_size=info.size, label_index=info.labels)


def patch_labels(y: Tensor, patch: Tensor) -> Tensor:
    """Each annotator's most frequent id [annotators, patches], from ids [annotators, faces]."""
    labels = []
    for row in y.clamp(min=-1):
        ids, index = row.unique(return_inverse=True)
        votes = patch.new_zeros(int(patch.max()) + 1, len(ids))
        votes.index_put_((patch, index), (row >= 0).long(), accumulate=True)
        labels.append(ids[votes.argmax(1)])
    return torch.stack(labels)
