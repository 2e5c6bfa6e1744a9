"""The pooling layers, called as `EdgePooling` is. Only `ratio=0.6` departs from the defaults."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch_geometric.nn import EdgePooling

from pyg_merge import MergePooling

Pool = Callable[[int], nn.Module]


class NoPooling(nn.Module):
    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> tuple[Any, ...]:
        return x, edge_index, batch, (edge_index, batch)

    def unpool(self, x: Tensor, info: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        return x, *info


class Tgp(nn.Module):
    """A pooler of torch-geometric-pool."""

    def __init__(self, name: str, **options: int) -> None:
        from tgp.poolers import get_pooler

        super().__init__()
        self.pooler = get_pooler(name, **options)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> tuple[Any, ...]:
        out = self.pooler(x=x, adj=edge_index, batch=batch)
        return out.x, out.edge_index, out.batch, (out.so, edge_index, batch)

    def unpool(self, x: Tensor, info: tuple[Any, ...]) -> tuple[Tensor, ...]:
        return self.pooler(x=x, so=info[0], lifting=True), *info[1:]


POOLS: dict[str, Pool] = {
    "MergePooling": MergePooling,
    "ratio=0.6": lambda width: MergePooling(width, ratio=0.6),
    "Frozen": lambda width: MergePooling(width).requires_grad_(False),
    "None": lambda width: NoPooling(),
    "EdgePooling": EdgePooling,
    "k-MIS": lambda width: Tgp("kmis", in_channels=width),
    "Graclus": lambda width: Tgp("graclus"),
}
