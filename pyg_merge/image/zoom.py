"""How far to shrink a large image: to see its regions whole, but not to lose small objects."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.measure import label
from torch import Tensor
from torch.nn import functional as F

_SIDE = 160
_VOTES = 3  # of the eight places
_SMALL = 14  # the width in pixels below which the network overlooks objects in a photograph
_CELL = 4


def choose_zoom(
    image: Tensor, working_pixels: int | None, segment: Callable[[Tensor], NDArray[np.int32]]
) -> int:
    """The whole factor that brings `image` [C, H, W] nearest to `working_pixels`, or a lower one.

    Eight places are segmented at finer scales: the two where shrinking loses most, and six with
    ever less detail. If objects that would be lost make up most of the contrast, in all of them
    together or in `_VOTES` of them, the factor is one that keeps those objects.
    """
    height, width = image.shape[1:]
    nearest = round(math.sqrt(height * width / (working_pixels or math.inf)))
    zoom = min(max(nearest, 1), height, width)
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
    labels = label(labels, connectivity=1)
    ids = labels.ravel() - 1
    area = np.bincount(ids)
    means = np.stack([np.bincount(ids, plane.ravel()) for plane in crop.cpu().numpy()]) / area
    contrast = area * np.square(means - means[:, area.argmax(), None]).sum(0)
    cut = np.isin(np.arange(len(area)) + 1, np.hstack([*labels[[0, -1]], *labels[:, [0, -1]].T]))
    small = area < widest**2
    contrast *= ~(small & cut)  # the crop's edge hides how large these are
    return area, contrast * small, contrast
