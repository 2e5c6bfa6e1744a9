"""A k-d tree in three dimensions, whose leaves search for all their points at once.

A node is cut at the middle of its longest side, and a leaf is sorted. So the tree's order of the
points depends only on where they are, and keeps near ones together in memory.
"""

from typing import NamedTuple

import numpy as np

from .forests import _root
from .runtime import Array, kernel
from .simd import LANES, fma, if_greater, load, splat, store, total
from .threads import in_parallel

_LEAF = 32
_DEPTH = 8192  # each cut halves a side, and a float64 can be halved 2,100 times
_FAR = 1e18  # its square fits float32
_START, _STOP, _CHILD, _PARENT = range(4)


class KDTree(NamedTuple):
    """Finite float64 `points` [N, 3] in the tree's order, and their places in the input."""

    points: Array
    order: Array
    nodes: Array
    """Each one's span of points, its first child or 0 for a leaf, and its parent."""
    boxes: Array
    """Each node's lowest and highest coordinates [nodes, 2, 3]."""

    @classmethod
    def build(cls, pos: Array) -> "KDTree":
        points, order = np.array(pos, np.float64, order="C"), np.arange(len(pos), dtype=np.int32)
        room = len(pos) // 4 + 1
        while True:  # only very uneven clouds need a second try
            nodes, boxes = np.zeros((room, 4), np.int32), np.empty((room, 2, 3))
            if count := _build(points, order, nodes, boxes):
                return cls(points, order, nodes[:count], boxes[:count])
            room = 2 * room + 1

    def nearest(self, k: int) -> Array:
        """Each point's `k` nearest others, the nearest first. Points must be distinct."""
        leaves = np.flatnonzero(self.nodes[:, _CHILD] == 0)
        found = np.empty((len(self.points), k), np.int32)

        def job(start: int, stop: int) -> None:
            _nearest(self.points, self.nodes, self.boxes, leaves[start:stop], found)

        in_parallel(job, len(leaves), 10_000)
        return found

    def bridges(self, neighbors: Array) -> Array:
        """The shortest links [2, B] that make one connected graph of `neighbors` [N, k]."""
        parent = np.arange(len(neighbors), dtype=np.uint32)
        _join_rows(neighbors, parent)
        links = [np.empty((0, 2), np.int64)]
        while len(found := _bridge(self.points, self.nodes, self.boxes, parent)):
            links.append(found)
        return np.concatenate(links).T


@kernel
def _swap(points: Array, order: Array, i: np.uint64, j: np.uint64) -> None:
    order[i], order[j] = order[j], order[i]
    for axis in range(3):
        points[i, axis], points[j, axis] = points[j, axis], points[i, axis]


@kernel
def _build(points: Array, order: Array, nodes: Array, boxes: Array) -> int:
    """Returns the number of nodes, or 0 if they do not fit."""
    nodes[0, _STOP], count, stack = len(points), 1, [0]
    while stack:
        node = stack.pop()
        start, stop = nodes[node, _START], nodes[node, _STOP]
        x0 = y0 = z0 = np.inf
        x1 = y1 = z1 = -np.inf
        for i in range(np.uint64(start), np.uint64(stop)):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            x0, y0, z0 = min(x0, x), min(y0, y), min(z0, z)
            x1, y1, z1 = max(x1, x), max(y1, y), max(z1, z)
        boxes[node, 0], boxes[node, 1] = (x0, y0, z0), (x1, y1, z1)
        axis = 0 if x1 - x0 >= max(y1 - y0, z1 - z0) else 1 if y1 - y0 >= z1 - z0 else 2
        low, high = boxes[node, 0, axis], boxes[node, 1, axis]
        if low == high:
            continue
        if stop - start <= _LEAF:
            _sort(points, order, start, stop)
            continue
        if count + 2 > len(nodes):
            return 0
        # Just off the middle, where the points of a regular grid would lie.
        middle, cut = max(0.4999 * low + 0.5001 * high, np.nextafter(low, high)), np.uint64(start)
        middle = min(middle, high)
        for i in range(np.uint64(start), np.uint64(stop)):
            below = points[i, np.uint64(axis)] < middle
            _swap(points, order, i, cut)
            cut += np.uint64(below)
        nodes[node, _CHILD] = count
        nodes[count, _START], nodes[count, _STOP], nodes[count, _PARENT] = start, cut, node
        nodes[count + 1, _START], nodes[count + 1, _STOP] = cut, stop
        nodes[count + 1, _PARENT] = node
        stack.append(count + 1)
        stack.append(count)
        count += 2
    return count


@kernel
def _sort(points: Array, order: Array, start: int, stop: int) -> None:
    for i in range(start + 1, stop):
        for j in range(i, start, -1):
            a, b = np.uint64(j - 1), np.uint64(j)
            first = points[a, 0], points[a, 1], points[a, 2]
            if first <= (points[b, 0], points[b, 1], points[b, 2]):
                break
            _swap(points, order, a, b)


@kernel
def _offset(value: float, origin: float) -> np.float32:
    return np.float32(min(max(value - origin, -_FAR), _FAR))


@kernel
def _nearest(points: Array, nodes: Array, boxes: Array, leaves: Array, found: Array) -> None:
    """Each lane is a point of the leaf. It keeps its best so far in order, itself among them."""
    k = found.shape[1]
    own, best = np.empty((3, LANES), np.float32), np.empty((k + 1, LANES), np.float32)
    ids, stack = np.zeros((k + 1, LANES), np.int32), np.empty(_DEPTH, np.int32)
    bits = ids.view(np.float32)  # vectors only move these, so any bits will do
    zero, one, minus = splat(0), splat(1), splat(-1)
    for leaf in leaves:
        for first in range(nodes[leaf, _START], nodes[leaf, _STOP], LANES):
            count = min(LANES, nodes[leaf, _STOP] - first)
            middle = first + count // 2  # float32 offsets count from here
            ox, oy, oz = points[middle, 0], points[middle, 1], points[middle, 2]
            for lane in range(LANES):
                for axis in range(3):
                    value = points[first + min(lane, count - 1), axis]
                    own[axis, lane] = -_offset(value, points[middle, axis])
            x, y, z = load(own, 0, 0), load(own, 1, 0), load(own, 2, 0)
            best[:], worst = np.inf, splat(np.inf)
            stack[0], depth, reached = leaf, 1, leaf
            while depth or reached:
                if depth == 0:  # climb, and take the other side
                    stack[0] = 2 * nodes[nodes[reached, _PARENT], _CHILD] + 1 - reached
                    depth, reached = 1, nodes[reached, _PARENT]
                depth -= 1
                node, gap = stack[depth], zero
                for axis in range(3):
                    origin, at = points[middle, axis], load(own, axis, 0)
                    below = splat(_offset(boxes[node, 0, axis], origin)) + at
                    above = (splat(_offset(boxes[node, 1, axis], origin)) + at) * minus
                    side = if_greater(below, zero, below, if_greater(above, zero, above, zero))
                    gap = fma(side, side, gap)
                if total(if_greater(worst, gap, one, zero)) == 0:
                    continue
                child = nodes[node, _CHILD]
                if child:
                    nearer = _gap(boxes, child + 1, ox, oy, oz) < _gap(boxes, child, ox, oy, oz)
                    stack[depth], stack[depth + 1] = child + 1 - nearer, child + nearer
                    depth += 2
                    continue
                for other in range(np.uint64(nodes[node, _START]), np.uint64(nodes[node, _STOP])):
                    dx = splat(_offset(points[other, 0], ox)) + x
                    dy = splat(_offset(points[other, 1], oy)) + y
                    dz = splat(_offset(points[other, 2], oz)) + z
                    new = fma(dx, dx, fma(dy, dy, dz * dz))
                    if total(if_greater(worst, new, one, zero)) == 0:
                        continue
                    name = splat(np.int32(other).view(np.float32))
                    last, last_name = splat(-1), name
                    for rank in range(k + 1):
                        held, held_name = load(best, rank, 0), load(bits, rank, 0)
                        worst = if_greater(held, new, if_greater(last, new, last, new), held)
                        moved = if_greater(last, new, last_name, name)
                        store(best, rank, 0, worst)
                        store(bits, rank, 0, if_greater(held, new, moved, held_name))
                        last, last_name = held, held_name
            for lane in range(count):
                past = 0
                for rank in range(k):
                    past |= ids[rank, lane] == first + lane
                    found[first + lane, rank] = ids[rank + past, lane]


@kernel
def _gap(boxes: Array, node: int, x: float, y: float, z: float) -> float:
    """The squared distance from a point to a node's box."""
    dx = max(boxes[node, 0, 0] - x, x - boxes[node, 1, 0], 0.0)
    dy = max(boxes[node, 0, 1] - y, y - boxes[node, 1, 1], 0.0)
    dz = max(boxes[node, 0, 2] - z, z - boxes[node, 1, 2], 0.0)
    return min(dx * dx + dy * dy + dz * dz, 1e300)


@kernel
def _join_rows(neighbors: Array, parent: Array) -> None:
    for i in range(len(neighbors)):
        a = _root(parent, i)
        for j in neighbors[i]:
            if parent[np.uint64(j)] != a:
                b = _root(parent, np.int64(j))
                parent[max(a, b)] = a = min(a, b)


@kernel
def _bridge(points: Array, nodes: Array, boxes: Array, parent: Array) -> Array:
    """A round of Borůvka's: each component but the largest joins the one nearest to it."""
    part = np.empty(len(points), np.int32)
    sizes: list[int] = []
    for i in range(len(points)):
        if parent[i] == i:
            part[i] = len(sizes)
            sizes.append(0)
        part[i] = part[parent[i]]  # a parent comes before its children
        sizes[part[i]] += 1
    largest, only = np.argmax(np.array(sizes)), np.empty(len(nodes), np.int32)
    for node in range(len(nodes) - 1, -1, -1):  # the one component in each node, or -1
        child = nodes[node, _CHILD]
        if child:
            only[node] = only[child] if only[child] == only[child + 1] else -1
        else:
            members = part[nodes[node, _START] : nodes[node, _STOP]]
            only[node] = members[0] if members.min() == members.max() else -1
    links, least = np.zeros((len(sizes), 2), np.int64), np.full(len(sizes), np.inf)
    stack = np.empty(_DEPTH, np.int32)
    for i in range(len(points)):
        own, x, y, z = part[i], points[i, 0], points[i, 1], points[i, 2]
        stack[0], depth = 0, int(own != largest)
        while depth:
            depth -= 1
            node = stack[depth]
            if only[node] == own or _gap(boxes, node, x, y, z) >= least[own]:
                continue
            child = nodes[node, _CHILD]
            if child:
                nearer = _gap(boxes, child + 1, x, y, z) < _gap(boxes, child, x, y, z)
                stack[depth], stack[depth + 1] = child + 1 - nearer, child + nearer
                depth += 2
                continue
            for j in range(nodes[node, _START], nodes[node, _STOP]):
                far = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
                if part[j] != own and min(far, 1e300) < least[own]:
                    least[own], links[own, 0], links[own, 1] = min(far, 1e300), j, i
    joins = np.zeros(len(links), np.bool_)
    for link in range(len(links)):
        a, b = _root(parent, links[link, 0]), _root(parent, links[link, 1])
        parent[max(a, b)], joins[link] = min(a, b), a != b
    return links[joins]
