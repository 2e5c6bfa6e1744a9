"""A U-Net on Cora's public split. It has no skip connections, which would hide a bad pooling."""

import functools
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv

from benchmarks.drop_in.layers import Pool
from benchmarks.drop_in.training import Result

WIDTH, EPOCHS = 32, 100


class UNet(nn.Module):
    """A convolution before each of two poolings, one at the bottom, and one after each unpool."""

    def __init__(self, channels: int, classes: int, pool: Pool) -> None:
        super().__init__()
        self.down = nn.ModuleList(GCNConv(c, WIDTH) for c in (channels, WIDTH, WIDTH))
        self.up = nn.ModuleList(GCNConv(WIDTH, c) for c in (WIDTH, classes))
        self.pools = nn.ModuleList(pool(WIDTH) for _ in self.up)

    def forward(self, data: Data) -> tuple[Tensor, int]:
        edge_index, batch, undo = data.edge_index, torch.zeros_like(data.y), []
        words = data.x.clone()
        dropout(words.values(), 0.5, self.training, inplace=True)
        x = self.down[0](words, edge_index).relu()
        for pool, conv in zip(self.pools, self.down[1:], strict=True):
            x, edge_index, batch, info = pool(x, edge_index, batch)
            x = conv(dropout(x, 0.5, self.training), edge_index).relu()
            undo.append((pool, info))
        left = len(x)
        for conv, (pool, info) in zip(self.up, reversed(undo), strict=True):
            x, edge_index, _ = pool.unpool(x.relu(), info)
            x = conv(x, edge_index)
        return x, left


@functools.cache
def _cora(folder: Path) -> Data:
    data = Planetoid(str(folder / "Planetoid"), "Cora")[0]
    data.x = data.x.to_sparse_csr()
    return data


def run(folder: Path, pool: Pool, seed: int) -> Result:
    """The result at the last of the epochs with the best validation accuracy."""
    data, best = _cora(folder), Result(0, 0, 0)
    torch.manual_seed(seed)
    model = UNet(data.num_features, int(data.y.max()) + 1, pool)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(EPOCHS):
        optimizer.zero_grad()
        cross_entropy(model.train()(data)[0][data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            logits, left = model.eval()(data)
        right = (logits.argmax(1) == data.y).float()
        if (validation := right[data.val_mask].mean().item()) >= best.validation:
            best = Result(validation, right[data.test_mask].mean().item(), left / data.num_nodes)
    return best
