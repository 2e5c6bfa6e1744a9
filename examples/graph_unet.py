"""A graph U-Net: pool twice, and undo each pooling on the way up.

    python examples/graph_unet.py [--cora]

It classifies the pixels of noisy generated images. With `--cora`, PyG downloads Cora, and it
classifies those papers.
"""

from typing import Annotated

import torch
import typer
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv
from tqdm import trange

from pyg_merge import MergePooling
from pyg_merge.datasets import Voronoi


class UNet(nn.Module):
    def __init__(self, channels: int, classes: int, width: int = 32, depth: int = 2) -> None:
        super().__init__()
        self.first, self.head = GCNConv(channels, width), nn.Linear(width, classes)
        self.pools = nn.ModuleList(MergePooling(width) for _ in range(depth))
        self.down = nn.ModuleList(GCNConv(width, width) for _ in range(depth))
        self.up = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(depth))
        self.dropout = nn.Dropout(0.3)

    def forward(self, x: Tensor, edge_index: Tensor) -> tuple[Tensor, list[int]]:
        """The logits of each node, and the number of nodes at each level."""
        x, levels, info = self.first(x, edge_index).relu(), [], None
        weight = torch.ones_like(edge_index[0], dtype=x.dtype)
        for pool, conv in zip(self.pools, self.down, strict=True):
            pooled, edge_index, _, info = pool(x, edge_index, info=info, edge_weight=weight)
            levels.append((pool, info, x))
            weight = info.edge_weight  # the sum over the edges between two clusters
            x = pooled + conv(self.dropout(pooled), edge_index, weight).relu()
        nodes = [*(len(skip) for _, _, skip in levels), len(x)]
        for lin, (pool, info, skip) in zip(self.up, reversed(levels), strict=True):
            x, _, _ = pool.unpool(x, info)  # this is where the loss teaches the partition
            x = lin(self.dropout(torch.cat([x, skip], dim=1))).relu()
        return self.head(x), nodes


def images(count: int) -> Data:
    """One graph of many images, of which the last quarter is for testing."""
    data = Batch.from_data_list(list(Voronoi(count)))
    test = data.batch >= count * 3 // 4
    return Data(data.x, data.edge_index, y=data.classes, train_mask=~test, test_mask=test)


def main(
    cora: Annotated[bool, typer.Option(help="Download Cora, and use that.")] = False,
    device: str = "cpu",
    quick: Annotated[bool, typer.Option(help="A short, small run.")] = False,
) -> None:
    torch.manual_seed(0)
    data = Planetoid("results/Planetoid", "Cora")[0] if cora else images(8 if quick else 400)
    data = data.to(device)
    model = UNet(data.num_features, int(data.y.max()) + 1).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in trange(2 if quick else 150, desc="Training"):
        optimizer.zero_grad()
        logits, _ = model(data.x, data.edge_index)
        nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    with torch.no_grad():
        logits, nodes = model.eval()(data.x, data.edge_index)
    right = (logits.argmax(1) == data.y)[data.test_mask]
    print(f"Test accuracy {right.float().mean():.3f}; nodes by level {nodes}")


if __name__ == "__main__":
    typer.run(main)
