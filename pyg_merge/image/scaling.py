"""Bringing images of any type, range and offset to the scale that the network expects."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from numpy.typing import NDArray

SAMPLE = 30_000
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
    def of(cls, pairs: NDArray[np.float64]) -> "Scale":
        """From a `sample`, or some of its channels.

        Constant areas, such as an undeclared no-data value, say nothing of the usual range. Sparse
        objects lie far outside it, so only what is also far above the noise is an outlier.
        """
        values, neighbours = pairs.reshape(2, -1) if pairs.size else np.zeros((2, 1))
        peak = np.abs(values).max() or 1.0
        values, neighbours = values / peak, neighbours / peak  # so that squares cannot overflow
        varies = values != neighbours
        low, high = values.min(), values.max()
        if varies.any():
            some = np.flatnonzero(varies)
            some = some[:: 7 if len(some) > SAMPLE else 1]  # in step with no usual channel count
            low, high = np.quantile([values[some], neighbours[some]], [_TAIL, 1 - _TAIL])
            noise = np.median(np.abs(values[some] - neighbours[some]))
            margin = max(_RANGES * (high - low), _NOISES * noise * (varies.mean() > 0.05))
            low, high = low - margin, high + margin
        usual = values[varies | ((values >= low) & (values <= high))].clip(low, high)
        mean, deviation = usual.mean(), usual.std() or np.ptp(values) or 1.0
        limits = (np.array([low, high]) - mean) / deviation if varies.any() else (-1e3, 1e3)
        return cls(float(mean * peak), float(deviation * peak), *map(float, limits))

    @classmethod
    def each(cls, pairs: NDArray[np.float64], joint: bool) -> list["Scale"]:
        """One for each channel of a `sample`. With `joint`, as for colours, they are alike."""
        channels = range(pairs.shape[2])
        return (
            [cls.of(pairs)] * len(channels) if joint else [cls.of(pairs[..., k]) for k in channels]
        )

    def apply(self, pixels: NDArray[Any], out: NDArray[np.float32]) -> None:
        """Standardise one channel. Lone outliers go, and the others are compressed."""
        with np.errstate(over="ignore", invalid="ignore"):
            if np.result_type(pixels, np.float32) == np.float32:
                np.subtract(pixels, np.float32(self.mean), out=out)
                out /= np.float32(self.deviation)
            else:
                np.divide(pixels - self.mean, self.deviation, out=out, casting="unsafe")
            if self.low <= out.min() and out.max() <= self.high:
                return
            *slices, rows, columns = np.nonzero((out < self.low) | (out > self.high))
        height, width = out.shape[-2:]
        near = [
            out[(*slices, (rows + i).clip(0, height - 1), (columns + j).clip(0, width - 1))]
            for i, j in np.indices((3, 3)).reshape(2, 9).T - 1
        ]
        values = np.nan_to_num(np.partition(near, 4, axis=0)[4])
        inside = values.clip(self.low, self.high)
        room = (self.high - self.low) / 4
        out[(*slices, rows, columns)] = inside + room * np.tanh(
            (values - inside).clip(-9 * room, 9 * room) / room
        )


def standardise(
    pixels: NDArray[Any], valid: NDArray[np.bool_] | None, scales: Sequence[Scale]
) -> torch.Tensor:
    """Pixels [..., C] as [C, ...] with about mean 0 and variance 1, whatever their outliers.

    Those that are not `valid` take the value of the nearest one that is, so that they show no edge.
    """
    if valid is not None and valid.any():
        nearest = scipy.ndimage.distance_transform_edt(
            ~valid, return_distances=False, return_indices=True
        )
        pixels = pixels[tuple(nearest)]
    planes = np.zeros((len(scales), *pixels.shape[:-1]), np.float32)
    for k, scale in enumerate(scales) if valid is None or valid.any() else ():
        scale.apply(pixels[..., k], planes[k])
    return torch.from_numpy(planes)


def sample(pixels: NDArray[Any], valid: NDArray[np.bool_] | None, share: float) -> NDArray[Any]:
    """An evenly spread `share` of the valid pixels, [2, count, C]: each, and the next valid one."""
    places = range(math.prod(pixels.shape[:-1])) if valid is None else np.flatnonzero(valid)
    picks = np.arange(len(places) if share >= 1 else math.ceil(share * len(places) - 1e-6))
    if share < 1:  # multiples of the golden ratio fall in step with no pattern of the image
        picks = (np.modf(picks * 0.6180339887)[0] * len(places)).astype(np.int64)
    picks = np.stack([picks, np.minimum(picks + 1, len(places) - 1)])
    picks = picks if isinstance(places, range) else places[picks]
    if pixels.flags.c_contiguous:
        return pixels.reshape(-1, pixels.shape[-1]).take(picks, axis=0).astype(np.float64)
    return pixels[np.unravel_index(picks, pixels.shape[:-1])].astype(np.float64)
