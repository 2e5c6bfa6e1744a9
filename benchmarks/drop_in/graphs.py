"""Graph classification. Fold k tests on part k, and picks its epoch on part k + 1."""

import functools
from pathlib import Path

import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphConv, global_add_pool, global_mean_pool

from benchmarks.drop_in.layers import Pool
from benchmarks.drop_in.training import Result, evaluate, train

FOLDS, WIDTH = 10, 64


class SumNet(nn.Module):
    """Two convolutions with BatchNorm, the pooling, two more, and a sum readout after each pair."""

    epochs, batch_size, rate = 15, 32, 3e-3

    def __init__(self, channels: int, classes: int, pool: Pool) -> None:
        super().__init__()
        self.convs = nn.ModuleList(GraphConv(c, WIDTH) for c in (channels, WIDTH, WIDTH, WIDTH))
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in self.convs)
        self.head = nn.Sequential(
            nn.BatchNorm1d(2 * WIDTH),
            nn.Linear(2 * WIDTH, WIDTH),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(WIDTH, classes),
        )
        self.pool = pool(WIDTH)

    def forward(self, data: Batch) -> tuple[Tensor, int]:
        x, edge_index, batch, readouts = data.x, data.edge_index, data.batch, []
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            if depth == 2:
                x, edge_index, batch, _ = self.pool(x, edge_index, batch)
            x = norm(conv(x, edge_index)).relu()
            if depth % 2 == 1:
                readouts.append(global_add_pool(x, batch, data.num_graphs))
        return self.head(torch.cat(readouts, dim=1)), len(x)


class MeanNet(nn.Module):
    """The architecture of PyG's `benchmark/kernel/edge_pool.py`, with four layers."""

    epochs, batch_size, rate = 30, 128, 1e-2

    def __init__(self, channels: int, classes: int, pool: Pool) -> None:
        super().__init__()
        widths = channels, WIDTH, WIDTH, WIDTH
        self.convs = nn.ModuleList(GraphConv(c, WIDTH, aggr="mean") for c in widths)
        self.head = nn.Sequential(
            nn.Linear(4 * WIDTH, WIDTH), nn.ReLU(), nn.Dropout(0.5), nn.Linear(WIDTH, classes)
        )
        self.pool = pool(WIDTH)

    def forward(self, data: Batch) -> tuple[Tensor, int]:
        x, edge_index, batch, readouts = data.x, data.edge_index, data.batch, []
        for depth, conv in enumerate(self.convs):
            if depth == 2:
                x, edge_index, batch, _ = self.pool(x, edge_index, batch)
            x = conv(x, edge_index).relu()
            readouts.append(global_mean_pool(x, batch, data.num_graphs))
        return self.head(torch.cat(readouts, dim=1)), len(x)


@functools.cache
def _parts(folder: Path, name: str) -> list[list[Data]]:
    graphs = list(TUDataset(str(folder / "TU"), name))
    y = [int(graph.y) for graph in graphs]
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(y, y)
    return [[graphs[i] for i in part] for _, part in folds]


def run(name: str, net: type[SumNet | MeanNet], folder: Path, pool: Pool, fold: int) -> Result:
    """The result at the last of the epochs with the best validation accuracy."""
    parts = _parts(folder, name)
    test, valid, *training = parts[fold:] + parts[:fold]
    test, valid = (list(DataLoader(part, 512)) for part in (test, valid))
    graphs = [graph for part in training for graph in part]
    order = torch.Generator().manual_seed(fold)
    loader = DataLoader(graphs, net.batch_size, shuffle=True, drop_last=True, generator=order)
    torch.manual_seed(fold)
    model = net(graphs[0].num_features, max(int(graph.y) for graph in graphs) + 1, pool)
    optimizer = torch.optim.Adam(model.parameters(), net.rate, fused=True)
    schedule, best = CosineAnnealingLR(optimizer, net.epochs * len(loader)), Result(0, 0, 0)
    for _ in range(net.epochs):
        train(model, loader, optimizer, schedule)
        if (validation := evaluate(model, valid)[0]) >= best.validation:
            best = Result(validation, *evaluate(model, test))
    return best
