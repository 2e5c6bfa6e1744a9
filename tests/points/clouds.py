"""Generated clouds."""

import numpy as np
import torch
from torch_geometric.data import Data


def corner(seed, count=3000):
    """A floor and two walls, with the number of each point's plane in `y`."""
    rng = np.random.default_rng(seed)
    pos, y = rng.random((count, 3)), rng.integers(3, size=count)
    pos[np.arange(count), y] = rng.normal(0, 0.001, count)
    return Data(pos=torch.tensor(pos), y=torch.tensor(y))


def carpet(seed, count=2500, regions=6):
    """A flat cloud. Its first channel shows the regions, and two louder ones show other cells."""
    rng = np.random.default_rng(seed)
    pos = rng.random((count, 3)) * [1, 1, 0.002]

    def cells():
        return np.linalg.norm(pos[:, None, :2] - rng.random((regions, 2)), axis=2).argmin(1)

    y, other = cells(), cells()
    x = np.column_stack([rng.permutation(regions)[ids] for ids in (y, other, other)])
    x = 20 + 40 * x + rng.normal(0, 2, x.shape)
    return Data(pos=torch.tensor(pos), x=torch.tensor(x).float(), y=torch.tensor(y))


def save_ply(path, columns, **options):
    from plyfile import PlyData, PlyElement

    rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
    PlyData([PlyElement.describe(rows, "vertex")], **options).write(path)
    return path


def columns_of(cloud):
    columns = dict(zip("xyz", cloud.pos.numpy().T, strict=True))
    if cloud.x is not None:
        columns |= zip(("red", "green", "blue"), cloud.x.numpy().T.astype("u1"), strict=True)
    return columns | {"label": cloud.y.numpy().astype("i4")}
