"""Bringing images of any type, range and offset to the scale that the network expects."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

_SAMPLE = 30_000
_TAIL = 0.03  # the share of the values at each end that does not count towards the usual range
_RANGES, _NOISES = 1.5, 100  # an outlier lies this many usual ranges, and noises, beyond it


class Scale(NamedTuple):
    """Where the values of some channels lie, as a sample of them shows."""

    mean: float
    deviation: float
    low: float
    high: float
    """Values outside these two, which are in deviations from the mean, are outliers."""

    @classmethod
    def of(cls, pixels: NDArray[Any], valid: NDArray[np.bool_] | None) -> "Scale":
        """From an image [H, W, C], of which only the `valid` pixels count.

        Constant areas, such as an undeclared no-data value, say nothing of the usual range. Sparse
        objects lie far outside it, so only what is also far above the noise is an outlier.
        """
        values, neighbours = _sample(pixels, valid)
        peak = np.abs(values).max() or 1.0
        values, neighbours = values / peak, neighbours / peak  # so that squares cannot overflow
        varies = values != neighbours
        low, high = values.min(), values.max()
        if varies.any():
            low, high = np.quantile([values[varies], neighbours[varies]], [_TAIL, 1 - _TAIL])
            noise = np.median(np.abs(values - neighbours)[varies])
            margin = max(_RANGES * (high - low), _NOISES * noise * (varies.mean() > 0.05))
            low, high = low - margin, high + margin
        usual = values[varies | ((values >= low) & (values <= high))].clip(low, high)
        mean, deviation = usual.mean(), usual.std() or np.ptp(values) or 1.0
        limits = (np.array([low, high]) - mean) / deviation if varies.any() else (-1e3, 1e3)
        return cls(float(mean * peak), float(deviation * peak), *map(float, limits))

    def apply(self, pixels: NDArray[Any], out: NDArray[np.float32]) -> None:
        """Standardise one channel [H, W]. Lone outliers go, and the others are compressed."""
        with np.errstate(over="ignore", invalid="ignore"):
            if np.result_type(pixels, np.float32) == np.float32:
                np.subtract(pixels, np.float32(self.mean), out=out)
                out /= np.float32(self.deviation)
            else:
                np.divide(pixels - self.mean, self.deviation, out=out, casting="unsafe")
            if self.low <= out.min() and out.max() <= self.high:
                return
            rows, columns = np.nonzero((out < self.low) | (out > self.high))
        near = [
            out[(rows + i).clip(0, len(out) - 1), (columns + j).clip(0, out.shape[1] - 1)]
            for i, j in np.indices((3, 3)).reshape(2, 9).T - 1
        ]
        values = np.nan_to_num(np.partition(near, 4, axis=0)[4])
        inside = values.clip(self.low, self.high)
        room = (self.high - self.low) / 4
        out[rows, columns] = inside + room * np.tanh(
            (values - inside).clip(-9 * room, 9 * room) / room
        )


def standardise(pixels: NDArray[Any], valid: NDArray[np.bool_] | None, joint: bool) -> torch.Tensor:
    """An image [H, W, C] as [C, H, W] with about mean 0 and variance 1, whatever its outliers.

    With `joint`, as for colours, the channels share one scale. Pixels that are not `valid` take
    the value of the nearest one that is, so that they show no edge.
    """
    channels = range(pixels.shape[2])
    scales = [Scale.of(pixels, valid)] * len(channels) if joint else None
    scales = scales or [Scale.of(pixels[..., k, None], valid) for k in channels]
    if valid is not None and valid.any():
        nearest = distance_transform_edt(~valid, return_distances=False, return_indices=True)
        pixels = pixels[tuple(nearest)]
    planes = np.zeros((len(channels), *pixels.shape[:2]), np.float32)
    for k in channels if valid is None or valid.any() else ():
        scales[k].apply(pixels[..., k], planes[k])
    return torch.from_numpy(planes)


def _sample(pixels: NDArray[Any], valid: NDArray[np.bool_] | None) -> NDArray[np.float64]:
    """Evenly spread valid values [2, count]: their own, and those of the next valid pixel."""
    height, width = pixels.shape[:2]
    places = range(height * width) if valid is None else np.flatnonzero(valid)
    if len(places) == 0:
        return np.zeros((2, 1))
    # Multiples of the golden ratio fall in step with no pattern of the image.
    picks = (
        np.arange(len(places))
        if len(places) <= _SAMPLE
        else np.arange(_SAMPLE) * 0.6180339887 % 1 * len(places)
    )
    picks = np.sort(picks.astype(np.int64))
    picks = np.stack([picks, np.minimum(picks + 1, len(places) - 1)])
    rows, columns = np.divmod(picks if isinstance(places, range) else places[picks], width)
    return pixels[rows, columns].reshape(2, -1).astype(np.float64)
