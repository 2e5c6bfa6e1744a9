"""Generated boundary maps, as a network gives them for packed cells."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch.nn import functional as F


def foam(
    shape: Sequence[int] = (64, 64, 64), seed: int = 0, width: float = 28.0
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """Draw warped cells about `width` wide, in 2-D or 3-D. Their walls have holes, and noise.

    Returns the chance of a boundary at each pixel, and the cells, which are numbered from 1.

    >>> boundaries, cells = foam((40, 60), seed=1)
    >>> boundaries.shape, bool(cells.max() > 1)
    ((40, 60), True)
    """
    rng, rank = np.random.default_rng(seed), len(shape)

    def noise(grain: float) -> NDArray[np.float32]:
        coarse = rng.standard_normal([int(n / grain) + 2 for n in shape], np.float32)
        mode = "bilinear" if rank == 2 else "trilinear"
        return F.interpolate(torch.from_numpy(coarse)[None, None], tuple(shape), mode=mode)[
            0, 0
        ].numpy()

    count = max(round(np.prod(shape) / width**rank), 2)
    tree, warp = KDTree(rng.random((count, rank)) * shape), [noise(width) for _ in shape]
    cells, wall = np.empty(shape, np.int32), np.empty(shape, np.float32)
    step = max(2**20 // cells[0].size, 1)
    for start in range(0, shape[0], step):
        part = slice(start, start + step)
        places = np.indices(cells[part].shape) + 0.15 * width * np.stack(
            [way[part] for way in warp]
        )
        places[0] += start
        distance, nearest = tree.query(np.moveaxis(places, 0, -1), 2)
        cells[part], wall[part] = nearest[..., 0] + 1, np.exp(-(np.diff(distance)[..., 0] ** 2) / 8)
    logit = wall * (5.5 + 2 * noise(6)) - 3 + noise(4) + 0.3 * noise(1.5)
    return torch.from_numpy(logit).sigmoid().numpy(), cells
