"""How far to shrink a large image: to see its regions whole, but not to lose small objects."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

_PROBES, _SIDE = 6, 192
_SMALL = 14  # the width in pixels below which the network overlooks objects in a photograph
_CELL = 4


def choose_zoom(
    image: Tensor, working_pixels: int | None, segment: Callable[[Tensor], NDArray[np.int32]]
) -> int:
    """The whole factor that brings `image` [C, H, W] nearest to `working_pixels`, or a lower one.

    The places where shrinking loses most are segmented at finer scales. If most of the contrast
    there is that of objects which would be lost, the factor is one that keeps them.
    """
    height, width = image.shape[1:]
    zoom = min(
        max(round(math.sqrt(height * width / (working_pixels or math.inf))), 1), height, width
    )
    for finer in (
        factor for factor in (1, 4, 16) if factor < zoom and 8 * factor < min(height, width)
    ):
        crops = _busiest(image if finer == 1 else F.avg_pool2d(image, finer), zoom // finer)
        found = [_objects(crop, segment(crop), _SMALL * zoom / finer) for crop in crops]
        areas, small, total = (np.concatenate(part) for part in zip(*found, strict=True))
        if small.sum() > 0.5 * total.sum():
            typical = math.sqrt(np.exp(np.average(np.log(areas), weights=small)))
            return int(np.clip(finer * typical / (1.5 * _SMALL), finer, zoom))
    return zoom


def _busiest(image: Tensor, zoom: int) -> list[Tensor]:
    """The crops with the most detail between the scale of noise and that which `zoom` keeps."""
    cells = F.avg_pool2d(image, _CELL, ceil_mode=True)[None]
    coarse = F.avg_pool2d(cells, max(_SMALL * zoom // _CELL, 2), ceil_mode=True)
    detail = (cells - F.interpolate(coarse, cells.shape[2:], mode="bilinear")).square_().sum(1)
    detail = F.avg_pool2d(detail, _SIDE // 2 // _CELL, ceil_mode=True)[0]
    corners = torch.unravel_index(detail.flatten().argsort(descending=True)[:_PROBES], detail.shape)
    starts = (torch.stack(corners, 1) * (_SIDE // 2) - _SIDE // 4).clamp(min=0).tolist()
    return [image[:, top : top + _SIDE, left : left + _SIDE] for top, left in starts]


def _objects(crop: Tensor, labels: NDArray[np.int32], widest: float) -> tuple[NDArray, ...]:
    """Each segment's area, its contrast if it is a small object, and its contrast in any case.

    Contrast is the area times the squared difference from the largest segment.
    """
    ids = labels.ravel() - 1
    area = np.bincount(ids)
    means = np.stack([np.bincount(ids, plane.ravel()) for plane in crop.cpu().numpy()]) / area
    contrast = area * np.square(means - means[:, area.argmax(), None]).sum(0)
    cut = np.isin(np.arange(len(area)) + 1, np.hstack([*labels[[0, -1]], *labels[:, [0, -1]].T]))
    small = area < widest**2
    contrast *= ~(small & cut)  # the crop's edge hides how large these are
    return area, contrast * small, contrast
