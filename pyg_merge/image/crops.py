"""Random training crops, and the targets that the network learns from them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, find_objects
from skimage.measure import label
from torch import Tensor
from torch.nn import functional as F

from .network import OFFSET_UNIT, REACHES, SLAB

Regions = NDArray[np.int32]

_GAP = 8  # unlabelled lines up to twice this wide are taken for boundaries
_PAIRS = 1500


class Example(NamedTuple):
    """A standardised image [C, H, W] and its regions [annotators, H, W]."""

    image: Tensor
    regions: Regions
    stretch: tuple[int, ...] | None = None
    """For a slice of a volume, its pixels' height and width. Its image then ends in a `SLAB`."""
    sights: NDArray[np.int64] | None = None
    """[places, 2], near which most crops are taken."""

    @property
    def size(self) -> NDArray[np.int64]:
        """The height and the width, in square pixels."""
        return np.multiply(self.image.shape[1:], self.stretch or 1)


def close_gaps(regions: Regions) -> Regions:
    """Give thin unlabelled lines to the nearest region, so that the regions on their sides meet.

    Otherwise outlined objects, such as cells within membranes, would have no boundaries to learn.
    """
    if regions.min() >= 0:
        return regions
    closed = regions.copy()
    for plane in closed:
        if plane.min() < 0 <= plane.max():
            distance, nearest = distance_transform_edt(plane < 0, return_indices=True)
            wide = distance > _GAP
            thin = distance_transform_edt(~wide) > _GAP + 1 if wide.any() else ~wide
            plane[thin] = plane[tuple(nearest)][thin]
    return closed


def find_sights(regions: Regions) -> NDArray[np.int64]:
    """The centre of each object, and twice over, of each contact between two. Those are rare."""
    sights = [
        [(s.start + s.stop) // 2 for s in box] for box in find_objects(regions.clip(min=0)) if box
    ]
    one, other = regions[:-1, :-1], np.maximum(regions[1:, :-1], regions[:-1, 1:])
    touch = (one > 0) & (other > one)
    first = np.unique(np.stack([one[touch], other[touch]]), axis=1, return_index=True)[1]
    contacts = np.argwhere(touch)[first]
    return np.vstack([np.reshape(sights, (-1, 2)), contacts, contacts]).astype(np.int64)


def _reflect(position: Tensor, size: int) -> Tensor:
    """Fold pixel coordinates into an image, as if mirrors stood at its edges."""
    return (size - ((position + 0.5) % (2 * size) - size).abs() - 0.5).clamp(0, size - 1)


def random_view(
    example: Example, shape: tuple[int, int], rng: np.random.Generator, objects: bool = False
) -> Example:
    """A window of `shape`, mirrored, turned, scaled and recoloured at random.

    `objects` on a background lie any way up, and how many there are changes an image's scale.
    """
    planes, *size = example.image.shape
    is_slice = example.stretch is not None
    channels, upright = planes - SLAB * is_slice, not (objects or is_slice)
    turn = np.diag(rng.choice([-1.0, 1.0], 2, p=[0.5, 0.5]))
    # Most pictures have an up and a down, which is worth learning.
    if rng.random() > (0.75 if upright else 0.5):
        turn = turn[::-1]
    elif upright:
        turn[0, 0] = 1
    if rng.random() < 0.75:  # the others keep the sharpness of images that were never resampled
        angle = rng.normal(0, 0.15)
        cos, sin = math.cos(angle), math.sin(angle)
        scale = np.exp(rng.uniform(-0.4, 0.4) + 0.1 * upright + rng.uniform(-0.1, 0.1, 2))
        turn = np.array([[cos, -sin], [sin, cos]]) @ turn * scale
    turn = turn / np.reshape(example.stretch or (1, 1), (2, 1))
    margin = np.minimum(np.abs(turn) @ shape / 2, np.divide(size, 2))
    centre = rng.uniform(margin / 2, size - margin / 2)
    if example.sights is not None and len(example.sights) and rng.random() < 0.8:
        centre = rng.normal(rng.choice(example.sights), margin / 3)
    centre = np.clip(centre, margin, size - margin)
    corner = np.rint(centre - 0.5 - turn @ np.subtract(shape, 1) / 2)

    i, j = torch.arange(shape[0])[:, None], torch.arange(shape[1])
    rows, columns = (
        _reflect(start + a * i + b * j, n)
        for start, (a, b), n in zip(corner.tolist(), turn.tolist(), size, strict=True)
    )
    grid = torch.stack([(2 * columns + 1) / size[1], (2 * rows + 1) / size[0]], dim=2) - 1
    image = F.grid_sample(example.image[None], grid[None], align_corners=False)[0]
    nearest = rows.round().long() * size[1] + columns.round().long()
    regions = example.regions.reshape(len(example.regions), -1).take(nearest.numpy(), axis=1)

    mixing = np.eye(channels) + rng.normal(0, 0.14 / math.sqrt(channels), (channels, channels))
    gain, offset = rng.lognormal(0, 0.2), rng.normal(0, 0.2)
    if rng.random() < (0.5 if objects else 0.1):
        gain, offset = np.exp(rng.uniform(-2, 0.7)), rng.normal(0, 0.8)
    image, slab = image.tensor_split([channels])
    image = torch.tensordot(torch.from_numpy(gain * mixing).float(), image, 1) + offset
    if is_slice:
        image = torch.cat([image, gain * (slab.flip(0) if rng.random() < 0.5 else slab)])
    return Example(image, regions, (1, 1) if is_slice else None)


def _exchange(one: Example, other: Example, rng: np.random.Generator) -> list[Example]:
    """Swap a side of two views, which gives each a seam like that between a mosaic's tiles."""
    rows, columns = np.indices(one.regions.shape[1:])
    side = (rows if rng.random() < 0.5 else columns) < rng.uniform(0.2, 0.8) * one.image.size(1)
    first, second = one.regions[:1], other.regions[:1]
    second = np.where(second > 0, second + max(first.max(), 0), second)
    shifted = other.image + rng.normal(0, 2) * (rng.random() < 0.5 and other.stretch is None)
    return [
        Example(one.image.where(torch.from_numpy(mask), shifted), np.where(mask, first, second))
        for mask in (side, ~side)
    ]


def _votes(one: Regions, other: Regions) -> NDArray[np.float32]:
    """The shares of the annotators who put two pixels apart, and who labelled both."""
    known = (one | other) >= 0
    votes = [np.sum(vote, axis=0, dtype=np.uint16) for vote in (known & (one != other), known)]
    return np.divide(votes, len(one), dtype=np.float32)


def _centres(regions: Regions) -> NDArray[np.float32]:
    """As in `Batch`. Small objects count for more, or the large would swamp them."""
    pieces = label(regions.clip(min=0))  # a mirror at the image's edge repeats ids
    rows, columns = np.nonzero(pieces)
    piece, out = pieces[rows, columns], np.zeros((3, *regions.shape), np.float32)
    area = np.bincount(piece)[piece]
    ways = [(np.bincount(piece, at)[piece] / area - at) / OFFSET_UNIT for at in (rows, columns)]
    out[:, rows, columns] = *ways, (200 / area.clip(min=50)) ** 0.75
    return out


class Batch(NamedTuple):
    """Crops, and targets [B, 2, ...] that hold the votes for "apart" and then all the votes."""

    image: Tensor
    boundary: Tensor
    wide: Tensor
    pairs: Tensor
    """[2, pairs]: places in the flattened quarter-resolution maps."""
    apart: Tensor
    foreground: Tensor
    """Its first votes are for "not region 0"."""
    centres: Tensor
    """[B, 3, H, W]: the way to the centre of each pixel's object, and how much that counts."""


def random_batch(
    examples: list[Example], side: int, rng: np.random.Generator, objects: bool = False
) -> Batch:
    """A square crop of each example, with a target for each of the network's outputs."""
    cells = side // 4
    first = rng.integers(0, cells, (2, _PAIRS))
    second = (first + np.rint(rng.normal(0, cells / 5, first.shape)).astype(int)).clip(0, cells - 1)
    pairs = np.stack([first[0] * cells + first[1], second[0] * cells + second[1]])
    centres = np.arange(2, side, 4)

    crops = []
    views = [random_view(example, (side, side), rng, objects) for example in examples]
    for k in range(0, objects * len(views) // 4 * 2, 2):
        views[k : k + 2] = _exchange(views[k], views[k + 1], rng)
    for image, regions, *_ in views:
        boundary = np.zeros((2, 2, side, side), dtype=np.float32)
        boundary[:, 0, :, 1:] = _votes(regions[:, :, 1:], regions[:, :, :-1])
        boundary[:, 1, 1:] = _votes(regions[:, 1:], regions[:, :-1])
        rows, columns = regions[:, centres], regions[:, :, centres]
        wide = []
        for reach in REACHES:
            low, high = (centres - reach - 1).clip(0), (centres + reach).clip(max=side - 1)
            wide += [_votes(rows[..., low], rows[..., high])]
            wide += [_votes(columns[:, low], columns[:, high])]
        coarse = rows[..., centres].reshape(len(regions), -1)
        apart = _votes(coarse[:, pairs[0]], coarse[:, pairs[1]])
        inside = way = np.zeros(0, np.float32)
        if objects:
            inside, way = _votes(regions, np.zeros_like(regions))[:, None], _centres(regions[0])
        crops.append((image.numpy(), boundary, np.stack(wide, axis=1), apart, inside, way))
    images, boundaries, wides, *rest = (
        torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True)
    )
    return Batch(images, boundaries, wides, torch.from_numpy(pairs), *rest)
