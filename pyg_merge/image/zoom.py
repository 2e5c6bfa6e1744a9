"""How far to shrink a large image: to see its regions whole, but not to lose small objects."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import skimage
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from .boxes import Box, cells, shape_of, within
from .grid import Grid, Runner

Segment = Callable[[Tensor], NDArray[np.int32]]

_WHOLE, _PART = 2**24, 1024  # the most pixels that are looked at, and the side of a part of them
_MOST = 20
_SIDE = 160
_VOTES = 3  # of the eight places
_SMALL = 14  # the width in pixels below which the network overlooks objects in a photograph
_CELL = 4


def shrink(grid: Grid, working_pixels: int | None, segment: Segment, runner: Runner) -> Grid:
    """A surveyed image with the `zoom` that suits it, and its `small` form."""
    shape = shape_of(grid.box)
    nearest = min(round(math.sqrt(math.prod(shape) / (working_pixels or math.inf))), *shape, _MOST)
    if nearest <= 1:
        return grid
    [(zoom, small)] = runner.map("Zooming", partial(_look, grid, nearest, segment), [grid.box])
    if zoom == 1:
        return grid
    if small is None:
        side = _PART // zoom
        size = [-(-n // zoom) for n in shape]
        small = runner.array((grid.channels, *size), (grid.channels, side, side))
        runner.map("Shrinking", partial(_fill, grid, zoom, small), cells(grid.box, side * zoom))
    return replace(grid, zoom=zoom, small=small)


def _look(grid: Grid, nearest: int, segment: Segment, box: Box) -> tuple[int, NDArray | None]:
    """The zoom, from a mosaic of parts, or from the whole image and then with its small form."""
    if math.prod(shape_of(box)) <= _WHOLE:
        zoom = choose_zoom(image := _image(grid, box), nearest, segment)
        return zoom, F.avg_pool2d(image, zoom, ceil_mode=True).numpy() if zoom > 1 else None
    rows, columns = map(_spread, box)
    parts = [_image(grid, part) for part in itertools.product(rows, columns)]
    strips = [torch.cat(parts[k : k + len(columns)], 2) for k in range(0, len(parts), len(columns))]
    return choose_zoom(torch.cat(strips, 1), nearest, segment), None


def _spread(span: slice) -> list[slice]:
    side = min(_PART, span.stop - span.start)
    starts = np.linspace(span.start, span.stop - side, min((span.stop - span.start) // side, 4))
    return [slice(int(start), int(start) + side) for start in starts]


def _fill(grid: Grid, zoom: int, small: NDArray, box: Box) -> None:
    rows, columns = (slice(s.start // zoom, -(-s.stop // zoom)) for s in within(box, grid.box))
    small[:, rows, columns] = F.avg_pool2d(_image(grid, box), zoom, ceil_mode=True).numpy()


def _image(grid: Grid, box: Box) -> Tensor:
    image = grid.read(box).image
    assert image is not None
    return image


def choose_zoom(image: Tensor, zoom: int, segment: Segment) -> int:
    """The factor `zoom` by which to shrink `image` [C, H, W], or a lower one.

    Eight places are segmented at finer scales: the two where shrinking loses most, and six with
    ever less detail. If objects that would be lost make up most of the contrast, in all of them
    together or in `_VOTES` of them, the factor is one that keeps those objects.
    """
    height, width = image.shape[1:]
    for finer in (1, 4, 16):
        if finer >= zoom or 8 * finer >= min(height, width):
            break
        crops = _places(image if finer == 1 else F.avg_pool2d(image, finer), zoom // finer)
        parts = zip(crops, np.hsplit(segment(torch.cat(crops, dim=2)), len(crops)), strict=True)
        found = [_objects(crop, labels, _SMALL * zoom / finer) for crop, labels in parts]
        votes = sum(small.sum() > 0.5 * total.sum() for _, small, total in found)
        areas, small, total = (np.concatenate(part) for part in zip(*found, strict=True))
        if votes >= _VOTES or small.sum() > 0.5 * total.sum():
            typical = math.sqrt(np.exp(np.average(np.log(areas), weights=small)))
            return int(np.clip(finer * typical / (1.5 * _SMALL), finer, zoom))
    return zoom


def _places(image: Tensor, zoom: int) -> list[Tensor]:
    """Crops of one size, chosen by their detail between noise and what `zoom` keeps."""
    cells = F.avg_pool2d(image, _CELL, ceil_mode=True)[None]
    coarse = F.avg_pool2d(cells, max(_SMALL * zoom // _CELL, 2), ceil_mode=True)
    detail = (cells - F.interpolate(coarse, cells.shape[2:], mode="bilinear")).square_().sum(1)
    detail = F.avg_pool2d(detail, _SIDE // 2 // _CELL, ceil_mode=True)[0]
    ranks = [0, min(1, detail.numel() - 1), *(k * detail.numel() // 10 for k in range(1, 7))]
    corners = np.unravel_index(
        detail.flatten().argsort(descending=True)[ranks].tolist(), detail.shape
    )
    last = np.subtract(image.shape[1:], _SIDE).clip(min=0)
    starts = (np.transpose(corners) * (_SIDE // 2) - _SIDE // 4).clip(0, last).tolist()
    return [image[:, top : top + _SIDE, left : left + _SIDE] for top, left in starts]


def _objects(crop: Tensor, labels: NDArray[np.int32], widest: float) -> tuple[NDArray, ...]:
    """Each segment's area, its contrast if it is a small object, and its contrast in any case.

    Contrast is the area times the squared difference from the largest segment.
    """
    labels = skimage.measure.label(labels, connectivity=1)
    ids = labels.ravel() - 1
    area = np.bincount(ids)
    means = np.stack([np.bincount(ids, plane.ravel()) for plane in crop.cpu().numpy()]) / area
    contrast = area * np.square(means - means[:, area.argmax(), None]).sum(0)
    cut = np.isin(np.arange(len(area)) + 1, np.hstack([*labels[[0, -1]], *labels[:, [0, -1]].T]))
    small = area < widest**2
    contrast *= ~(small & cut)  # the crop's edge hides how large these are
    return area, contrast * small, contrast
