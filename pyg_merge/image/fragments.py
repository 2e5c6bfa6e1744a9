"""From pixels to a graph of fragments: the basins of the predicted boundaries.

Large images are read tile by tile, so only the fragment of each pixel is ever held at full size.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..graph.graph import Graph
from ..graph.partition import Partition
from ..graph.reduce import sum_rows
from ..ops import flatnonzero, pick, segment_mean
from ..segment.region_graph import Contacts, RegionGraph
from .network import EMBEDDING_CHANNELS, OFFSET_UNIT, REACHES, STRIDE, PixelNetwork, resize

EDGE_CHANNELS = 3 + len(REACHES)
"""The chance of a boundary, the chance at each reach, the logit and the smoothed strength."""

TILE = 1024
_SURE = 0.75  # the least mean chance of a clump of objects
_HALO = 96  # pixels of context that the network sees around a tile


class _Tile(NamedTuple):
    top: int
    left: int
    strength: Tensor
    """[h, w]"""
    nodes: Tensor
    """[C, h / zoom, w / zoom]: they stay at the network's resolution."""
    edges: Tensor
    """[2 × (1 + reaches), h, w]: logits, for the left and the upper neighbour in turn."""
    foreground: Tensor | None
    """[h, w]: the chance of lying in an object."""


def basins(strength: Tensor, block: int | None = None, inside: Tensor | None = None) -> Tensor:
    """A watershed of `strength` [H, W]: the pixels that descend to one minimum, numbered from 1.

    Each pixel notes the step to its lowest neighbour, and the steps are doubled until none moves.
    With `block`, no basin crosses the lines of a grid with that spacing. Pixels that are not
    `inside` are 0.

    >>> basins(torch.tensor([[1., 2, 3, 0, 4]]))  # steps 0 -1 +1 0 -1, ending at 0 0 3 3 3
    tensor([[1, 1, 2, 2, 2]])
    """
    height, width = strength.shape
    strength = strength if inside is None else strength.where(inside, torch.inf)
    lowest = strength.clone(memory_format=torch.contiguous_format)
    move = torch.zeros_like(lowest, dtype=torch.int32)
    # Among equals the earliest pixel is the lowest, so that plateaus drain too.
    for axis, back, jump in ((1, False, 1), (0, False, width), (1, True, -1), (0, True, -width)):
        length = strength.size(axis) - 1
        neighbour = strength.narrow(axis, int(not back), length)
        if block is not None:
            lines = torch.arange(block - 1, max(length, block - 1), block, device=move.device)
            neighbour = neighbour.index_fill(axis, lines, torch.inf)
        own = lowest.narrow(axis, int(back), length)
        lower = neighbour <= own if back else neighbour < own
        own.clamp_(max=neighbour)
        chosen = move.narrow(axis, int(back), length)
        chosen += lower * (jump - chosen)
    move = (move if inside is None else move * inside).flatten()
    end = move + torch.arange(len(move), dtype=torch.int32, device=move.device)
    while not torch.equal(further := end.index_select(0, end), end):
        end = further
    lowest = move == 0 if inside is None else (move == 0) & inside.flatten()
    return (lowest.cumsum(0) * lowest).index_select(0, end).view(height, width)


def _strength(boundary: Tensor) -> Tensor:
    """The chance of a boundary at each pixel [1, 1, H, W], smoothed to leave fewer basins."""
    across, down = F.pad(boundary.sigmoid(), (1, 2, 1, 2), mode="replicate")[0]
    strength = across[:-1, :-1] + across[:-1, 1:] + down[:-1, :-1] + down[1:, :-1]
    for _ in range(2):
        strength = strength[1:] + strength[:-1]
        strength = strength[:, 1:] + strength[:, :-1]
    return strength[None, None] / 64


def _stretch(way: Tensor) -> Tensor:
    """How far each pixel's centre lies beyond that of its left and its upper neighbour.

    That is about 0 within an object, and the distance between their centres where two meet.
    """
    steps = [way[:, k].diff(dim=k + 1, prepend=way[:, k].narrow(k + 1, 0, 1)) for k in (1, 0)]
    return (1 + OFFSET_UNIT * torch.stack(steps, dim=1)).clamp(min=0.05)


def _tiles(network: PixelNetwork, image: Tensor, zoom: int, objects: bool) -> Iterator[_Tile]:
    """Run the network at 1/`zoom` of the resolution, and give its outputs at the full one.

    For example, with `zoom` 2, tiles have a `side` of 512 small pixels. The second reads those from
    416 to 1120, drops the 96 `before` it, and gives the full pixels from `left` = 1024 to 2048.
    """
    height, width = image.shape[1:]
    small = image if zoom == 1 else F.avg_pool2d(image, zoom, ceil_mode=True)
    side = max(TILE // zoom // STRIDE, 1) * STRIDE
    for top, left in itertools.product(*(range(0, n, side) for n in small.shape[1:])):
        above, before = min(top, _HALO), min(left, _HALO)
        crop = small[None, :, top - above : top + side + _HALO, left - before : left + side + _HALO]
        crop = F.pad(crop, (0, -crop.size(3) % STRIDE, 0, -crop.size(2) % STRIDE), "replicate")
        boundary, wide, embedding, found = network(crop, objects)
        nodes = torch.cat([resize(embedding.contiguous(), crop.shape[2:]), crop], 1)
        if found is not None:  # the parts of an object agree on where its centre is
            boundary = 0.5 * boundary + 1.5 * _stretch(found[:, 1:]).log()
            axes = (
                torch.arange(n, device=crop.device) + at
                for n, at in zip(crop.shape[2:], (top - above, left - before), strict=True)
            )
            nodes[0, :2] = (
                found[0, 1:] + torch.stack(torch.meshgrid(*axes, indexing="ij")) / OFFSET_UNIT
            )
        nodes = nodes[0, :, above:, before:]
        maps = [
            _strength(boundary),
            torch.cat([boundary, resize(wide.contiguous(), crop.shape[2:])], 1),
            *([] if found is None else [found[:, :1]]),
        ]
        if zoom > 1:
            # Two pixels of the halo are all that interpolation reads.
            row, column = max(above - 2, 0), max(before - 2, 0)
            window = (..., slice(row, above + side + 2), slice(column, before + side + 2))
            maps = [
                F.interpolate(m[window], scale_factor=zoom, mode=mode)
                for m, mode in zip(maps, ("bicubic", "bilinear", "bilinear"), strict=False)
            ]
            above, before = (above - row) * zoom, (before - column) * zoom
        top, left = top * zoom, left * zoom
        rows = slice(above, above + min(side * zoom, height - top))
        columns = slice(before, before + min(side * zoom, width - left))
        strength, edges, *logit = (m[0, :, rows, columns] for m in maps)
        nodes = nodes[:, : -(-strength.size(1) // zoom), : -(-strength.size(2) // zoom)]
        yield _Tile(top, left, strength[0], nodes, edges, logit[0][0].sigmoid() if logit else None)


def _node_means(nodes: Tensor, labels: Tensor, zoom: int, count: int) -> tuple[Tensor, Tensor]:
    """Each fragment's mean of `nodes`, enlarged `zoom` times, and its number of pixels.

    A run of pixels that share a fragment and a value is taken at once. With `zoom` 3:

        labels  0 0 0 0 1 1      runs start at  0 3 4      read the cells  0 1 1
        cells   0 0 0 1 1 1      with lengths   3 1 2
    """
    values, fragment = nodes.flatten(1), labels.flatten()
    if zoom > 1:
        width = labels.size(1)
        starts = labels != labels.roll(1, 1)
        starts[:, ::zoom] = True
        place = flatnonzero(starts.flatten())
        length = place.diff(append=place.new_full((1,), len(fragment)))
        cell = place // (width * zoom) * nodes.size(2) + place % width // zoom
        values, fragment = pick(values.T.contiguous(), cell), pick(fragment, place)
        return segment_mean(values, fragment, length, count)
    area = fragment.bincount(minlength=count)
    return (
        values.new_zeros(len(values), count).index_add_(1, fragment, values) / area.clamp(min=1)
    ).T, area


def _contacts(tile: _Tile, labels: Tensor, count: int) -> Contacts:
    """Where fragments meet to the left of the tile's pixels or above them."""
    height, width = tile.strength.shape
    # A row above and a column before: the neighbouring tiles', or copies at the image's edge.
    rows = torch.arange(tile.top - 1, tile.top + height, device=labels.device).clamp(min=0)
    framed = labels[:, max(tile.left - 1, 0) : tile.left + width].index_select(0, rows)
    if tile.left == 0:
        framed = torch.cat([framed[:, :1], framed], dim=1)
    own = framed[1:, 1:].flatten()
    parts = []
    for axis, other in enumerate((framed[1:, :-1].flatten(), framed[:-1, 1:].flatten())):
        places = flatnonzero(own != other)
        pairs = torch.stack([pick(own, places), pick(other, places)]).long()
        planes = (*tile.edges[axis::2], tile.strength)
        sharp, *wide, strength = (pick(plane.flatten(), places) for plane in planes)
        attr = torch.stack([*(logit.sigmoid() for logit in (sharp, *wide)), sharp / 4, strength], 1)
        parts.append(Contacts(pairs, torch.ones_like(places), attr))
    return Contacts.combine(parts, count)


@torch.no_grad()
def fragment_graph(
    network: PixelNetwork,
    image: Tensor,
    zoom: int = 1,
    superpixels: Tensor | None = None,
    block: int | None = None,
    valid: Tensor | None = None,
    smallest: float | None = None,
) -> RegionGraph:
    """Cut a standardised image [C, H, W] into fragments, and describe them.

    In the `leaves`, node i is label i + 1, and 0 is no fragment.

    Args:
        zoom: Shrink the image by this factor for the network. Sizes are in its pixels too.
        superpixels: Consecutive ids [H, W] from 1 to use as the fragments, and 0 for none.
        block: As in `basins`.
        valid: The pixels [H, W] that are data, if not all are.
        smallest: If given, leave out the background, and lone objects of fewer pixels.
    """
    if superpixels is None:
        labels, count = image.new_empty(image.shape[1:], dtype=torch.int32), 1
    else:
        labels, count = superpixels, int(superpixels.max()) + 1
    nodes, contacts, votes = [], [], []
    for tile in _tiles(network, image, zoom, smallest is not None):
        height, width = tile.strength.shape
        place = slice(tile.top, tile.top + height), slice(tile.left, tile.left + width)
        if superpixels is None:
            inside = None if valid is None else valid[place]
            if tile.foreground is not None:
                inside = (tile.foreground > 0.5) & (True if inside is None else inside)
            local = basins(tile.strength, block, inside)
            present = torch.arange(count - 1, count + int(local.max()), device=image.device)
            present[0], count = 0, count + len(present) - 1
            labels[place] = pick(present, local.flatten()).view(height, width)
        else:
            present, local = labels[place].long().unique(return_inverse=True)
        nodes.append((*_node_means(tile.nodes, local, zoom, len(present)), present))
        contacts.append(_contacts(tile, labels, count))
        if tile.foreground is not None:
            votes.append(
                sum_rows(tile.foreground.flatten().double(), local.flatten(), len(present))
            )

    means, areas, fragment = (torch.cat(part) for part in zip(*nodes, strict=True))
    x, area = segment_mean(means, fragment, areas, count)
    x[:, EMBEDDING_CHANNELS:] = x[:, EMBEDDING_CHANNELS:] @ network.color_basis.T
    pairs, length, attr = Contacts.combine(contacts, count)
    graph = Graph(x, pairs, area, length, attr, unit=zoom**-2, edge_unit=1 / zoom)
    kept = torch.arange(count, device=image.device) > 0
    if smallest is not None:
        vote = sum_rows(torch.cat(votes), fragment, count)
        kept &= vote > 0.5 * area
        cluster, first = Partition.connected(pairs, count, kept[pairs].all(0))
        total, vote = (sum_rows(part, cluster, len(first))[cluster] for part in (area, vote))
        kept &= (total >= smallest) & (vote > _SURE * total)
        labels = (kept.cumsum(0) * kept).int().index_select(0, labels.flatten()).view(labels.shape)
    graph = graph.subgraph(flatnonzero(kept), flatnonzero(kept[pairs].all(0)))
    return RegionGraph(graph, graph.size, labels.cpu().numpy())
