"""The arguments of a `Segmenter`, checked and made into a `Grid`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import as_array
from .grid import Grid, Offsets
from .model import ImageConfig
from .stack import Stack, guess_axes


def as_grid(
    config: ImageConfig | None,
    image: Any = None,
    *,
    boundaries: Any = None,
    superpixels: Any = None,
    mask: Any = None,
    channels: Sequence[int] | None = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    offsets: Sequence[Sequence[int]] | None = None,
    invert: bool | None = None,
    labels: Any = None,
    name: str = "`image`",
) -> Grid:
    """Nothing is read. What is not given is taken from the `config` of the model, if there is one.

    Each input is an array, or a `Stack` that states its axes. `labels` only help to tell those.
    """
    if image is None and boundaries is None:
        raise ValueError("give an `image`, or `boundaries`")
    if boundaries is None and (offsets is not None or invert):
        raise ValueError("`offsets` and `invert` describe `boundaries`, which are not given")
    given = image, boundaries, superpixels, mask, labels
    image, boundaries, superpixels, mask, labels = (
        x if x is None or isinstance(x, Stack) else as_array(x) for x in given
    )
    if config is not None:
        channels = config.chosen_channels if channels is None else channels
        invert = config.invert if invert is None else invert
    if image is not None:
        if axes is None and not isinstance(image, Stack):
            shapes = [x.shape for x in (superpixels, mask, labels, boundaries) if x is not None]
            shapes = [
                x[-2:] if x[1:] == image.shape[:2] != x[:2] else x for x in shapes
            ]  # annotators
            expected = 0 if channels is not None else getattr(config, "channels", None)
            volume = config is not None and config.dimensions == 3
            axes = guess_axes(image.shape, name, shapes[0] if shapes else None, expected, volume)
        lead = image = _named(image, axes, name)
        boundaries = (
            boundaries
            if boundaries is None
            else beside(lead, boundaries, "`boundaries`", "anywhere")
        )
    else:
        lead = boundaries = _lone_boundaries(boundaries, axes, offsets, superpixels)
    order = [[a for a in lead.axes if a in lead.space].index(a) for a in lead.space]
    if (
        offsets is None
        and config is not None
        and boundaries is not None
        and boundaries.channels > 1
    ):
        offsets, steps = config.offsets, list(range(len(order)))
    else:
        steps = order
    if spacing is None and config is not None and len(config.spacing or ()) == len(order):
        spacing, order = config.spacing, list(range(len(order)))
    return Grid(
        image,
        boundaries,
        None if superpixels is None else beside(lead, superpixels, "`superpixels`"),
        None if mask is None else beside(lead, mask, "`mask`"),
        None if boundaries is None else _offsets(offsets, boundaries.channels, steps),
        bool(invert),
        None if spacing is None else _spacing(spacing, order),
        None if channels is None else [int(k) for k in channels],
    )


def beside(lead: Stack, array: Any, name: str, channels: str = "") -> Stack:
    """An array for the same pixels as `lead`: on its own axes if they fit, or else on `lead`'s.

    It may have `channels` "first", or "anywhere" that they usually are.
    """
    data, axes = array.data if isinstance(array, Stack) else array, lead.result_axes
    long = "".join(axis for axis in axes if axis in lead.space or lead.length(axis) > 1)
    readings = [array.axes] if isinstance(array, Stack) else []
    readings += [axes, long, "".join(a for a in axes if a in lead.space), f"C{axes}", f"C{long}"]
    for reading in [*readings, lead.axes, f"{axes}C", axes.replace("T", "TC")]:
        free = channels == "anywhere" or (channels == "first" and reading[0] == "C")
        if len(reading) == len(data.shape) and _fits(Stack(data, reading), lead, free):
            return Stack.of(data, reading, name)
    wanted = [lead.length(axis) for axis in long]
    raise ValueError(f"{name} must have the image's shape {wanted}, not {list(data.shape)}")


def _fits(stack: Stack, lead: Stack, channels: bool) -> bool:
    same = stack.shape == lead.shape and stack.length("T") in (1, lead.length("T"))
    return same and (channels or stack.channels == 1)


def _named(array: Any, axes: str | None, name: str) -> Stack:
    if not isinstance(array, Stack):
        return Stack.of(array, axes or "", name)
    return array if axes is None else Stack.of(array.data, axes, name)


def _lone_boundaries(array: Any, axes: str | None, offsets: Any, superpixels: Any) -> Stack:
    """Unless `axes` say where they are, affinities come first."""
    rank = len((array.data if isinstance(array, Stack) else array).shape)
    if axes is None and not isinstance(array, Stack):
        flat = offsets is None and (superpixels is None or superpixels.shape == array.shape)
        single = rank == 2 or (rank == 3 and flat and min(array.shape) > 2)
        axes = "ZYX"[3 - rank :] if single else f"C{'ZYX'[4 - rank :]}" if rank in (3, 4) else None
        if axes == "CYX" and flat and len(array) != 2:
            axes = "YXC"
        axes = axes or guess_axes(array.shape, "`boundaries`", None, None, False)
    elif axes is not None and "C" not in axes.upper() and rank == len(axes) + 1:
        axes = f"C{axes}"
    return _named(array, axes, "`boundaries`")


def _offsets(offsets: Any, maps: int, order: list[int]) -> Offsets | None:
    units = -np.eye(len(order), dtype=int)
    if offsets is None and maps == 1:
        return None
    if offsets is None and maps != len(order):
        raise ValueError(f"`boundaries` has {maps} maps: give their --offsets (`offsets`)")
    steps = units if offsets is None else np.asarray(offsets)
    if steps.shape != (maps, len(order)) or steps.dtype.kind not in "iu":
        raise ValueError(
            f"`offsets` must be {len(order)} whole numbers for each of the {maps} maps of "
            f"`boundaries`, not {offsets}"
        )
    if not all((np.abs(steps) == -unit).all(axis=1).any() for unit in units):
        raise ValueError(f"`offsets` must have a step of 1 or -1 along each axis, not {offsets}")
    return tuple(map(tuple, steps[:, order].tolist()))


def _spacing(spacing: Sequence[float], order: list[int]) -> tuple[float, ...]:
    if len(spacing) != len(order) or not all(0 < n < math.inf for n in spacing):
        raise ValueError(
            f"`spacing` must be {len(order)} positive numbers, one for each axis of space, "
            f"not {list(spacing)}"
        )
    return tuple(float(spacing[k]) for k in order)
