"""Edge selection, and union-find in which a tree's root is its first node."""

import numpy as np
import torch
from torch import Tensor

from .runtime import Array, array, kernel


def select_edges(
    score: Tensor, pairs: Tensor, num_nodes: int, threshold: float, best_only: bool
) -> Tensor:
    best, chosen = np.zeros(num_nodes, np.float32), np.empty(len(score), np.int64)
    count = _select(array(score), *array(pairs), np.float32(threshold), best_only, best, chosen)
    return torch.from_numpy(chosen[:count])


def best_of_smaller(score: Tensor, pairs: Tensor, edges: Tensor, size: Tensor) -> Tensor:
    best, kept = np.zeros(len(size), np.float32), np.empty(len(edges), np.int64)
    count = _keep_smaller(array(score), *array(pairs), array(edges), array(size), best, kept)
    return torch.from_numpy(kept[:count])


def ranking(score: Tensor) -> Tensor:
    # Non-negative floats order as their bits do, and NumPy sorts plain integers far the fastest.
    keys = (~array(score).view(np.int32) & 0x7FFFFFFF).astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= 0xFFFFFFFF
    return torch.from_numpy(keys)


def components(pairs: Tensor, edges: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    parent = np.arange(num_nodes, dtype=np.uint32)
    count = num_nodes - _join(*array(pairs), array(edges), parent)
    cluster, first = np.empty(num_nodes, np.int64), np.empty(count + 1, np.int64)
    _number(parent, cluster, first)
    return torch.from_numpy(cluster), torch.from_numpy(first[:count])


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
def _select(
    score: Array,
    u: Array,
    v: Array,
    threshold: np.float32,
    best_only: bool,
    best: Array,
    chosen: Array,
) -> int:
    if best_only:
        for e in range(len(score)):
            i, j = np.uint64(u[e]), np.uint64(v[e])
            best[i], best[j] = max(best[i], score[e]), max(best[j], score[e])
    count = 0
    for e in range(len(score)):
        bar = min(best[np.uint64(u[e])], best[np.uint64(v[e])])
        chosen[np.uint64(count)] = e
        count += (score[e] > threshold) & (score[e] >= bar)
    return count


@kernel
def _keep_smaller(
    score: Array, u: Array, v: Array, edges: Array, size: Array, best: Array, kept: Array
) -> int:
    for e in edges:
        i, j = np.uint64(u[e]), np.uint64(v[e])
        best[i], best[j] = max(best[i], score[e]), max(best[j], score[e])
    count = 0
    for e in edges:
        i, j = np.uint64(u[e]), np.uint64(v[e])
        kept[np.uint64(count)] = e
        for_i = (score[e] == best[i]) & (size[i] <= size[j])
        count += for_i | ((score[e] == best[j]) & (size[j] <= size[i]))
    return count


@kernel
def _root(parent: Array, start: int) -> np.uint32:
    node = parent[np.uint64(start)]
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def _join(u: Array, v: Array, edges: Array, parent: Array) -> int:
    joins = 0
    for e in edges:
        a, b = _root(parent, u[np.uint64(e)]), _root(parent, v[np.uint64(e)])
        parent[max(a, b)] = min(a, b)
        joins += a != b
    return joins


@kernel
def _number(parent: Array, cluster: Array, first: Array) -> None:
    count = 0
    for node in range(len(parent)):
        cluster[node], first[np.uint64(count)] = count, node
        cluster[node] = cluster[parent[node]]  # a parent comes before its children
        count += parent[node] == node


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
