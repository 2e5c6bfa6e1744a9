"""The dense form (x, adj, eq): reading it, and coalescing it after a merge."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from .checks import check_features, check_finite, check_range, check_tensor, widen
from .memory import check_memory


class DenseState(NamedTuple):
    """Features [B, N, D], adjacency [B, N, N] and equality [B, N, N]."""

    x: Tensor
    adj: Tensor
    eq: Tensor


def read_dense(x: Tensor, adj: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Check and broadcast dense input. Masked rows become 0, and `adj` is as `read_matrix` says."""
    check_features(x, 2, 3)
    check_tensor("adj", adj)
    x = x if x.dim() == 3 else x.unsqueeze(0)
    if len(x) == 1 and adj.dim() == 3:
        x = x.expand(len(adj), -1, -1)
    check_memory("x", x)
    mask = read_mask(mask, x)
    x = masked(x, mask)
    check_finite("x", x)
    return x, read_matrix("adj", adj, x, mask), mask


def read_mask(mask: Tensor | None, x: Tensor) -> Tensor | None:
    """A mask as bool [B, N], for any `x` of shape [B, N, ...]."""
    return None if mask is None else broadcast("mask", mask, x, 1).expand(x.shape[:2]).bool()


def read_matrix(name: str, matrix: Tensor, x: Tensor, mask: Tensor | None) -> Tensor:
    """A symmetric [B, N, N] matrix in [0, 1], with 1 on the real nodes' diagonal."""
    matrix = broadcast(name, matrix, x, 2).to(torch.promote_types(x.dtype, torch.float32))
    if mask is not None:
        matrix = torch.where(mask[:, :, None] & mask[:, None, :], matrix, 0)
    check_range(matrix, 0, torch.inf, f"`{name}` has negative or NaN entries")
    return ops.symmetrize(matrix, mask).expand(len(x), -1, -1)


def read_square(name: str, matrix: Tensor) -> Tensor:
    """A layer's output matrix as [B, N, N] in float32 or better, with its values as they are."""
    check_tensor(name, matrix)
    if matrix.dim() not in (2, 3) or matrix.size(-1) != matrix.size(-2):
        shape = list(matrix.shape)
        raise ValueError(f"`{name}` must have shape [graphs, nodes, nodes], not {shape}")
    matrix = matrix if matrix.dim() == 3 else matrix.unsqueeze(0)
    check_memory(name, matrix, matrices=4)  # about the peak of a loss
    return widen(matrix)


def broadcast(name: str, tensor: Tensor, x: Tensor, rank: int) -> Tensor:
    """Check a tensor with `rank` node axes, and give it a batch axis of 1 if it has none."""
    check_tensor(name, tensor, x.device)
    nodes = (x.size(1),) * rank
    if tensor.layout != torch.strided:
        raise ValueError(f"`{name}` must be dense, not {tensor.layout}")
    if tensor.shape not in (nodes, (1, *nodes), (x.size(0), *nodes)):
        raise ValueError(
            f"`{name}` must have shape {[len(x), *nodes]} or {list(nodes)}, "
            f"not {list(tensor.shape)}"
        )
    return tensor if tensor.dim() > rank else tensor.unsqueeze(0)


def masked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else torch.where(mask[:, :, None], x, 0)


def identity(adj: Tensor) -> Tensor:
    """The equality before any merge, from an adjacency that `read_matrix` gave."""
    return torch.diag_embed(adj.detach().diagonal(0, 1, 2))


def all_pairs(batch: int, n: int, device: torch.device) -> Tensor:
    """The canonical pairs of `batch` complete graphs of `n` nodes.

    >>> all_pairs(2, 3, torch.device("cpu")).tolist()
    [[0, 0, 1, 3, 3, 4], [1, 2, 2, 4, 5, 5]]
    """
    return _repeat(torch.triu_indices(n, n, 1, device=device), batch, n)


def adjacent_pairs(adj: Tensor) -> Tensor:
    """The canonical pairs of the B·N nodes. One `adj` for a whole batch is read only once."""
    if not torch.compiler.is_compiling() and adj.stride(0) == 0:
        return _repeat(ops.dense_pairs(adj.detach()[:1]), *adj.shape[:2])
    return ops.dense_pairs(adj.detach())


def _repeat(pairs: Tensor, batch: int, n: int) -> Tensor:
    graph = torch.arange(batch, device=pairs.device)
    return pairs[:, None].add(graph[:, None], alpha=n).flatten(1)


def above(matrix: Tensor, threshold: float) -> Tensor:
    """The entries that count as true. A full 1 always does, so a threshold of 1 keeps the graph."""
    return (matrix > threshold) | (matrix == 1)


def row_mean(weight: Tensor, x: Tensor) -> Tensor:
    """`ops.row_mean`, in float32 or better, for features of any dtype."""
    return ops.row_mean(weight, widen(x)).to(x.dtype)


def coalesce_exact(eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The new (eq, adj): the max-min closure of max(eq, min(score, adj)), and the quotient."""
    return ops.closure(ops.raise_equality(eq, adj, score, pairs, False), adj)


def coalesce_paper(eq: Tensor, adj: Tensor, score: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The new (eq, adj) by the paper's equations 6, 1 and 2, with `adj` made symmetric."""
    tentative = ops.raise_equality(eq, adj, score, pairs, True)
    eq = ops.max_times(tentative, tentative)
    return eq, ops.symmetrize(ops.max_times(eq, adj), adj.diagonal(0, 1, 2) > 0)
