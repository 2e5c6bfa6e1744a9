"""Kruskal's algorithm, with a thread for each component of the edges, as those never meet."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..reference import forests
from .components import components, root_of
from .runtime import THREADS, any_of, ends, latest, launch_over, span

_LONGEST = 4096  # edges; a larger component takes one thread longer than the reference takes


def spanning_forest(pairs: Tensor, edges: Tensor, size: Tensor, max_size: int | None) -> Tensor:
    if edges.size(0) == 0:
        return edges
    in_turn = pairs[:, edges]
    component, order = components(in_turn, None, size.size(0))[0][in_turn[0]].sort(stable=True)
    length = component.unique_consecutive(return_counts=True)[1]
    if int(length.max()) > _LONGEST:
        return forests.spanning_forest(pairs, edges, size, max_size)
    links = size.new_zeros(size.shape, dtype=torch.int32)
    taken = edges.new_empty(edges.shape, dtype=torch.bool)
    limit = int(min(max_size or 2**62, 2**62))
    arguments = in_turn, order, length.cumsum(0), links, size.clone(), taken, limit
    launch_over(length.size(0), THREADS, _join_in_turn, *arguments, edges.size(0))
    return edges[taken]


@triton.jit(do_not_specialize=["limit", "num_edges", "count"])
def _join_in_turn(
    pairs: tl.tensor,
    order: tl.tensor,
    stops: tl.tensor,
    links: tl.tensor,
    size: tl.tensor,
    taken: tl.tensor,
    limit: tl.tensor,
    num_edges: tl.tensor,
    count: tl.tensor,
    ITEMS: tl.constexpr,
) -> None:
    """A component's edges are those of `order` up to its stop. `links` is as in `components`."""
    component, real = span(count, ITEMS)
    place = tl.load(stops + component - 1, real & (component > 0), other=0)
    stop = tl.load(stops + component, real, other=0)
    while any_of(place < stop):
        live = place < stop
        edge = tl.load(order + place, live, other=0)
        u, v = ends(pairs, num_edges, edge, live)
        a, b = root_of(links, u.to(tl.int32), live), root_of(links, v.to(tl.int32), live)
        a_size, b_size = latest(size + a, a != b), latest(size + b, a != b)
        joins = (a != b) & (a_size + b_size <= limit)
        tl.store(links + tl.where(a_size < b_size, a, b), a ^ b, joins)
        tl.store(size + tl.where(a_size < b_size, b, a), a_size + b_size, joins)
        tl.store(taken + edge, joins, live)
        tl.debug_barrier()
        place += 1
