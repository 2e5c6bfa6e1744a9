"""Union-find in which a tree's root is its first node. Threads may share one forest."""

import numpy as np
import torch
from torch import Tensor

from .atomics import read, replace, write
from .runtime import Array, array, kernel
from .threads import each, in_parallel, offsets, spans

_BLOCK = 1024


def components(pairs: Tensor, chosen: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor]:
    (u, v), parent = array(pairs), np.arange(num_nodes, dtype=np.uint32)
    marks = np.ones(len(u), bool) if chosen is None else array(chosen)
    in_parallel(lambda i, j: _join(u[i:j], v[i:j], marks[i:j], parent), len(u), 4)
    parts = spans(num_nodes, 2)
    cuts = offsets(each(lambda i, j: _count_roots(parent, i, j), parts))
    cluster, first = np.empty(num_nodes, np.int64), np.empty(cuts[-1], np.int64)
    numbered = [(part[0], cuts[k], first[cuts[k] : cuts[k + 1]]) for k, part in enumerate(parts)]
    each(lambda *part: _number_roots(parent, *part, cluster), numbered)
    each(lambda i, j: _number_others(parent, i, j, cluster), parts)
    return torch.from_numpy(cluster), torch.from_numpy(first)


def spanning_forest(pairs: Tensor, edges: Tensor, size: Tensor, max_size: int | None) -> Tensor:
    limit = np.iinfo(np.int64).max if max_size is None else max_size
    parent, taken = np.arange(len(size), dtype=np.uint32), np.empty(len(size), np.int64)
    count = _kruskal(*array(pairs), array(edges), parent, array(size).copy(), limit, taken)
    return torch.from_numpy(taken[:count])


def dendrogram(forest: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    children = np.empty(forest.shape, np.int64)
    sizes = np.concatenate([array(size), np.empty(forest.size(1), np.int64)])
    parent = np.arange(len(size), dtype=np.uint32)
    _link(*array(forest), parent, parent.copy(), children, sizes)
    return torch.from_numpy(children), torch.from_numpy(sizes)


@kernel
def _root(parent: Array, start: int) -> np.uint32:
    node = read(parent, read(parent, start))
    while read(parent, node) != node:
        higher = read(parent, read(parent, node))
        write(parent, node, higher)
        node = higher
    return node


@kernel
def _join(u: Array, v: Array, chosen: Array, parent: Array) -> None:
    edges = np.empty(_BLOCK, np.uint64)
    for start in range(0, len(u), _BLOCK):
        count = 0
        for e in range(start, min(start + _BLOCK, len(u))):  # listing first spares a branch
            edges[np.uint64(count)] = e
            count += chosen[np.uint64(e)]
        for place in range(count):
            a, b = _root(parent, u[edges[place]]), _root(parent, v[edges[place]])
            while a != b and not replace(parent, max(a, b), max(a, b), min(a, b)):
                a, b = _root(parent, np.int64(a)), _root(parent, np.int64(b))


@kernel
def _count_roots(parent: Array, start: int, stop: int) -> int:
    count = 0
    for node in range(start, stop):
        count += parent[np.uint64(node)] == node
    return count


@kernel
def _number_roots(parent: Array, start: int, number: int, first: Array, cluster: Array) -> None:
    node, count = np.uint64(start), 0
    while count < len(first):
        cluster[node], first[np.uint64(count)] = number + count, node
        count += parent[node] == node
        node += np.uint64(1)


@kernel
def _number_others(parent: Array, start: int, stop: int, cluster: Array) -> None:
    for node in range(start, stop):
        above = parent[np.uint64(node)]  # it comes first, and so has its number if it is ours
        if above < start:
            above = _root(parent, node)
        cluster[np.uint64(node)] = cluster[above]


@kernel
def _kruskal(
    u: Array, v: Array, edges: Array, parent: Array, size: Array, limit: int, taken: Array
) -> int:
    count = 0
    for e in edges:
        a, b = _root(parent, u[e]), _root(parent, v[e])
        if a != b and size[a] + size[b] <= limit:
            parent[max(a, b)], size[min(a, b)], taken[count] = min(a, b), size[a] + size[b], e
            count += 1
    return count


@kernel
def _link(u: Array, v: Array, parent: Array, name: Array, children: Array, sizes: Array) -> None:
    for e in range(len(u)):
        a, b = _root(parent, u[e]), _root(parent, v[e])
        children[0, e], children[1, e] = name[a], name[b]
        sizes[len(parent) + e] = sizes[name[a]] + sizes[name[b]]
        parent[max(a, b)], name[min(a, b)] = min(a, b), len(parent) + e
