"""The max-min closure and quotient, by sweeps along Prim's order."""

import numpy as np
import torch
from torch import Tensor

from .matrices import transpose
from .runtime import Array, array, kernel
from .threads import in_parallel


def closure(eq: Tensor, adj: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, n, _ = eq.shape
    outputs = [np.empty(eq.shape, kind) for kind in (np.float32, np.float32, np.int32, np.int32)]
    per_graph = array(eq), array(adj), *outputs

    def job(start: int, stop: int) -> None:
        scratch = *np.empty((3, n), np.int32), np.empty(n, np.float32)
        half = np.empty((n, n), np.float32), np.empty((n, n), np.int32)
        _close(*(a[start:stop] for a in per_graph), *scratch, *half)

    in_parallel(job, batch, 4 * n * n)
    closed, quotient, eq_source, adj_source = map(torch.from_numpy, outputs)
    return closed, quotient, eq_source, adj_source


def closure_backward(
    grad_eq: Tensor, grad_adj: Tensor | None, eq_source: Tensor, adj_source: Tensor
) -> tuple[Tensor, Tensor]:
    batch, n, _ = grad_eq.shape
    deq, dadj = np.zeros((batch, n * n), np.float32), np.zeros((batch, n * n), np.float32)
    routes = [
        (array(grad.flatten(1)), array(source.flatten(1)))
        for grad, source in ((grad_eq, eq_source), (grad_adj, adj_source))
        if grad is not None
    ]

    def job(i: int, j: int) -> None:
        for grad, source in routes:
            _route(grad[i:j], source[i:j], deq[i:j], dadj[i:j])

    in_parallel(job, batch, 2 * n * n)
    return torch.from_numpy(deq.reshape(batch, n, n)), torch.from_numpy(dadj.reshape(batch, n, n))


@kernel
def _close(
    eq: Array,
    adj: Array,
    closed: Array,
    quotient: Array,
    eq_source: Array,
    adj_source: Array,
    order: Array,
    parent: Array,
    key: Array,
    best: Array,
    half: Array,
    half_source: Array,
) -> None:
    n = eq.shape[1]
    for g in range(len(eq)):
        _prim(eq[g], order, parent, key, best)
        for i in range(n):
            for j in range(n):
                closed[g, i, j], eq_source[g, i, j] = -1, i * n + j
            closed[g, i, i] = eq[g, i, i]
            for j in range(n):
                half[i, j], half_source[i, j] = adj[g, i, j], (n + i) * n + j
        _sweep(eq[g], order, parent, closed[g], eq_source[g])
        _sweep(eq[g], order, parent, half, half_source)
        transpose(half, quotient[g])
        transpose(half_source.view(np.float32), adj_source[g].view(np.float32))
        _sweep(eq[g], order, parent, quotient[g], adj_source[g])


@kernel
def _prim(eq: Array, order: Array, parent: Array, key: Array, best: Array) -> None:
    n, bits = len(eq), best.view(np.int32)
    for j in range(n):
        best[j], parent[j], key[j] = -1, 0, 0
    node = 0
    for turn in range(n):
        order[turn], best[node], key[node] = node, np.inf, -1
        top = np.int32(-1)
        for j in range(n):
            closer = eq[node, j] > best[j]
            parent[j] = node if closer else parent[j]
            best[j] = eq[node, j] if closer else best[j]
        for j in range(n):  # non-negative floats order as their bits do, and integers vectorise
            key[j] = -1 if key[j] < 0 else bits[j] & 0x7FFFFFFF
            top = max(top, key[j])
        node = n
        for j in range(n):
            node = min(node, j if key[j] == top else n)


@kernel
def _sweep(eq: Array, order: Array, parent: Array, value: Array, source: Array) -> None:
    """Replace `value` by E′∘value: pass each row on to the next in order, and then back."""
    n = len(order)
    for step in range(2 * n - 2):
        turn = step + 1 if step < n - 1 else 2 * n - 2 - step
        node, before = order[turn], order[turn - 1]
        link, link_source = eq[parent[node], node], np.int32(parent[node] * n + node)
        i, k = (node, before) if step < n - 1 else (before, node)
        row, row_source, other, other_source = value[i], source[i], value[k], source[k]
        for j in range(n):
            offer, offer_source, own, own_source = other[j], other_source[j], row[j], row_source[j]
            offer_source = link_source if link < offer else offer_source
            offer = link if link < offer else offer
            row_source[j] = offer_source if offer > own else own_source
            row[j] = offer if offer > own else own


@kernel
def _route(grad: Array, source: Array, deq: Array, dadj: Array) -> None:
    entries = grad.shape[1]
    for g in range(len(grad)):
        for i in range(entries):
            if grad[g, i] != 0:
                if source[g, i] < entries:
                    deq[g, np.uint32(source[g, i])] += grad[g, i]
                else:
                    dadj[g, np.uint32(source[g, i] - entries)] += grad[g, i]
