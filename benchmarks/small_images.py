"""Training Linear, ReLU, BatchNorm and one merge on 8×8 images. It runs on release 0.1 too."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pyg_merge import (
    DenseMergeConv,
    MergeSequential,
    SparseSequential,
    equality_loss,
    grid_pairs,
    merge_loss,
    to_sparse,
)
from pyg_merge.datasets import Rectangles, Voronoi

WIDTH, BATCH = 32, 32


@functools.cache
def _small_images(kind: type[Rectangles | Voronoi], noise: float) -> tuple[Tensor, Tensor, Tensor]:
    return kind(2048, noise=noise).dense()


def train(merge: Callable[[], nn.Module], seed: int, steps: int, noise: float = 1.0) -> nn.Module:
    """The sparse model, in `eval()`."""
    x, adj, y = _small_images((Rectangles, Voronoi)[seed % 2], noise)
    torch.manual_seed(seed)
    layers = nn.Linear(32, WIDTH), nn.ReLU(), nn.BatchNorm1d(WIDTH), merge()
    dense = isinstance(layers[-1], DenseMergeConv)
    model = (MergeSequential if dense else SparseSequential)(*layers)
    pairs = torch.cat([grid_pairs((8, 8)) + 64 * image for image in range(BATCH)], dim=1)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3, fused=True)
    for pick in torch.randint(len(x), (steps, BATCH)):
        if dense:
            loss = equality_loss(model(x[pick], adj).eq, y[pick], adj)
        else:
            loss = merge_loss(model(x[pick].flatten(0, 1), pairs).info, y[pick].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return (to_sparse(model) if dense else model).eval()
