"""Pictures of segments on their image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import skimage
from numpy.typing import NDArray

from .arrays import choose_channels, data_and_mask, is_picture
from .boxes import whole, with_axis
from .grid import Grid, has_opacity
from .scaling import SAMPLE, Scale, sample, standardise
from .stack import Stack

_GAP = 8


def draw_boundaries(
    image: NDArray[Any], labels: NDArray[np.integer], opacity: bool | None = None
) -> NDArray[np.uint8]:
    """An RGB picture of an image with the segments outlined in yellow, and no data in blue.

    Whether a fourth channel is `opacity` is by default told from its values.
    """
    image = np.asanyarray(image).reshape(*labels.shape, -1)
    pixels, valid = data_and_mask(image, is_picture(image) if opacity is None else opacity)
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3) or pixels.max() < 128:
        # Such images rarely fill their range, and a few outliers would set it.
        values = sample(pixels, valid, SAMPLE / (labels.size if valid is None else valid.sum() + 1))
        planes = standardise(pixels, valid, Scale.each(values, pixels.shape[2] == 3)).numpy()
        planes = planes if len(planes) == 3 else planes.mean(axis=0, keepdims=True)
        low, high = np.quantile(planes.ravel()[:: planes.size // 100_003 + 1], [0.001, 0.999])
        planes -= low
        planes *= 255 / (min(high - low, 12) or planes.max() or 1)
        pixels = planes.clip(0, 255, out=planes).astype(np.uint8).transpose(1, 2, 0)
    picture = np.broadcast_to(pixels, (*labels.shape, 3)).copy()
    if valid is not None:
        picture[~valid] = (40, 60, 110)
    picture[skimage.segmentation.find_boundaries(labels)] = (255, 230, 0)
    return picture


def draw_volume(
    volume: NDArray[Any], labels: NDArray[np.integer], spacing: Sequence[float] | None = None
) -> NDArray[np.uint8]:
    """The middle slices of a volume [Z, Y, X] or [Z, Y, X, C], as `draw_grid` lays them out."""
    sizes = None if spacing is None else tuple(spacing)
    grid = Grid(Stack(volume, "ZYXC"[: volume.ndim]), spacing=sizes)
    return draw_grid(grid, Stack(labels, "ZYX"))


def draw_grid(grid: Grid, labels: Stack, most: int | None = None) -> NDArray[np.uint8]:
    """The first time point's `labels` on its image, or else on its boundaries.

    A volume shows its middle slices, with the XZ one below the XY one, and the ZY one beside it.
    With `most`, only the middle that many pixels of each axis are drawn.
    """
    box = tuple(
        slice(max(n - (most or n), 0) // 2, (n + min(most or n, n)) // 2) for n in grid.shape
    )
    opacity = has_opacity(grid)

    def draw(part: tuple[slice, ...], normal: int | None) -> NDArray[np.uint8]:
        pixels, ids = grid.lead.read(part), labels.read(part)[..., 0]
        if grid.image is not None:
            pixels = choose_channels(pixels, grid.chosen, opacity)
        if normal is None:
            return draw_boundaries(pixels, ids, opacity)
        for axis in {0, 1, 2} - {normal}:
            pixels, ids = (x.repeat(grid.stretch[axis], axis) for x in (pixels, ids))
        return draw_boundaries(pixels.squeeze(normal), ids.squeeze(normal), opacity)

    if len(box) == 2:
        return draw(box, None)
    middles = [n // 2 for n in grid.shape]
    xy, xz, yz = (draw(with_axis(box, k, at, at + 1), k) for k, at in enumerate(middles))
    (height, width), depth = xy.shape[:2], len(xz)
    picture = np.full((height + _GAP + depth, width + _GAP + depth, 3), 255, np.uint8)
    picture[whole(xy.shape)], picture[-depth:, :width] = xy, xz
    picture[:height, -depth:] = yz.swapaxes(0, 1)
    return picture
