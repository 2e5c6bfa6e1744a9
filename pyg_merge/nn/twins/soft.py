"""Forms for a soft `adj` of the layers that ask only whether an entry is 0.

A soft merge leaves no 0 within a connected component. PyG's attention and maximum would then span
the whole component, whatever the scores, and pass `adj` no gradient. These forms weigh by `adj`,
and equal PyG's where it is 0 or 1. They take `x` [B, N, D] and the `adj` of a merge.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import DenseGATConv, DenseGraphConv


def soft_attention(conv: DenseGATConv, x: Tensor, adj: Tensor) -> Tensor:
    """Node i attends to j in proportion to adj[i, j] · exp(logit[i, j])."""
    x = conv.lin(x).unflatten(2, (conv.heads, -1))
    source, target = ((x * att).sum(3).mT for att in (conv.att_src, conv.att_dst))
    logit = F.leaky_relu(target[..., :, None] + source[..., None, :], conv.negative_slope)
    prior = adj.clamp(min=torch.finfo(adj.dtype).tiny).log().masked_fill(adj == 0, -torch.inf)
    loops = torch.eye(adj.size(1), dtype=torch.bool, device=adj.device)  # padding needs them too
    attention = (logit + prior.masked_fill(loops, 0)[:, None]).softmax(3).to(x.dtype)
    out = (F.dropout(attention, conv.dropout, conv.training) @ x.transpose(1, 2)).transpose(1, 2)
    out = out.flatten(2) if conv.concat else out.mean(2)
    return out if conv.bias is None else out + conv.bias


def soft_maximum(conv: DenseGraphConv, x: Tensor, adj: Tensor) -> Tensor:
    """Node i takes the maximum over j of xᵢ + adj[i, j] · (xⱼ - xᵢ)."""
    rise = (adj[..., None] * (x[:, None] - x[:, :, None])).amax(2).to(x.dtype)
    return conv.lin_rel(x + rise) + conv.lin_root(x)
