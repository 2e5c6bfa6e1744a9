"""Noticing coordinates that were rounded before they were read."""

import warnings

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 10_000


def check_precision(pos: NDArray[np.float64], spacing: float | np.floating) -> None:
    """Warn if float32 has rounded points [N, 3] by a good part of the `spacing` between them.

    Then they are all values of float32, and they use its last bit, unlike a grid of whole numbers.
    """
    sample = pos[:: len(pos) // _SAMPLE + 1].clip(-(2.0**100), 2.0**100)
    single = sample.astype(np.float32)
    rounded = (single == sample).all(axis=0) & (np.ptp(single.view(np.int32) & 1, axis=0) > 0)
    steps = np.median(np.spacing(np.abs(single)), axis=0) * rounded
    if steps[axis := steps.argmax()] > spacing / 4:
        warnings.warn(
            f"float32 has rounded the {'xyz'[axis]} coordinates to steps of {steps[axis]:.2g}, "
            f"while points lie about {spacing:.2g} apart. So points have moved or fallen together, "
            "which spoils the segments. Go back to the source, and keep float64 (double), or "
            "subtract an origin before converting",
            stacklevel=2,
        )
