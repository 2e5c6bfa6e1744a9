"""Choosing edges, and the components, forests and dendrograms that they form.

`edges` is always a list of columns of `pairs`.
"""

import torch
from torch import Tensor


def select_edges(
    score: Tensor, pairs: Tensor, num_nodes: int, threshold: float, best_only: bool
) -> Tensor:
    """The edges that score above `threshold` and, with `best_only`, highest for either end."""
    chosen = score > threshold
    if best_only:
        best = score.new_zeros(num_nodes)
        best.scatter_reduce_(0, pairs.flatten(), score.repeat(2), "amax")
        chosen &= (best[pairs] == score).any(dim=0)
    return chosen.nonzero().squeeze(1)


def ranking(score: Tensor) -> Tensor:
    """The order of non-negative scores from high to low, with ties left in place."""
    return score.argsort(descending=True, stable=True)


def components(pairs: Tensor, edges: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Each node's component under `edges`, and each component's first node, in rising order."""
    root = _boruvka(pairs[:, edges], num_nodes)[0]
    nodes = torch.arange(num_nodes, device=pairs.device)
    first = nodes.scatter_reduce(0, root, nodes, "amin")[root]
    is_first = first == nodes
    return (is_first.cumsum(0) - 1)[first], is_first.nonzero().squeeze(1)


def spanning_forest(pairs: Tensor, edges: Tensor, size: Tensor, max_size: int | None) -> Tensor:
    """Those of `edges` that, taken in turn, join two trees of at most `max_size` together."""
    if max_size is None:
        return edges[_boruvka(pairs[:, edges], len(size))[1]]
    taken = torch.zeros_like(edges, dtype=torch.bool)
    ends = pairs[:, edges]
    while True:
        # Whole subtrees within the limit are what edge-by-edge joining would build first.
        open_edges = ((ends[0] != ends[1]) & (size[ends].sum(0) <= max_size)).nonzero().squeeze(1)
        if len(open_edges) == 0:
            return edges[taken]
        forest = spanning_forest(ends, open_edges, size, None)
        forest = forest[dendrogram(ends[:, forest], size)[1][len(size) :] <= max_size]
        taken[forest] = True
        cluster, first = components(ends, forest, len(size))
        ends, size = cluster[ends], size.new_zeros(len(first)).index_add_(0, cluster, size)


def dendrogram(forest: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The two clusters [2, K] that each edge of a forest joins in turn, and every cluster's size.

    As in SciPy, clusters 0 to N-1 are the nodes, and edge k makes cluster N+k. The edges are
    halved log K times; each time, every later half learns what its earlier half has joined.
    """
    num_nodes, count = len(size), forest.size(1)
    turn = torch.arange(count, device=forest.device)
    children, sizes = forest, size[forest]
    for bit in reversed(range(max(count - 1, 0).bit_length())):
        block, later = turn >> (bit + 1), (turn >> bit) % 2 == 1
        keys, ends = (block * (num_nodes + count) + children).unique(return_inverse=True)
        cluster, first = components(ends, turn[~later], len(keys))
        own_size = torch.empty_like(keys).scatter_(0, ends.flatten(), sizes.flatten())
        total = torch.zeros_like(first).index_add_(0, cluster, own_size)
        made = torch.where(later, children, num_nodes + turn)
        newest = torch.zeros_like(first)
        newest.scatter_reduce_(0, cluster[ends].flatten(), made.flatten(), "amax")
        children = torch.where(later, newest[cluster[ends]], children)
        sizes = torch.where(later, total[cluster[ends]], sizes)
    return children, torch.cat([size, sizes.sum(0)])


def _boruvka(pairs: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Each node's root, and which edges are in the spanning forest that prefers earlier edges."""
    count = pairs.size(1)
    nodes = torch.arange(num_nodes, device=pairs.device)
    root, taken = nodes, pairs.new_zeros(count + 1, dtype=torch.bool)
    while True:  # every tree with an edge left joins another, so this takes log N turns
        ends = root[pairs]
        live = (ends[0] != ends[1]).nonzero().squeeze(1)
        if len(live) == 0:
            return root, taken[:count]
        pick = torch.full_like(nodes, count)
        pick.scatter_reduce_(0, ends[:, live].flatten(), live.repeat(2), "amin")
        taken[pick] = True
        parent = torch.where(pick < count, ends.sum(0)[pick.clamp(max=count - 1)] - nodes, nodes)
        parent = torch.where(parent[parent] == nodes, parent.minimum(nodes), parent)
        for _ in range(len(live).bit_length()):
            parent = parent[parent]
        root = parent[root]
