"""Classifying the pixels of noisy 8×8 Voronoi images, with no region labels.

The model is a linear layer, poolings, a linear head, and each pooling's own `unpool`. In the
misleading task, half the channels are strong noise that says nothing of the classes, and the
poolings come first, so that no other layer can hide that noise from them.
"""

import functools

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from benchmarks.drop_in.layers import Pool
from benchmarks.drop_in.training import Result, evaluate, train
from pyg_merge.datasets import Voronoi

WIDTH, CLASSES, STEPS = 32, 32, 1500
SETTINGS = [{"depth": depth, "rate": rate} for depth in (1, 2, 3) for rate in (5e-3, 2e-2)]


class Net(nn.Module):
    def __init__(self, pool: Pool, depth: int, misleading: bool) -> None:
        super().__init__()
        self.encoder = nn.Identity() if misleading else nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, CLASSES)
        self.pools = nn.ModuleList(pool(WIDTH) for _ in range(depth))

    def forward(self, data: Batch) -> tuple[Tensor, int]:
        x, edge_index, batch, undo = self.encoder(data.x), data.edge_index, data.batch, []
        for pool in self.pools:
            x, edge_index, batch, info = pool(x, edge_index, batch)
            undo.append((pool, info))
        x, left = self.head(x), len(x)
        for pool, info in reversed(undo):
            x = pool.unpool(x, info)[0]
        return x, left


@functools.lru_cache(3)
def _batches(count: int, seed: int, misleading: bool) -> list[Batch]:
    images = Voronoi(count, seed=seed, channels=WIDTH // 2 if misleading else WIDTH)
    images.noise = 1.5 if misleading else 2.0
    batches, generator = list(DataLoader(images, 8)), torch.Generator().manual_seed(seed)
    for data in batches:
        data.y = data.classes
        if misleading:
            data.x = torch.cat([data.x, 6 * torch.randn(data.x.shape, generator=generator)], 1)
    return batches


def run(misleading: bool, _: object, pool: Pool, seed: int, depth: int, rate: float) -> Result:
    training, valid, test = (
        _batches(count, 3 * seed + part, misleading)
        for part, count in enumerate((8 * STEPS, 512, 512))
    )
    torch.manual_seed(seed)
    model = Net(pool, depth, misleading)
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    train(model, training, optimizer, CosineAnnealingLR(optimizer, STEPS))
    return Result(evaluate(model, valid)[0], *evaluate(model, test))
