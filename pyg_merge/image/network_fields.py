"""The network's fields for a tile. It sees a volume as slices along each of its three axes."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from .boxes import Box, crop, shape_of, whole, widen, within
from .fields import Fields, Maps, Take, shifted, strength_of
from .grid import Grid
from .network import OFFSET_UNIT, REACHES, STRIDE, PixelNetwork, resize

EDGE_CHANNELS = 3 + len(REACHES)
"""The chance of a boundary, the chance at each reach, the logit and the smoothed strength."""

HALO = {2: 96, 3: 32}
"""The pixels of context that the network sees around a tile."""
SLAB_REACH = 6

_MARGIN = 2  # all that smoothing or enlarging reads
_BATCH = 2**18  # pixels


def network_fields(network: PixelNetwork, grid: Grid, tile: Box, objects: bool) -> Fields:
    """With a zoom, the network runs on the shrunk image, and its outputs are enlarged.

    For example, with zoom 2, the tile of columns 1024 to 2048 is the small ones from 512 to 1024.
    The network reads 416 to 1120, and 510 to 1026 of its output is enlarged.
    """
    zoom, device, halo = grid.zoom, network.color_basis.device, HALO[len(tile)]
    if zoom == 1:
        inner, seen = tile, widen(tile, halo, grid.box)
        image, _, valid = grid.read(seen)
        valid = valid if valid is None else valid[within(tile, seen)]
    else:
        inner = tuple(slice(s.start // zoom, -(-s.stop // zoom)) for s in within(tile, grid.box))
        seen = widen(inner, halo, whole(grid.small.shape[1:]))
        image, valid = torch.from_numpy(grid.small[(slice(None), *seen)]), grid.values(tile)[2]
    assert image is not None
    near = widen(inner, _MARGIN, seen)
    see = _image if len(tile) == 2 else partial(_volume, stretch=grid.stretch)
    edges, nodes, found = see(
        network, image.to(device), within(near, seen), within(inner, seen), objects
    )
    if found is not None:  # the parts of an object agree on where its centre is
        centres = crop(found[1:], within(inner, near)).clone()
        for axis, (span, own) in enumerate(zip(inner, grid.box, strict=True)):
            place = torch.arange(span.start, span.stop, device=device) - own.start * (zoom == 1)
            place = place.view(-1, *[1] * (len(tile) - 1 - axis)) * grid.stretch[axis]
            centres[axis] += place / OFFSET_UNIT
        nodes[:1] = Maps(centres), nodes[0]._replace(values=nodes[0].values[len(tile) :])
    nodes = [Maps(v, factor * zoom, tuple(k * zoom for k in at)) for v, factor, at in nodes]
    strength = strength_of(list(edges[:, 0].sigmoid()), grid.stretch)
    logit, place = None if found is None else found[0], (..., *within(inner, near))
    if zoom > 1:
        starts = (s.start * zoom for s in place[1:])
        place = (..., *(slice(k, k + n) for k, n in zip(starts, shape_of(tile), strict=True)))
        strength, edges = _enlarge(strength, zoom, "bicubic"), _enlarge(edges, zoom, "bilinear")
        logit = logit if logit is None else _enlarge(logit, zoom, "bilinear")
    strength = strength[place].contiguous()

    def contacts(axis: int, take: Take) -> list[Tensor]:
        sharp, *wide = map(take, edges[axis][place])
        return [*(logit.sigmoid() for logit in (sharp, *wide)), sharp / 4, take(strength)]

    mask = None if valid is None else torch.from_numpy(valid).to(device)
    foreground = None if logit is None else logit[place].sigmoid()
    return Fields(strength, nodes, contacts, mask, foreground)


def slab(brightness: Tensor, places: slice, stretch: int) -> Tensor:
    """How the slices around some of [slices, h, w] differ from them, as [places, SLAB, h, w]."""
    near = max(round(2 / stretch), 1)
    far = max(round(SLAB_REACH / stretch), near + 1)
    own = torch.arange(places.start, places.stop, device=brightness.device)
    sides = range(-far, -near), range(-near, 0), range(1, near + 1), range(near + 1, far + 1)
    last = len(brightness) - 1
    means = [
        torch.stack([brightness[(own + k).clamp(0, last)] for k in side]).mean(0) for side in sides
    ]
    return torch.stack(means, dim=1) - brightness[places, None]


def _enlarge(maps: Tensor, zoom: int, mode: str) -> Tensor:
    large = F.interpolate(maps.reshape(1, -1, *maps.shape[-2:]), scale_factor=zoom, mode=mode)
    return large.view(*maps.shape[:-2], *large.shape[2:])


def _run(
    network: PixelNetwork, images: Tensor, objects: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """For images [B, C, h, w], logits [B, axes, 1 + reaches, h, w] of a boundary before each pixel,
    the embedding at a quarter of the padded size, and the network's `objects`.
    """
    height, width = images.shape[2:]
    padded = F.pad(images, (0, -width % STRIDE, 0, -height % STRIDE), "replicate")
    boundary, wide, embedding, found = network(padded, objects)
    if found is not None:
        boundary = 0.5 * boundary + 1.5 * _centre_gap(found[:, 1:]).log()
    wide = resize(wide.contiguous(), padded.shape[2:])
    # The network gives the columns' axis first.
    planes = [part for k in (1, 0) for part in (boundary[:, k, None], wide[:, k::2])]
    edges = torch.cat(planes, dim=1).unflatten(1, (2, -1))
    return edges, embedding, found


def _centre_gap(way: Tensor) -> Tensor:
    """How far each pixel's centre lies beyond that of its left and its upper neighbour.

    That is about 0 within an object, and the distance between their centres where two meet.
    """
    steps = [way[:, k].diff(dim=k + 1, prepend=way[:, k].narrow(k + 1, 0, 1)) for k in (1, 0)]
    return (1 + OFFSET_UNIT * torch.stack(steps, dim=1)).clamp(min=0.05)


def _nodes(network: PixelNetwork, embedding: Tensor, images: Tensor, box: Box) -> Tensor:
    """The embedding and the colours [B, C, *box] of slices."""
    spare = F.pad(embedding, (0, 0, 0, 0, 0, images.size(1)))
    size = tuple(4 * n for n in embedding.shape[2:])
    nodes = crop(resize(spare.contiguous(memory_format=torch.channels_last), size), box)
    nodes[:, embedding.size(1) :] = _colours(network, crop(images, box))
    return nodes


def _colours(network: PixelNetwork, images: Tensor) -> Tensor:
    return (network.color_basis @ images.flatten(2)).view(images.shape)


def _image(
    network: PixelNetwork, image: Tensor, box: Box, inner: Box, objects: bool
) -> tuple[Tensor, list[Maps], Tensor | None]:
    """An image's logits of boundaries and of objects in a box, and node features in an `inner`."""
    lone = F.pad(image, (0, 0, 0, 0, 0, network.slab)) if network.slab else image
    edges, embedding, found = _run(network, lone[None], objects)
    corner = tuple(span.start for span in inner)
    nodes = [Maps(embedding[0], 4, corner), Maps(_colours(network, image[None])[0], 1, corner)]
    return crop(edges[0], box), nodes, None if found is None else crop(found[0], box)


def _volume(
    network: PixelNetwork,
    image: Tensor,
    box: Box,
    inner: Box,
    objects: bool,
    stretch: tuple[int, ...],
) -> tuple[Tensor, list[Maps], Tensor | None]:
    """The same for a volume, as means over the slices that show them.

    Slices are stretched to have square pixels, and then count for less. Node features come from
    the sharpest slices alone.
    """
    shape, brightness = shape_of(box), image.mean(0)
    edges, nodes = image.new_zeros(3, 1 + len(REACHES), *shape), []
    found = image.new_zeros(4, *shape) if objects else None
    shares = [stretch[normal] for normal in range(3)]
    for normal in range(3):
        axes = [axis for axis in range(3) if axis != normal]
        factors, plane = [stretch[axis] for axis in axes], tuple(box[axis] for axis in axes)
        slices, around = image.movedim(normal + 1, 0), brightness.movedim(normal, 0).contiguous()
        count = max(_BATCH // (slices[0, 0].numel() * factors[0] * factors[1]), 1)
        for start in range(box[normal].start, box[normal].stop, count):
            places = slice(start, min(start + count, box[normal].stop))
            images = slices[places]
            if network.slab:
                images = torch.cat([images, slab(around, places, stretch[normal])], dim=1)
            elif stretch[normal] < 3:  # a network for images has less noise from the neighbours
                at = torch.arange(places.start, places.stop, device=image.device)
                images = (
                    sum((slices[(at + k).clamp(0, len(slices) - 1)] for k in (-1, 1)), images) / 3
                )
            if max(factors) > 1:
                images = F.interpolate(images, scale_factor=tuple(factors), mode="bilinear")
            logits, embedding, parts = _run(network, images, objects)
            own = within((places,), (box[normal],))[0]
            for k, axis in enumerate(axes):
                part = _unstretch(logits[:, k], factors, plane, along=k)
                share = shares[normal] / (sum(shares) - shares[axis])
                edges[axis].movedim(normal + 1, 0)[own].add_(part, alpha=share)
                if found is not None and parts is not None:
                    way = _unstretch(parts[:, 1 + k], factors, plane)
                    found[1 + axis].movedim(normal, 0)[own].add_(way, alpha=share)
            if found is not None and parts is not None:
                logit = _unstretch(parts[:, 0], factors, plane)
                found[0].movedim(normal, 0)[own].add_(logit, alpha=shares[normal] / sum(shares))
            if normal == shares.index(max(shares)):
                spans = zip((inner[axis] for axis in axes), factors, strict=True)
                wide = tuple(slice(s.start * n, s.stop * n, n) for s, n in spans)
                nodes.append(_nodes(network, embedding, images[:, : len(image)], wide))
    sharpest = shares.index(max(shares))
    stacked = torch.cat(nodes)[within(inner, box)[sharpest]].movedim(0, 1 + sharpest)
    return edges, [Maps(stacked)], found


def _unstretch(maps: Tensor, factors: list[int], box: Box, along: int | None = None) -> Tensor:
    """A box of maps [..., h, w] of stretched slices, in the slices' own pixels.

    A boundary `along` an axis is the strongest between the centres of two pixels.
    """
    for k, (factor, span) in enumerate(zip(factors, box, strict=True)):
        axis = k - 2
        maps = shifted(maps, axis, -(factor // 2)) if k == along and factor > 1 else maps
        maps = maps.narrow(axis, span.start * factor, (span.stop - span.start) * factor)
        if factor > 1:
            runs = maps.unflatten(axis, (-1, factor))
            maps = runs.amax(axis) if k == along else runs.mean(axis)
    return maps
