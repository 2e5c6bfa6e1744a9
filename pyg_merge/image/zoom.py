"""How far to shrink an image: to see its regions whole, but not to lose small objects."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import skimage
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ..metrics import match_objects
from .boxes import Box, cells, shape_of, widen, within
from .grid import Grid, Runner

Segment = Callable[[Tensor], NDArray[np.int32]]
Pyramid = Callable[[int], Tensor]
Textures = dict[int, list[float]]  # by the side of a cell

_WHOLE, _PART = 2**24, 1024  # the most pixels that are looked at, and the side of a part of them
_MOST = 20
_SIDE = 160
_VOTES = 3  # of the eight places
_SMALL = 14  # the width in pixels below which the network overlooks objects in a photograph
_CELL = 4
_RING = 3  # in cells, from a spot to its surroundings
_SHARES = (0.01, 0.001)  # of the cells, whose contrast measures the texture
_DISTINCT = (9, 4.5)  # for either: a spot's contrast, over its surroundings' range plus the texture
_ROUGHEST = 7  # textures: a wider range around a spot is that of an edge or a slope
_SPOTS = 6  # of each size, which are segmented
_LARGE = 50  # the width in pixels above which a model for objects begins to miss them
_AGREE = 0.7  # in F1


def shrink(
    grid: Grid, working_pixels: int | None, objects: bool, segment: Segment, runner: Runner
) -> Grid:
    """A surveyed image with the `zoom` that suits it, and its `small` form.

    For a model of `objects` their size decides, and not that of the image.
    """
    shape = shape_of(grid.box)
    if working_pixels is None:
        return grid
    nearest = min(round(math.sqrt(math.prod(shape) / working_pixels)), *shape, _MOST)
    if min(shape) < 2 * _LARGE if objects else nearest <= 1:
        return grid
    look = partial(_look, grid, None if objects else nearest, segment)
    [(zoom, textures, small)] = runner.map("Zooming", look, [grid.box])
    if small is None and zoom > 1 and not objects:
        step = partial(_search, grid, zoom, textures, segment)
        zoom = min(runner.map("Finding small objects", step, cells(grid.box, 4 * _PART)))
    if zoom == 1:
        return grid
    if small is None:
        side = _PART // zoom
        size = [-(-n // zoom) for n in shape]
        small = runner.array((grid.channels, *size), (grid.channels, side, side))
        runner.map("Shrinking", partial(_fill, grid, zoom, small), cells(grid.box, side * zoom))
    return replace(grid, zoom=zoom, small=small)


def _look(
    grid: Grid, nearest: int | None, segment: Segment, box: Box
) -> tuple[int, Textures, NDArray | None]:
    """The zoom, from a mosaic of parts, or from the whole image and then with its small form."""
    if entire := math.prod(shape_of(box)) <= _WHOLE:
        image = _image(grid, box)
    else:
        rows, columns = map(_spread, box)
        strips = [torch.cat([_image(grid, (row, x)) for x in columns], 2) for row in rows]
        image = torch.cat(strips, 1)
    pyramid, textures = _pyramid(image), Textures()
    if nearest is None:
        zoom = _fit_objects(pyramid, segment)
    else:
        zoom = _keep_spots(pyramid, _keep_crowds(pyramid, nearest, segment), textures, segment)
    return zoom, textures, pyramid(zoom).numpy() if entire and zoom > 1 else None


def _search(grid: Grid, zoom: int, textures: Textures, segment: Segment, box: Box) -> int:
    image = _image(grid, widen(box, _SMALL * zoom, grid.box))
    return _keep_spots(_pyramid(image), zoom, dict(textures), segment)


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


def _pyramid(image: Tensor) -> Pyramid:
    """An image [C, H, W] shrunk by any factor, which is computed once."""
    cells = cache(lambda: F.avg_pool2d(image, _CELL, ceil_mode=True))

    @cache
    def shrunk(zoom: int) -> Tensor:
        source, factor = (image, zoom) if zoom % _CELL else (cells(), zoom // _CELL)
        return source if factor == 1 else F.avg_pool2d(source, factor, ceil_mode=True)

    return shrunk


def _fit_objects(pyramid: Pyramid, segment: Segment) -> int:
    """The least zoom at which large objects are found that twice that zoom confirms.

    It is 1 if those at full size are confirmed about as well, or if more of them lie elsewhere.
    """
    found = cache(lambda zoom: segment(pyramid(zoom)))

    def agreement(zoom: int) -> float:
        coarse = found(2 * zoom)
        return match_objects(found(zoom)[::2, ::2], coarse).f1 if coarse.any() else 0.0

    for zoom in (4, 8, 16):
        if zoom > 4 and min(pyramid(zoom).shape[1:]) < _LARGE:  # the last showed any object whole
            break
        areas = np.bincount(found(zoom).ravel())[1:] * zoom**2
        if len(areas) and np.median(areas) > _LARGE**2 and agreement(zoom) > _AGREE:
            fine = found(1)[::zoom, ::zoom]
            lost = np.setdiff1d(fine[found(zoom) == 0], np.append(fine[found(zoom) > 0], 0))
            keep = len(lost) > len(areas) or agreement(1) > min(_AGREE, agreement(zoom) - 0.1)
            return 1 if keep else zoom
    return 1


def _keeping(width: float, finer: int, zoom: int) -> int:
    """The zoom that keeps objects of a width, which was measured at a `finer` one."""
    return int(np.clip(finer * width / (1.5 * _SMALL), finer, zoom))


def _keep_spots(pyramid: Pyramid, zoom: int, textures: Textures, segment: Segment) -> int:
    """`zoom`, or a lower one that keeps the distinct spots which the model finds at a finer scale.

    The texture is how far a share of the cells stand out from rough surroundings. It is measured,
    and added to `textures`, where they lack it.
    """
    for cell in (_CELL << level for level in range(6)):
        if (finer := max(cell // 8, 1)) >= zoom:
            break
        contrast, spread = _stand_out(pyramid(cell))
        if cell not in textures:
            rough = (contrast * (contrast <= spread)).flatten()
            top = rough.topk(int(len(rough) * _SHARES[0]) + 1).values
            textures[cell] = [float(top[int(len(rough) * share)]) + 0.003 for share in _SHARES]
        spread.clamp_(max=_ROUGHEST * textures[cell][0])
        bars = (k * (spread + own) for k, own in zip(_DISTINCT, textures[cell], strict=True))
        score = contrast / torch.minimum(*bars)
        for _ in range(_SPOTS):
            if score.max() <= 1 or finer >= zoom:
                break
            place = divmod(int(score.argmax()), score.size(1))
            around = tuple(slice(max(k - _RING, 0), k + _RING + 1) for k in place)
            score[around] = 0
            centre = np.minimum(
                (np.add(place, 0.5) * cell / finer), pyramid(finer).shape[1:] - np.ones(2)
            )
            area = _area_at(pyramid(finer), centre.astype(int), segment)
            if area < (2 * _RING * cell / finer) ** 2:
                zoom = _keeping(math.sqrt(area), finer, zoom)
    return zoom


def _stand_out(cells: Tensor) -> tuple[Tensor, Tensor]:
    """How far each cell lies outside the range of a square ring around it, and that range.

    An edge or a line crosses the ring, so it does not stand out.
    """
    padded, span = F.pad(cells, (_RING,) * 4, "replicate"), 2 * _RING

    def extreme(pick: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        def pair(x: Tensor, axis: int, step: int) -> Tensor:
            length = x.size(axis) - step
            return pick(x.narrow(axis, 0, length), x.narrow(axis, step, length))

        sides = [pair(padded, 1, span), pair(padded, 2, span)]
        for step in range(1, _RING + 1):  # 1 + 2 + 3 is the span
            sides = [pair(sides[0], 2, step), pair(sides[1], 1, step)]
        return pick(*sides)

    high, low = extreme(torch.maximum), extreme(torch.minimum)
    return torch.maximum(cells - high, low - cells).amax(0).clamp_(min=0), (high - low).amax(0)


def _area_at(image: Tensor, place: NDArray[np.int64], segment: Segment) -> int:
    """Of the segment that holds a pixel, within a crop around it."""
    top, left = start = (place - _SIDE // 2).clip(min=0)
    labels = segment(image[:, top : top + _SIDE, left : left + _SIDE])
    return int(np.count_nonzero(labels == labels[tuple(place - start)]))


def _keep_crowds(pyramid: Pyramid, zoom: int, segment: Segment) -> int:
    """`zoom`, or a lower one for an image that consists of small objects.

    Eight places are segmented at finer scales: the two where shrinking loses most, and six with
    ever less detail. If objects that would be lost make up most of the contrast, in all of them
    together or in `_VOTES` of them, the factor is one that keeps those objects.
    """
    for finer in (1, 4, 16):
        if finer >= zoom or 8 * finer >= min(pyramid(1).shape[1:]):
            break
        crops = _places(pyramid(finer), pyramid(_CELL * finer), zoom // finer)
        parts = zip(crops, np.hsplit(segment(torch.cat(crops, dim=2)), len(crops)), strict=True)
        found = [_objects(crop, labels, _SMALL * zoom / finer) for crop, labels in parts]
        votes = sum(small.sum() > 0.5 * total.sum() for _, small, total in found)
        areas, small, total = (np.concatenate(part) for part in zip(*found, strict=True))
        if votes >= _VOTES or small.sum() > 0.5 * total.sum():
            typical = math.sqrt(np.exp(np.average(np.log(areas), weights=small)))
            return _keeping(typical, finer, zoom)
    return zoom


def _places(image: Tensor, cells: Tensor, zoom: int) -> list[Tensor]:
    """Crops of one size, chosen by their detail between noise and what `zoom` keeps."""
    cells = cells[None]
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
