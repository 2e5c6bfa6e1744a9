"""Closures and products of batches of square matrices."""

import torch
from torch import Tensor

from .chunks import chunks


def closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The max-min closure E′ of `eq`, the quotient E′∘adj∘E′, and the source of every entry.

    Both matrices are symmetric, and no entry exceeds its row's diagonal. Each result is a copy of
    an input entry; its int32 source counts through the graph's flattened `eq` and then its `adj`.

    Prim's algorithm lists the nodes so that E′ between two of them is the weakest link met on
    the way from one to the other. A product with E′ is then a scan up and down that list.
    """
    batch, n, _ = eq.shape
    order, link = _prim(eq)
    inputs = torch.cat([eq.flatten(1), adj.flatten(1)], dim=1)
    rank = order.argsort(dim=1)
    graph = torch.arange(batch, device=eq.device)[:, None, None]
    place = order[:, :, None] * n + order[:, None, :]

    def value(source: Tensor) -> Tensor:
        return inputs[graph, source]

    above = torch.ones(n, n, dtype=torch.bool, device=eq.device).triu(1)
    links = link[:, None, :].expand(batch, n, n)
    weakest = links.gather(2, torch.where(above, value(links), torch.inf).cummin(dim=2).indices)
    closed = torch.where(above, weakest, torch.where(above.T, weakest.mT, place))

    quotient = place + n * n
    for _ in ("rows", "columns"):
        for step in (1 << bit for bit in range(max(n - 1, 0).bit_length())):
            bridge = closed.diagonal(step, 1, 2)[:, :, None]
            early, late = quotient[:, :-step], quotient[:, step:]
            for origin, target in ((early, late), (late, early)):
                offer = torch.where(value(bridge) < value(origin), bridge, origin)
                target.copy_(torch.where(value(offer) > value(target), offer, target))
        quotient = quotient.mT.contiguous()

    closed, quotient = (s[graph, rank[:, :, None], rank[:, None, :]] for s in (closed, quotient))
    return value(closed), value(quotient), closed.int(), quotient.int()


def closure_backward(
    grad_eq: Tensor, grad_adj: Tensor | None, eq_source: Tensor, adj_source: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `closure`: each entry's goes to its source."""
    batch, n, _ = grad_eq.shape
    out = grad_eq.new_zeros(batch, 2 * n * n)
    for grad, source in ((grad_eq, eq_source), (grad_adj, adj_source)):
        if grad is not None:
            out.scatter_add_(1, source.flatten(1).long(), grad.flatten(1))
    both = out.view(batch, 2, n, n)
    return both[:, 0].clone(), both[:, 1].clone()


def max_times(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """max_k a[i,k]·b[k,j] for non-negative matrices, and the first k that gives it, as int16."""
    out, winner = a.new_empty(a.shape), a.new_empty(a.shape, dtype=torch.int16)
    for rows in chunks(a.size(1), b.numel(), a.device):
        out[:, rows], winner[:, rows] = (a[:, rows, :, None] * b[:, None]).max(dim=2)
    return out, winner


def max_times_backward(grad: Tensor, a: Tensor, b: Tensor, winner: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `max_times`: each entry's goes to its two winning factors."""
    k = winner.long()
    return (
        a.new_zeros(a.shape).scatter_add_(2, k, grad * b.gather(1, k)),
        b.new_zeros(b.shape).scatter_add_(1, k, grad * a.gather(2, k)),
    )


def _prim(eq: Tensor) -> tuple[Tensor, Tensor]:
    """The order [B,N] in which nodes join a maximum spanning tree, and each one's flat edge."""
    batch, n, _ = eq.shape
    graph = torch.arange(batch, device=eq.device)
    order = graph.new_zeros(batch, n)
    parent = graph.new_zeros(batch, n)
    best = eq.new_full((batch, n), -1)
    free = torch.ones_like(best, dtype=torch.bool)
    for turn in range(n):
        order[:, turn] = node = torch.where(free, best, -2).argmax(dim=1)
        free.scatter_(1, node[:, None], False)
        row = eq[graph, node]
        parent = torch.where(free & (row > best), node[:, None], parent)
        best = best.maximum(row)
    return order, parent.gather(1, order) * n + order
