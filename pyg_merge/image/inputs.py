"""The arguments of a `Segmenter`, checked and made into a `Grid`."""

import math
from collections.abc import Sequence
from typing import Any

from .arrays import as_array
from .grid import Grid
from .maps import checked_offsets, lone_axes, one_map
from .model import ImageConfig
from .stack import FEW, Stack, guess_axes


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
    boundary_channel: int | None = None,
    labels: Any = None,
    name: str = "`image`",
) -> Grid:
    """What is not given is taken from the `config` of the model, if there is one.

    Each input is an array, or a `Stack` that states its axes. `labels` only help to tell those.
    """
    if image is None and boundaries is None:
        raise ValueError("give an `image`, or `boundaries`")
    if boundaries is None and (offsets is not None or invert or boundary_channel is not None):
        raise ValueError("an option describes `boundaries`, which are not given")
    given = image, boundaries, superpixels, mask, labels
    image, boundaries, superpixels, mask, labels = (
        x if x is None or isinstance(x, Stack) else as_array(x) for x in given
    )
    if config is not None:
        channels = config.chosen_channels if channels is None else channels
        invert = config.invert if invert is None else invert
        boundary_channel = config.boundary_channel if boundary_channel is None else boundary_channel
    others = [x for x in (superpixels, mask, labels) if x is not None]
    if image is not None:
        image = lead = _image(image, axes, name, [*others, boundaries], channels, config)
        if boundaries is not None:
            boundaries = beside(lead, boundaries, "`boundaries`", "anywhere")
    else:
        if channels is not None and not getattr(config, "chosen_channels", None):
            raise ValueError("`channels` are an image's: choose a map with --boundary-channel")
        data = stored_array(boundaries)
        if axes is not None or not isinstance(boundaries, Stack):
            same = any(stored_array(x).shape == data.shape for x in others)
            boundaries = Stack.of(data, lone_axes(data.shape, axes, offsets, same), "`boundaries`")
        lead = boundaries
    steps = order = [[a for a in lead.axes if a in lead.space].index(a) for a in lead.space]
    if boundaries is not None and offsets is None:
        if config is not None and config.offsets and boundaries.channels > 1:
            offsets, steps = config.offsets, list(range(len(order)))
        else:
            boundaries = one_map(boundaries, boundary_channel)
    if spacing is None and config is not None and len(config.spacing or ()) == len(order):
        spacing, order = config.spacing, list(range(len(order)))
    return Grid(
        image,
        boundaries,
        None if superpixels is None else beside(lead, superpixels, "`superpixels`"),
        None if mask is None else beside(lead, mask, "`mask`"),
        None if boundaries is None else checked_offsets(offsets, boundaries, steps),
        bool(invert),
        None if spacing is None else _spacing(spacing, order),
        None if channels is None else [int(k) for k in channels],
    )


def beside(lead: Stack, array: Any, name: str, channels: str = "") -> Stack:
    """An array for the same pixels as `lead`: on its own axes if they fit, or else on `lead`'s.

    It may have `channels` "first", or "anywhere" that they usually are.
    """
    data, axes = stored_array(array), lead.result_axes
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


def stored_array(given: Any) -> Any:
    return given.data if isinstance(given, Stack) else given


def _image(
    image: Any,
    axes: str | None,
    name: str,
    others: list[Any],
    channels: Any,
    config: ImageConfig | None,
) -> Stack:
    """On the `axes`, or its own, or those that the `others` and the model make likely."""
    others, shape = [x for x in others if x is not None], stored_array(image).shape
    if axes is None and isinstance(image, Stack):
        if (
            image.axes == "CYX"
            and image.channels > 1
            and any(stored_array(x).shape == shape for x in others)
        ):
            raise ValueError(
                f"{name} calls the first axis of {list(shape)} channels, but its labels or "
                "maps have that axis too: give --axes (`axes`), such as ZYX for a volume"
            )
        return image
    if axes is None:
        space = others[0].shape if others else None
        if space is not None and shape in (space[1:], space[:-1]):  # several maps, or annotators
            space = shape
        elif space is not None and space[1:] == shape[:2] != space[:2]:
            space = shape[:2]
        expected = 0 if channels is not None else getattr(config, "channels", None)
        volume = getattr(config, "dimensions", 2) == 3
        if (
            expected == 0
            and not (space or volume)
            and len(shape) == 3
            and shape[0] <= FEW < shape[2]
        ):
            space = shape[1:]  # channels were chosen, so a few planes are those
        axes = guess_axes(shape, name, space, expected, volume)
    return Stack.of(stored_array(image), axes, name)


def _spacing(spacing: Sequence[float], order: list[int]) -> tuple[float, ...]:
    if len(spacing) != len(order) or not all(0 < n < math.inf for n in spacing):
        raise ValueError(
            f"`spacing` must be {len(order)} positive numbers, one for each axis of space, "
            f"not {list(spacing)}"
        )
    return tuple(float(spacing[k]) for k in order)
