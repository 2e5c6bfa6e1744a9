"""The paper's equations 1 to 6 as broadcast PyTorch: the baseline for the dense layer."""

import torch
from torch import Tensor, nn


class BroadcastMerge(nn.Module):
    """MERGE as published, with A′ made symmetric. It forms [B,N,N,2D] and [B,N,N,N] tensors."""

    def __init__(self, channels: int, hidden: int = 64) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(2 * channels, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, x: Tensor, adj: Tensor, eq: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        both = torch.cat(torch.broadcast_tensors(x[:, :, None], x[:, None]), dim=-1)
        z = self.mlp(both).squeeze(-1).sigmoid()
        tentative = 1 - (1 - eq) * (1 - (z + z.mT) / 2 * adj)
        eq = (tentative[:, :, None] * tentative[:, None]).max(dim=-1).values
        adj = (eq[:, :, None] * adj[:, None]).max(dim=-1).values
        return eq @ x / eq.sum(dim=-1, keepdim=True), adj.maximum(adj.mT), eq
