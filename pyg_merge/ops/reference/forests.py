"""The components, forests and dendrograms that edges form.

`edges` is a list of columns of `pairs`, and `chosen` a mask on them.
"""

import torch
from torch import Tensor


def components(pairs: Tensor, chosen: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Each node's component, and each one's first node, in rising order. None chooses all."""
    root = _boruvka(pairs if chosen is None else pairs[:, chosen], num_nodes)[0]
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
        taken.index_fill_(0, forest, True)
        cluster, first = components(ends[:, forest], None, len(size))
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
        cluster, first = components(ends, ~later, len(keys))
        own_size = torch.empty_like(keys).scatter_(0, ends.flatten(), sizes.flatten())
        total = torch.zeros_like(first).index_add_(0, cluster, own_size)
        made = torch.where(later, children, num_nodes + turn)
        newest = torch.zeros_like(first)
        newest.scatter_reduce_(0, cluster[ends].flatten(), made.flatten(), "amax")
        children = torch.where(later, newest[cluster[ends]], children)
        sizes = torch.where(later, total[cluster[ends]], sizes)
    return children, torch.cat([size, sizes.sum(0)])


def _boruvka(pairs: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Each node's root, and which edges are in the spanning forest that prefers earlier edges.

    As in Awerbuch and Shiloach's version, only a flat tree joins another, by its first edge, and
    then every node moves up. A turn at least halves the summed height of the unfinished trees, so
    log₂ E turns always suffice. The host asks at most three times whether fewer did.
    """
    count = pairs.size(1)
    nodes, edges = (torch.arange(n, device=pairs.device) for n in (num_nodes, count))
    parent, taken = nodes, pairs.new_zeros(count + 1, dtype=torch.bool)
    turns = count.bit_length()
    for turn in range(turns):
        u, v = parent[pairs]
        if turn > 0 and turn in (turns // 8, turns // 4, turns // 2) and torch.equal(u, v):
            break
        inner, pick = u == v, nodes.new_full((num_nodes + 1,), count)
        offer = edges.masked_fill(inner, count)
        for end in (u, v):  # inner edges offer nothing, and would all queue at one root
            pick.scatter_reduce_(0, torch.where(inner, pairs[0], end), offer, "amin")
        above = parent[parent]
        pick.index_fill_(0, above.where(above != parent, num_nodes), count)  # it has grandchildren
        pick = pick[:-1].masked_fill(parent != nodes, count)  # it is not a root
        taken.index_fill_(0, pick, True)
        parent = torch.where(pick < count, (u + v)[pick.clamp(max=count - 1)] - nodes, parent)
        parent = torch.where(parent[parent] == nodes, parent.minimum(nodes), parent)
        for _ in range(2):
            parent = parent[parent]
    return parent, taken[:count]
