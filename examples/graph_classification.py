"""An ordinary PyG graph classifier with our pooling swapped in, sparse and dense.

    python examples/graph_classification.py [--dataset PROTEINS]

Without `--dataset` it tells generated chains of rings from chains of stars. With it, PyG downloads
that TU dataset.
"""

from typing import Annotated

import torch
import typer
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import DenseGraphConv, GraphConv, global_mean_pool
from torch_geometric.utils import to_dense_adj, to_dense_batch, to_undirected
from tqdm import trange

from pyg_merge import DenseMergeConv, MergePooling


class SparseNet(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = GraphConv(channels, 32), GraphConv(32, 32)
        self.pool = MergePooling(32)  # was EdgePooling(32)
        self.head = nn.Linear(32, classes)

    def forward(self, data: Batch) -> Tensor:
        x = self.conv1(data.x, data.edge_index).relu()
        x, edge_index, batch, _ = self.pool(x, data.edge_index, data.batch)
        x = self.conv2(x, edge_index).relu()
        return self.head(global_mean_pool(x, batch, data.num_graphs))


class DenseNet(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = DenseGraphConv(channels, 32), DenseGraphConv(32, 32, aggr="mean")
        self.merge = DenseMergeConv(32)  # in place of dense_diff_pool and its assignment network
        self.head = nn.Linear(32, classes)

    def forward(self, data: Batch) -> Tensor:
        (x, mask), adj = (
            to_dense_batch(data.x, data.batch),
            to_dense_adj(data.edge_index, data.batch),
        )
        x = self.conv1(x, adj, mask).relu()
        x, adj, _ = self.merge(x, adj, mask)
        x = self.conv2(x, adj, mask).relu()
        return self.head(x.sum(1) / mask.sum(1, keepdim=True))


def chain(of_rings: bool) -> Data:
    """Three to five linked groups of five nodes, with noisy constant features."""
    group = [[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]] if of_rings else [[0, 0, 0, 0], [1, 2, 3, 4]]
    starts = torch.arange(int(torch.randint(3, 6, ()))) * 5
    edges = [torch.tensor(group) + start for start in starts] + [
        torch.stack([starts[:-1], starts[1:]])
    ]
    x = 1 + 0.3 * torch.randn(5 * len(starts), 4)
    return Data(x, to_undirected(torch.cat(edges, dim=1)), y=torch.tensor([int(of_rings)]))


def main(
    dataset: Annotated[str | None, typer.Option(help="A TU dataset with node labels.")] = None,
    device: str = "cpu",
    quick: Annotated[bool, typer.Option(help="One epoch.")] = False,
) -> None:
    torch.manual_seed(0)
    if dataset is None:
        graphs = [chain(i % 2 == 0) for i in range(500)]
    else:
        graphs = list(TUDataset("results/TU", dataset).shuffle())
    test, train = graphs[: len(graphs) // 5], graphs[len(graphs) // 5 :]
    for net in (SparseNet, DenseNet):
        model = net(graphs[0].num_features, max(int(g.y) for g in graphs) + 1).to(device)
        optimizer = torch.optim.Adam(model.parameters(), 5e-3)
        for _ in trange(1 if quick else 20, desc=net.__name__):
            for data in DataLoader(train, 32, shuffle=True):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(data.to(device)), data.y).backward()
                optimizer.step()
        with torch.no_grad():
            model.eval()
            right = sum(
                int((model(d.to(device)).argmax(1) == d.y).sum()) for d in DataLoader(test, 32)
            )
        print(f"{net.__name__}: test accuracy {right / len(test):.2f}")


if __name__ == "__main__":
    typer.run(main)
