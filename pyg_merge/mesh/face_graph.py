"""The face graph of a triangle mesh, as a PyG transform."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import to_undirected

from ..graph.checks import as_ids, check_finite, check_tensor, require
from ..points.precision import check_precision
from .descriptors import NUM_DESCRIPTORS, describe
from .surface import Floats, Ints, Surface


class FaceGraph(BaseTransform):
    """Turn a mesh with `pos` [V, 3] and `face` [3, F] into a graph with a node for each face.

    Node i is face i, and faces that share an edge are adjacent. Coincident vertices are welded
    and the winding is repaired first. A face that repeats another, or repeats a vertex, copies
    the features of one that it touches and hangs on it by an edge of no length.

    Lengths are in units of the mesh's root mean square radius. The result has:

    - `x` [F, FaceGraph.num_features]: shape descriptors that ignore pose and scale.
    - `edge_index` [2, E]: both directions, sorted.
    - `edge_attr` [E, 3]: the concave and the convex part of the dihedral angle, in radians, of
      which at least one is 0, and the length of the shared edge.
    - `pos` [F, 3] and `area` [F]: each face's centre, from the mesh's centre, and its area.

    Other attributes, such as labels of faces in `y`, are kept as they are.

    >>> corners = torch.cat([torch.zeros(1, 3), torch.eye(3)])
    >>> face = torch.tensor([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]).T
    >>> FaceGraph()(Data(pos=corners, face=face))
    Data(pos=[4, 3], x=[4, 52], edge_index=[2, 12], edge_attr=[12, 3], area=[4])
    """

    num_features = NUM_DESCRIPTORS
    num_edge_features = 3

    def forward(self, data: Data) -> Data:
        surface = Surface.from_triangles(*_read_mesh(data))
        proxy, device = surface.proxy, data.pos.device

        def floats(values: Floats) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float32, device=device)

        def per_face(values: Floats) -> Tensor:
            return floats(np.where(proxy[:, None] >= 0, values[proxy], 0))

        area = np.zeros(len(proxy))
        area[surface.kept] = surface.area
        spare = np.setdiff1d(np.flatnonzero(proxy >= 0), surface.kept)
        pairs = np.hstack(
            [surface.kept[surface.pairs], [spare, surface.kept[proxy[spare]]], surface.litter]
        )
        attr = np.column_stack([surface.angle, -surface.angle, surface.length]).clip(min=0)
        attr = np.pad(attr, [(0, pairs.shape[1] - len(attr)), (0, 0)])

        del data.face, data.num_nodes
        data.x, data.pos = per_face(describe(surface)), per_face(surface.centre)
        data.edge_index, data.edge_attr = to_undirected(
            torch.as_tensor(pairs, device=device), floats(attr), len(proxy)
        )
        data.area = floats(area)
        return data


def _read_mesh(data: Data) -> tuple[Floats, Ints]:
    pos = data.pos
    check_tensor("pos", pos)
    face = as_ids("face", data.face, pos.device)
    if data.batch is not None:
        raise ValueError("`data` is a batch: transform each mesh, and then batch the graphs")
    if pos.dim() != 2 or pos.size(1) != 3:
        raise ValueError(f"`pos` must have shape [vertices, 3], not {list(pos.shape)}")
    if face.dim() != 2 or face.size(0) != 3 or face.size(1) == 0:
        raise ValueError(
            f"`face` must have shape [3, faces], with at least one face, not {list(face.shape)}"
        )
    require(((face >= 0) & (face < len(pos))).all(), "`face` names a vertex that `pos` lacks")
    check_finite("pos", pos[face])
    points, faces = pos.detach().cpu().double().numpy(), face.T.cpu().numpy()
    corners = points[faces[:: len(faces) // 10_000 + 1]]
    check_precision(corners[:, 0], np.median(np.ptp(corners, axis=1).max(axis=1)))
    return points, faces
