"""The fixed grid of tiles, and the region graph that their fragments make together."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..graph.graph import Graph
from ..graph.partition import Partition
from ..graph.reduce import sum_rows
from ..ops import flatnonzero, pick
from ..segment.model import Model
from ..segment.region_graph import Contacts, RegionGraph
from .boxes import Box, cells, shape_of, within
from .fields import Fields
from .fragments import Face, cut_tile, face_area, seam
from .grid import Grid
from .map_fields import map_fields
from .network import STRIDE
from .network_fields import network_fields

TILE = {2: 1024, 3: 128}
"""The side of a tile. On the user's maps, which need no halo, a volume's is 3/4 of it."""

_SURE = 0.75  # the least mean chance of a clump of objects


def tile_side(grid: Grid) -> int:
    """In pixels. It depends on nothing but the grid, so no result depends on how work is split."""
    side = TILE[len(grid.shape)]
    side = side * 3 // 4 if grid.boundaries and len(grid.shape) == 3 else side
    return max(side // grid.zoom // STRIDE, 1) * STRIDE * grid.zoom


def tile_counts(grid: Grid) -> list[int]:
    return [-(-n // grid.tile) for n in shape_of(grid.box)]


@torch.no_grad()
def tile_fields(model: Model, grid: Grid, tile: Box) -> Fields:
    with torch.autocast(model.device.type, enabled=False):
        if grid.boundaries is not None:
            return map_fields(grid, tile, model.device, model.config.boundaries)
        return network_fields(model.network, grid, tile, model.config.background)


def units(grid: Grid) -> tuple[float, float]:
    """Of sizes and lengths, which count the network's pixels."""
    return grid.zoom**-2, 1 / grid.zoom


def _graph_of(grid: Grid, x: Tensor, area: Tensor, contacts: Contacts) -> Graph:
    """A voxel counts as so many cubes of its shortest side."""
    pairs, length, attr = contacts
    return Graph(x, pairs, area * math.prod(grid.stretch), length, attr, None, None, *units(grid))


def is_object(graph: Graph) -> Tensor:
    """Which fragments lie in the foreground, which is their last feature."""
    return graph.x[:, -1] > 0.5


def clump_votes(graph: Graph) -> Tensor:
    """What each fragment adds to the sums that `is_sure` reads."""
    size = graph.size.double()
    return torch.stack([size, size * graph.x[:, -1]], dim=1)


def is_sure(model: Model, votes: Tensor) -> Tensor:
    """Which clumps of touching objects are neither specks nor doubtful."""
    return (votes[:, 0] >= model.config.harmless / 3.5) & (votes[:, 1] > _SURE * votes[:, 0])


def describe(model: Model, grid: Grid, block: int | None = None) -> RegionGraph:
    """The fragments of a surveyed grid's `box`, whose `leaves` number them from 1.

    Args:
        block: As in `cut_tile`.
    """
    leaves, tiles = np.empty(shape_of(grid.box), np.int32), cells(grid.box, grid.tile)
    if not tiles:
        none = torch.zeros(0, dtype=torch.long, device=model.device)
        nothing = Contacts(none.view(2, 0), none, none.float()[:, None])
        return RegionGraph(_graph_of(grid, nothing.attr, none, nothing), none, leaves)
    counts = tile_counts(grid)
    pieces, contacts, starts = [], [], [0]
    last: dict[tuple[int, int], Face] = {}  # the far faces that wait, by tile and axis
    for number, tile in enumerate(tiles):
        piece, start = cut_tile(tile_fields(model, grid, tile), grid, tile, block), starts[-1]
        own = torch.from_numpy(leaves[within(tile, grid.box)])
        own.copy_(piece.labels).add_(own.clamp(max=1), alpha=start)
        contacts.append(piece.contacts._replace(pairs=piece.contacts.pairs + start))
        for (axis, side), face in piece.faces.items():
            if side == 0:
                before = number - math.prod(counts[axis + 1 :])
                contacts.append(seam(last.pop((before, axis)), face, face_area(grid.stretch, axis)))
                contacts[-1].pairs.add_(piece.area.new_tensor([[starts[before]], [start]]))
            else:
                last[number, axis] = face
        pieces.append((piece.x, piece.area, piece.names))
        starts.append(start + len(piece.area))
    x, area, names = map(torch.cat, zip(*pieces, strict=True))
    graph = _graph_of(grid, x, area, _joined(contacts, len(x)))
    node = None
    if grid.superpixels is not None:  # tiles have cut them apart
        tied = pick(names, graph.pairs[0]) == pick(names, graph.pairs[1])
        partition = Partition.connected(graph.pairs, graph.num_nodes, tied)
        graph, node = graph.contract(partition), partition.cluster + 1
    if model.config.background and grid.boundaries is None:
        kept, pairs = is_object(graph), graph.pairs
        cluster, first = Partition.connected(pairs, len(kept), kept[pairs].all(0))
        kept &= is_sure(model, sum_rows(clump_votes(graph), cluster, len(first)))[cluster]
        graph = graph.subgraph(flatnonzero(kept), flatnonzero(kept[pairs].all(0)))
        graph, ranks = replace(graph, x=graph.x[:, :-1].contiguous()), kept.cumsum(0) * kept
        node = ranks if node is None else ranks[node - 1]
    if node is not None:
        table = np.append(0, node.cpu().numpy()).astype(np.int32)
        for tile in tiles:
            leaves[within(tile, grid.box)] = table[leaves[within(tile, grid.box)]]
    return RegionGraph(graph, graph.size // math.prod(grid.stretch), leaves)


def _joined(contacts: Sequence[Contacts], count: int) -> Contacts:
    return contacts[0] if len(contacts) == 1 else Contacts.combine(contacts, count)
