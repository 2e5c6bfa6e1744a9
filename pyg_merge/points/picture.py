"""A picture of labelled points, drawn with a depth buffer."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import minimum_filter
from skimage.color import hsv2rgb

_DEPTHS = 1 << 20
_MOST = 4_000_000  # points, which cover any picture several times
_TILT = np.radians(35)


def draw_points(pos: NDArray, labels: NDArray, size: int = 1200) -> NDArray[np.uint8]:
    """An RGB picture, `size` pixels on its longer side, with a colour for each label.

    It looks at the cloud's flattest side, at a slant. Far strays are left out of the frame.
    """
    step = len(pos) // _MOST + 1
    pos, labels = pos[::step].astype(np.float64), labels[::step]
    pos -= np.median(pos, axis=0)
    reach = np.abs(pos).max(axis=1)
    near = reach <= 2 * np.quantile(reach, 0.97, method="higher")
    pos, labels = pos[near], labels[near]
    view = pos @ _axes(pos).T
    view -= view.min(axis=0)
    view *= (size - 21) / (view[:, :2].max() or 1)
    column, row = (view[:, :2].astype(np.int64) + 10).T
    depth = (view[:, 2] * (_DEPTHS - 1) / max(view[:, 2].max(), size)).astype(np.int64)
    # The nearest point wins a pixel, and its index rides in the low digits.
    empty = _DEPTHS * len(pos)
    buffer = np.full((row.max() + 11, column.max() + 11), empty)
    np.minimum.at(buffer, (row, column), depth * len(pos) + np.arange(len(pos)))
    gaps = np.unique(row // 16 * size + column // 16).size * 16**2 / (buffer < empty).sum()
    buffer = minimum_filter(buffer, int(np.clip(2.6 * gaps**0.5, 2, 16)))
    depth, index = np.divmod(buffer, len(pos))
    behind = (depth - minimum_filter(depth, 3)) * max(view[:, 2].max(), size) / _DEPTHS
    shade = 0.45 + 0.55 * np.exp(-behind / 12)
    picture = _colours(labels[index]) * shade[..., None]
    return np.where((buffer < empty)[..., None], 255 * picture, 255).astype(np.uint8)


def _axes(pos: NDArray) -> NDArray:
    """The directions right, down and away. Things stand on the side that the camera is on."""
    centred = pos - pos.mean(axis=0)
    up = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if abs(up[2]) > 0.9:
        up = np.array([0.0, 0, 1])
    elif np.mean((centred @ up) ** 3) < 0:
        up = -up
    right = np.eye(3)[int(abs(up[0]) > 0.9)]
    right -= up * (right @ up)
    right /= np.linalg.norm(right)
    away = np.sin(_TILT) * np.cross(up, right) - np.cos(_TILT) * up
    return np.stack([right, np.cross(away, right), away])


def _colours(labels: NDArray) -> NDArray:
    """Steps of irrational length keep the colours of near numbers apart."""
    hue, saturation, value = np.moveaxis(
        labels[..., None] * [0.618034, 0.414214, 0.732051] % 1, -1, 0
    )
    return hsv2rgb(np.stack([(hue + 0.58) % 1, 0.35 + 0.5 * saturation, 1 - 0.3 * value], axis=-1))
