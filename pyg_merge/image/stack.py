"""Arrays with named axes, read a box at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import check_size
from .boxes import Box, whole

FEW = 4  # an unnamed axis up to this long holds channels


@dataclass(frozen=True, eq=False)
class Stack:
    """Anything that slices as a NumPy array does. A box of it is [Y, X, C] or [Z, Y, X, C].

    >>> stack = Stack(np.zeros((2, 5, 6, 7)), "CXYZ")
    >>> stack.shape, stack.channels, stack.read().shape
    ((7, 6, 5), 2, (7, 6, 5, 2))
    """

    data: Any
    axes: str
    """Letters of TZYXC, and "-" for an axis of length 1 that means nothing."""
    time: int = 0
    channel: int | None = None
    """The only one to read, if any."""

    @classmethod
    def of(cls, data: Any, axes: str, name: str) -> Stack:
        """Check the axes. A single slice is an image."""
        axes, shape = axes.upper(), list(data.shape)
        named = axes.replace("-", "")
        if len(set(named)) < len(named) or not set("YX") <= set(named) <= set("TZYXC"):
            raise ValueError(f"`axes` takes Y, X and any of Z, C and T, once each, not {axes!r}")
        if len(axes) != len(shape):
            raise ValueError(f"{name} has shape {shape}, which does not fit the axes {axes}")
        if data.dtype.kind not in "buif":
            raise ValueError(f"{name} must be an array of real numbers, not of {data.dtype}")
        if 0 in shape:
            raise ValueError(f"{name} has no pixels: its shape is {shape}")
        return cls(data, axes)

    def length(self, axis: str) -> int:
        return self.data.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def space(self) -> str:
        return "ZYX" if self.length("Z") > 1 else "YX"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(self.length, self.space))

    @property
    def channels(self) -> int:
        return self.length("C") if self.channel is None else 1

    def check_size(self) -> None:
        """Refuse it if it is too large to segment in memory."""
        check_size("it", *self.shape, channels=self.length("C"))
        if self.length("T") > 1:
            check_size("it", self.length("T"), *self.shape, channels=self.length("C"))

    def load(self) -> Stack:
        """The same in memory, in the machine's byte order, unless it is too large."""
        self.check_size()
        data = np.asanyarray(self.data[...])
        return replace(self, data=data.astype(data.dtype.newbyteorder("="), copy=False))

    def at(self, time: int) -> Stack:
        """One time point. Without a time axis, it is the same at all."""
        return replace(self, time=time if self.length("T") > 1 else 0)

    def read(self, box: Box | None = None) -> NDArray[Any]:
        index: dict[str, Any] = dict(zip(self.space, box or whole(self.shape), strict=True))
        kept = [axis for axis in self.axes if axis in (*index, "C")]
        index |= {"T": self.time, "C": slice(None)}
        values = np.asanyarray(self.data[tuple(index.get(axis, 0) for axis in self.axes)])
        values = values.transpose([kept.index(a) for a in f"{self.space}C" if a in kept])
        values = values if "C" in kept else values[..., None]
        return values if self.channel is None else values[..., self.channel, None]

    @property
    def result_axes(self) -> str:
        return "".join(axis for axis in self.axes if axis in "TZYX")

    def arrange(self, frames: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Results for each time point, in the order of this stack's axes but for the channels."""
        result = np.stack(frames) if len(frames) > 1 else frames[0][None]
        result = result.reshape([self.length(axis) for axis in "TZYX"])
        order = self.result_axes
        result = result.transpose(["TZYX".index(a) for a in dict.fromkeys([*order, *"TZYX"])])
        return result.reshape([self.length(axis) for axis in order])


def guess_axes(
    shape: Sequence[int], name: str, space: Sequence[int] | None, channels: int | None, volume: bool
) -> str:
    """The axes of an array that does not state them, if only one reading is likely.

    Args:
        space: The shape of the pixels, if another input shows it.
        channels: How many channels are expected. With 0, any number that is the shortest axis.
        volume: Whether a volume is expected.

    >>> guess_axes((20, 64, 64), "it", (20, 64, 64), None, False)
    'ZYX'
    """
    shape = tuple(shape)
    if len(shape) == 2:
        return "YX"
    if len(shape) in (3, 4):
        axes = "ZYX"[4 - len(shape) :]
        readings = {f"{axes}C": (shape[:-1], shape[-1]), f"C{axes}": (shape[1:], shape[0])}
        if space is not None:
            if shape == tuple(space) and len(shape) == 3 and shape[-1] > FEW:
                return "ZYX"
            for reading, (pixels, _) in readings.items():
                if pixels == tuple(space):
                    return reading
            if len(space) == 2 and len(shape) == 3:  # what else is wrong will be said
                return "YXC"
        for reading, (pixels, count) in readings.items():
            chosen = channels == 0 and count < min(pixels) and reading == "YXC"
            plain = count <= FEW and (reading == "YXC" or (volume and len(shape) == 4))
            expected = count == channels and (len(shape) == 4 if volume else count != 3)
            if plain or expected or (chosen and not volume):
                return reading
        if volume and len(shape) == 3:
            return "ZYX"
    if len(shape) < 2:
        raise ValueError(
            f"{name} must be an array of real numbers, of shape [H, W] or more, not {list(shape)}"
        )
    raise ValueError(
        f"{name} has shape {list(shape)}, and does not say what its axes are: give them with "
        "--axes (`axes`), such as ZYX for a volume, TYX for time points, or CYX or YXC for channels"
    )
