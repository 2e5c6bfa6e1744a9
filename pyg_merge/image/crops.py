"""Random training crops, and the targets that the network learns from them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn import functional as F

from .network import REACHES

Regions = NDArray[np.int32]

_GAP = 8  # unlabelled lines up to twice this wide are taken for boundaries
_PAIRS = 1500
_NARROWEST = 40


class Example(NamedTuple):
    """A standardised image [C, H, W] and its regions [annotators, H, W]."""

    image: Tensor
    regions: Regions


def split_example(example: Example) -> tuple[Example, Example] | None:
    """Cut a fifth of the labelled pixels off the longer side, if both parts show a boundary."""
    axis = 1 + int(np.argmax(example.image.shape[1:]))
    labelled = (example.regions >= 0).sum(axis=(0, 3 - axis)).cumsum()
    cut = int(np.searchsorted(labelled, 0.8 * labelled[-1]))
    images, regions = (
        example.image.tensor_split([cut], axis),
        np.split(example.regions, [cut], axis),
    )
    if min(*images[0].shape[1:], *images[1].shape[1:]) < _NARROWEST:
        return None
    if any(len(np.unique(part[0][part[0] >= 0])) < 2 for part in regions):
        return None
    first, second = (
        Example(x.contiguous(), y.copy()) for x, y in zip(images, regions, strict=True)
    )
    return first, second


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


def _reflect(position: Tensor, size: int) -> Tensor:
    """Fold pixel coordinates into an image, as if mirrors stood at its edges."""
    return (size - ((position + 0.5) % (2 * size) - size).abs() - 0.5).clamp(0, size - 1)


def random_view(example: Example, shape: tuple[int, int], rng: np.random.Generator) -> Example:
    """A window of `shape`, mirrored, turned, scaled and recoloured at random."""
    channels, *size = example.image.shape
    turn = np.diag(rng.choice([-1.0, 1.0], 2, p=[0.5, 0.5]))
    # Most pictures have an up and a down, which is worth learning.
    if rng.random() < 0.75:
        turn[0, 0] = 1
    else:
        turn = turn[::-1]
    if rng.random() < 0.75:  # the others keep the sharpness of images that were never resampled
        angle = rng.normal(0, 0.15)
        cos, sin = math.cos(angle), math.sin(angle)
        scale = np.exp(rng.uniform(-0.3, 0.5) + rng.uniform(-0.1, 0.1, 2))
        turn = np.array([[cos, -sin], [sin, cos]]) @ turn * scale
    margin = np.minimum(np.abs(turn) @ shape / 2, np.divide(size, 2))
    centre = np.clip(rng.uniform(margin / 2, size - margin / 2), margin, size - margin)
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
    mixing *= rng.lognormal(0, 0.2)
    image = torch.tensordot(torch.from_numpy(mixing).float(), image, 1) + rng.normal(0, 0.2)
    return Example(image, regions)


def _votes(one: Regions, other: Regions) -> NDArray[np.float32]:
    """The shares of the annotators who put two pixels apart, and who labelled both."""
    known = (one | other) >= 0
    votes = [np.sum(vote, axis=0, dtype=np.uint16) for vote in (known & (one != other), known)]
    return np.divide(votes, len(one), dtype=np.float32)


class Batch(NamedTuple):
    """Crops, and targets [B, 2, ...] that hold the votes for "apart" and then all the votes."""

    image: Tensor
    boundary: Tensor
    wide: Tensor
    pairs: Tensor
    """[2, pairs]: places in the flattened quarter-resolution maps."""
    apart: Tensor


def random_batch(examples: list[Example], count: int, side: int, rng: np.random.Generator) -> Batch:
    """Draw `count` square crops, with a target for each of the network's outputs."""
    cells = side // 4
    first = rng.integers(0, cells, (2, _PAIRS))
    second = (first + np.rint(rng.normal(0, cells / 5, first.shape)).astype(int)).clip(0, cells - 1)
    pairs = np.stack([first[0] * cells + first[1], second[0] * cells + second[1]])
    centres = np.arange(2, side, 4)

    crops = []
    for index in rng.integers(len(examples), size=count):
        image, regions = random_view(examples[index], (side, side), rng)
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
        crops.append((image.numpy(), boundary, np.stack(wide, axis=1), apart))
    images, boundaries, wides, aparts = (
        torch.from_numpy(np.stack(part)) for part in zip(*crops, strict=True)
    )
    return Batch(images, boundaries, wides, torch.from_numpy(pairs), aparts)
