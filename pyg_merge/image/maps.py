"""How the user's `boundaries` are laid out: one map, one of several, or affinities."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .grid import Offsets, glimpse
from .stack import Stack, guess_axes


def lone_axes(shape: tuple[int, ...], axes: str | None, offsets: Any, same: bool) -> str:
    """The axes of maps that come with no image. `same` says that another input has their shape.

    >>> [lone_axes(shape, None, None, False) for shape in ((9, 9, 9), (2, 9, 9), (9, 9, 9, 1))]
    ['ZYX', 'CYX', 'ZYXC']
    """
    last = (
        shape[-1:] <= (4,) < shape[:1] if offsets is None else shape[0] != len(offsets) == shape[-1]
    )
    if (
        axes is None
        and len(shape) == 3
        and offsets is None
        and (same or (shape[0] > 2 and not last))
    ):
        return "ZYX"
    if axes is None and len(shape) not in (3, 4):
        return guess_axes(shape, "`boundaries`", None, None, False)
    axes = (axes or "ZYX"[4 - len(shape) :]).upper()
    if "C" in axes or len(shape) != len(axes) + 1:
        return axes
    return f"{axes}C" if last else f"C{axes}"


def one_map(maps: Stack, channel: int | None) -> Stack:
    """For maps with no offsets: the chosen one, or the first if they are a grey saved as RGB."""
    if channel is not None:
        if channel not in range(maps.channels):
            raise ValueError(f"`boundaries` has no channel {channel}")
        return replace(maps, channel=channel)
    if maps.channels == 1:
        return maps
    values = glimpse(maps.load() if math.prod(maps.data.shape) < 2**26 else maps)
    values = np.ma.compress_rows(np.ma.masked_invalid(values.astype(np.float32)))
    if values.size and np.ptp(values) > 0:
        if (values[:, :3] == values[:, :1]).all() and maps.channels in (3, 4):
            return replace(maps, channel=0)
        if np.ptp(total := values.sum(axis=1)) < 0.02 * total.max():
            raise ValueError(
                f"the {maps.channels} maps of `boundaries` add up to one, as classes "
                "do: choose that of the boundary with --boundary-channel (`boundary_channel`)"
            )
    return maps


def checked_offsets(offsets: Any, maps: Stack, order: list[int]) -> Offsets | None:
    """Along Z, Y and X, from steps along the axes in `order`."""
    units, count = -np.eye(len(order), dtype=int), maps.channels
    if offsets is None and count == 1:
        return None
    read = f"`boundaries` has shape {list(maps.data.shape)}, read as {maps.axes}"
    if offsets is None and count != len(order):
        raise ValueError(
            f"{read}: give the --offsets (`offsets`) of its {count} maps, choose a "
            "--boundary-channel (`boundary_channel`), or give other --axes (`axes`)"
        )
    steps = units if offsets is None else np.asarray(offsets)
    if steps.shape != (count, len(order)) or steps.dtype.kind not in "iu":
        raise ValueError(
            f"{read}: `offsets` must be {len(order)} integers for each of the {count} maps, "
            f"not {offsets}"
        )
    if not all((np.abs(steps) == -unit).all(axis=1).any() for unit in units):
        raise ValueError(f"`offsets` must have a step of 1 or -1 along each axis, not {offsets}")
    return tuple(map(tuple, steps[:, order].tolist()))
