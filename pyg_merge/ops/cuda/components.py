"""Connected components by lock-free union-find, in one pass over the edges and two over the nodes.

Of two roots, the one whose id hashes higher goes under the other. That is linking in a random
order, which keeps trees O(log N) deep, where linking by id would turn a path into one chain.
Races decide which trees form, but never the result, which names a component by its first node.

The state is four int32 rows with an entry per node, coded so that all start at 0: the node XOR its
parent; 1 if it is a first node; for a root, N minus the first node of its tree; and its root.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .runtime import THREADS, any_of, ends, latest, launch_over, span


def components(pairs: Tensor, chosen: Tensor | None, num_nodes: int) -> tuple[Tensor, Tensor]:
    state = pairs.new_zeros(4, num_nodes, dtype=torch.int32)
    launch_over(pairs.size(1), THREADS, _unite, state, pairs, chosen, num_nodes)
    launch_over(num_nodes, THREADS, _elect, state)
    rank = state[1].cumsum(0, dtype=torch.int32)
    cluster, first = pairs.new_empty(num_nodes), pairs.new_empty(num_nodes and int(rank[-1]))
    launch_over(num_nodes, THREADS, _number, state, rank, cluster, first)
    return cluster, first


@triton.jit(do_not_specialize=["num_nodes", "count"])
def _unite(
    links: tl.tensor,
    pairs: tl.tensor,
    chosen: tl.tensor,
    num_nodes: tl.tensor,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    edge, live = span(count, ITEMS)
    if chosen is not None:
        live &= tl.load(chosen + edge, live, other=0) != 0
    u, v = ends(pairs, count, edge, live)
    a, b = u.to(tl.int32), v.to(tl.int32)
    spare = edge.to(tl.int32) % num_nodes
    while any_of(a != b):
        apart = a != b
        a, b = root_of(links, a, apart), root_of(links, b, apart)
        apart, a_goes = a != b, _hash(a) > _hash(b)
        child, b = tl.where(a_goes, a, b), tl.where(a_goes, b, a)
        # A swap takes no mask, so a finished item tries one that must fail, away from its root.
        place, expected = tl.where(apart, child, spare), tl.where(apart, 0, -1)
        found = tl.atomic_cas(links + place, expected, child ^ b, sem="relaxed")
        a = tl.where(apart & (found != 0), child ^ found, b)


@triton.jit(do_not_specialize=["count"])
def _elect(state: tl.tensor, count: tl.tensor, ITEMS: tl.constexpr) -> None:
    """Find each node's root, and each root's first node."""
    node, real = span(count, ITEMS)
    is_first, leads, roots = _rows(state, count)
    root = root_of(state, node.to(tl.int32), real)
    tl.store(roots + node, root, real)
    lead = (count - node).to(tl.int32)
    ahead = real & (lead > latest(leads + root, real))  # spares most the queue
    beaten = tl.atomic_max(leads + root, lead, ahead, sem="relaxed")
    ahead &= lead > beaten
    tl.atomic_add(is_first + node, 1, ahead, sem="relaxed")
    tl.atomic_add(is_first + count - beaten, -1, ahead & (beaten > 0), sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _number(
    state: tl.tensor,
    rank: tl.tensor,
    cluster: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    node, real = span(count, ITEMS)
    _, leads, roots = _rows(state, count)
    leader = count - tl.load(leads + tl.load(roots + node, real, other=0), real, other=1)
    number = tl.load(rank + leader) - 1
    tl.store(cluster + node, number, real)
    tl.store(first + number, node, real & (leader == node))


@triton.jit
def _rows(state: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, ...]:
    second = state + count
    return second, second + count, second + count + count


@triton.jit
def root_of(links: tl.tensor, node: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    link = latest(links + node, wanted)
    while any_of(link != 0):
        node ^= link
        link = latest(links + node, link != 0)
    return node


@triton.jit
def _hash(node: tl.tensor) -> tl.tensor:
    """A permutation of the 32-bit integers, so that no two nodes tie."""
    bits = node.to(tl.uint32, bitcast=True) * 0x2C1B3C6D
    bits = (bits ^ (bits >> 15)) * 0x297A2D39
    return bits ^ (bits >> 15)
