"""Connected components by lock-free union-find, in one pass over the edges and two over the nodes.

Of two roots, the one whose id hashes higher goes under the other. That is linking in a random
order, which keeps trees O(log N) deep, where linking by id would turn a path into one chain.
Races decide which trees form, but never the result, which names a component by its first node.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import ends, launch, span

# One item per thread. With fewer, several threads would hold the same item, and could disagree
# about a parent that is changing.
_WARPS = 4
_ITEMS = 32 * _WARPS


def components(pairs: Tensor, edges: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    parent = torch.arange(num_nodes, dtype=torch.int32, device=pairs.device)
    first, leader = parent.clone(), torch.empty_like(parent)
    is_first = torch.empty_like(parent, dtype=torch.bool)
    for kernel, count, *arguments in (
        (_unite, len(edges), parent, pairs, edges, pairs.size(1), num_nodes),
        (_elect, num_nodes, parent, first, leader),
        (_follow, num_nodes, first, leader, is_first),
    ):
        launch(kernel, (triton.cdiv(count, _ITEMS),), *arguments, count, _ITEMS, num_warps=_WARPS)
    return is_first.cumsum(0).sub_(1).index_select(0, leader), is_first.nonzero().squeeze(1)


@triton.jit(do_not_specialize=["num_pairs", "num_nodes", "count"])
def _unite(
    parent: tl.tensor,
    pairs: tl.tensor,
    edges: tl.tensor,
    num_pairs: tl.tensor,
    num_nodes: tl.tensor,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    item, real = span(count, ITEMS)
    u, v = ends(pairs, num_pairs, tl.load(edges + item, real, other=0), real)
    a, b = u.to(tl.int32), v.to(tl.int32)
    spare = item.to(tl.int32) % num_nodes
    while _any(a != b):
        a, b = _root(parent, a), _root(parent, b)
        apart, a_goes = a != b, _hash(a) > _hash(b)
        child, b = tl.where(a_goes, a, b), tl.where(a_goes, b, a)
        # A swap takes no mask, so a finished item tries one that must fail, away from its root.
        place, expected = tl.where(apart, child, spare), tl.where(apart, child, -1)
        found = tl.atomic_cas(parent + place, expected, b, sem="relaxed")
        a = tl.where(apart & (found != child), found, b)


@triton.jit(do_not_specialize=["count"])
def _elect(
    parent: tl.tensor, first: tl.tensor, roots: tl.tensor, count: tl.tensor, ITEMS: tl.constexpr
) -> None:
    """Write each node's root, and each root's first node."""
    item, real = span(count, ITEMS)
    node = tl.where(real, item, 0).to(tl.int32)
    root = _root(parent, node)
    tl.store(roots + item, root, real)
    earlier = node < tl.load(first + root, volatile=True)  # spares a large tree most of the queue
    tl.atomic_min(first + root, node, earlier, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _follow(
    first: tl.tensor, roots: tl.tensor, is_first: tl.tensor, count: tl.tensor, ITEMS: tl.constexpr
) -> None:
    """Replace each node's root by that root's first node."""
    node, real = span(count, ITEMS)
    leader = tl.load(first + tl.load(roots + node, real, other=0))
    tl.store(roots + node, leader, real)
    tl.store(is_first + node, leader == node, real)


@triton.jit
def _root(parent: tl.tensor, node: tl.tensor) -> tl.tensor:
    above = tl.load(parent + node, volatile=True)
    while _any(above != node):
        node = above
        above = tl.load(parent + node, volatile=True)
    return node


@triton.jit
def _hash(node: tl.tensor) -> tl.tensor:
    """A permutation of the 32-bit integers, so that no two nodes tie."""
    bits = node.to(tl.uint32, bitcast=True) * 0x2C1B3C6D
    bits = (bits ^ (bits >> 15)) * 0x297A2D39
    return bits ^ (bits >> 15)


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0
