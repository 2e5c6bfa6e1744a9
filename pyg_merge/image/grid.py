"""The inputs for one image or volume, and what is decided once for all of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .arrays import Alpha, choose_channels, data_and_mask, is_picture
from .boxes import Box, cells, moved, shape_of, whole, widen
from .scaling import SAMPLE, Scale, sample, standardise
from .stack import Stack

Mask = NDArray[np.bool_] | None
Offsets = tuple[tuple[int, ...], ...]

_CHUNK = {2: 2048, 3: 256}  # the side of what one step of a survey reads
_MOST_STRETCH = 4


class Runner:
    """Runs the steps of a pass over a grid, here and in turn. `blockwise` has one on Dask."""

    def map(self, phase: str, step: Callable[[Box], Any], boxes: Sequence[Box]) -> Iterable[Any]:
        return [step(box) for box in boxes]

    def array(self, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
        """An array of float32, whose `chunks` the steps can fill."""
        return np.empty(shape, np.float32)


class Contents(NamedTuple):
    """What a box of a grid holds."""

    image: Tensor | None
    """[C, ...], standardised."""
    boundaries: Tensor | None
    """[maps, ...], from 0 to 1."""
    valid: Mask
    """The pixels that are data, if not all are."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Inputs of one shape. Once surveyed, any box of it can be read without the rest."""

    image: Stack | None = None
    boundaries: Stack | None = None
    superpixels: Stack | None = None
    mask: Stack | None = None
    offsets: Offsets | None = None
    """If the boundaries are affinities, the step to the other pixel for each."""
    invert: bool = False
    spacing: tuple[float, ...] | None = None
    chosen: Sequence[int] | None = None
    alpha: Alpha = "unstated"

    # What `model.prepare` decides.
    box: Box = ()
    """The part that is segmented. Tiles start at its corner, so a border does not shift them."""
    channels: int = 0
    picture: bool = False
    """Whether a fourth channel is opacity."""
    scales: Sequence[Scale] = ()
    """One for each channel, or none if the image is standard already."""
    levels: tuple[float, float] = (0.0, 1.0)
    """The values of the boundaries that mean none and a sure one."""
    tile: int = 2**30
    """The side of a tile."""
    zoom: int = 1
    small: Any = None
    """With a `zoom`, the standardised `box` shrunk by it, [C, h, w]."""

    @classmethod
    def standard(cls, image: Tensor) -> Grid:
        """Of a standardised image [C, H, W]."""
        stack = Stack(image.cpu().numpy(), "CYX")
        return cls(stack, box=whole(stack.shape), channels=len(image))

    @property
    def lead(self) -> Stack:
        """The input whose axes the result has."""
        stack = self.image or self.boundaries
        assert stack is not None
        return stack

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lead.shape

    @property
    def stretch(self) -> tuple[int, ...]:
        """About how many times longer a voxel is along each axis than along its shortest."""
        if self.spacing is None or len(self.shape) == 2:
            return (1,) * len(self.shape)
        return tuple(min(round(n / min(self.spacing)), _MOST_STRETCH) for n in self.spacing)

    @property
    def stacks(self) -> dict[str, Stack]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Stack)}

    def load(self) -> Grid:
        """The same in memory, unless it is too large."""
        return replace(self, **{name: stack.load() for name, stack in self.stacks.items()})  # type: ignore[arg-type]

    def frames(self) -> list[Grid]:
        """A grid for each time point."""
        stacks: dict[str, Any] = self.stacks
        times = range(self.lead.length("T"))
        return [replace(self, **{k: v.at(t) for k, v in stacks.items()}) for t in times]

    def values(self, box: Box) -> tuple[Any, Any, Mask]:
        """The image's channels and the boundaries as they are stored, and the valid pixels."""
        image = maps = None
        masks = []
        if self.image is not None:
            pixels = choose_channels(self.image.read(box), self.chosen, self.picture)
            image, valid = data_and_mask(pixels, self.picture and self.chosen is None)
            masks.append(valid)
        if self.boundaries is not None:
            maps, valid = data_and_mask(self.boundaries.read(box), False)
            masks.append(valid)
        if self.mask is not None:
            marks = np.ma.filled(self.mask.read(box)[..., 0], 0)
            masks.append((marks != 0) & (marks == marks))
        known = [mask for mask in masks if mask is not None and not mask.all()]
        return image, maps, np.logical_and.reduce(known) if known else None

    def read(self, box: Box) -> Contents:
        image, maps, valid = self.values(box)
        image = image if self.channels else None
        if image is not None:
            image = standardise(image, valid, self.scales) if self.scales else _planes(image)
            if len(image) == 2 != self.channels:
                image = torch.cat([image, image.mean(0, keepdim=True)])
            image = image.expand(self.channels, *shape_of(box))
        if maps is not None:
            low, high = self.levels
            maps = _planes(maps) if (low, high) == (0, 1) else (_planes(maps) - low) / (high - low)
            maps = maps.clamp_(0, 1)
            maps = maps if valid is None else maps.where(torch.from_numpy(valid), 1)
        return Contents(image, maps, valid)


def _planes(values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.array(np.moveaxis(values, -1, 0), np.float32, order="C"))


def survey(grid: Grid, channels: int, joint: bool, runner: Runner) -> Grid:
    """Find where the data lies and how to scale it, for a model that reads `channels`.

    With `joint`, as for colours, the channels share one scale.
    """
    everything, side = whole(grid.shape), _CHUNK[len(grid.shape)]
    grid = replace(grid, box=everything, channels=channels)
    if grid.image is not None and channels:
        grid = _read_channels(grid, grid.image)
    parts = list(runner.map("Finding the data", partial(_extent, grid), cells(everything, side)))
    if not (found := [part for part in parts if part is not None]):
        return replace(grid, box=whole([0] * len(everything)))
    counts, starts, stops, ranges = zip(*found, strict=True)
    box = tuple(map(slice, np.min(starts, axis=0).tolist(), np.max(stops, axis=0).tolist()))
    levels = _levels(grid.boundaries, np.array(ranges))
    grid = replace(grid, box=box, levels=levels[::-1] if grid.invert else levels)
    if grid.image is None or not channels:
        return grid
    step = partial(_sample, grid, SAMPLE / sum(counts))
    values = np.concatenate(list(runner.map("Scaling", step, cells(box, side))), axis=1)
    return replace(grid, scales=Scale.each(values, joint and values.shape[2] != 2))


def glimpse(image: Stack) -> NDArray[Any]:
    """The pixels [n, C] of a small image, or those of a few places in a large one."""
    everything = whole(image.shape)
    if math.prod(image.shape) <= 2**22:
        return image.read().reshape(-1, image.channels)
    centres = (np.random.default_rng(0).random((32, len(everything))) * image.shape).astype(int)
    boxes = (widen(tuple(map(slice, at, at)), 16, everything) for at in centres.tolist())
    return np.concatenate([image.read(box).reshape(-1, image.channels) for box in boxes])


def has_opacity(grid: Grid) -> bool:
    """Whether the image is RGBA. Its values tell only where its file does not.

    Choosing channels says that an array holds measurements, so it never hides a pixel.
    """
    if grid.image is None or grid.image.channels != 4 or 3 in (grid.chosen or ()):
        return False
    if grid.alpha in ("yes", "no"):
        return grid.alpha == "yes"
    pixels = glimpse(grid.image)
    if grid.chosen is None:
        return is_picture(pixels)
    if grid.alpha == "by default" and is_picture(pixels) and not pixels[:, 3].all():
        raise ValueError(
            "the image's fourth channel may be opacity, or a measurement that tifffile marked "
            "as that. To keep the pixels where it is 0, give --axes (`axes`), such as YXC. To "
            "leave them out, give --mask (`mask`) as well"
        )
    return False


def _read_channels(grid: Grid, image: Stack) -> Grid:
    """Decide whether a fourth channel is opacity, and check that the model takes the others."""
    channels, chosen = grid.channels, grid.chosen
    grid = replace(grid, picture=(channels == 3 or chosen is not None) and has_opacity(grid))
    given = grid.values(whole([1] * len(image.shape)))[0].shape[-1]
    if given != channels and not (channels == 3 and given in ((1,) if chosen is None else (1, 2))):
        expected = "a grey, RGB or RGBA image" if channels == 3 else f"{channels} channels"
        verb = "is not marked as" if grid.alpha == "no" else "does not look like"
        doubt = f", and the last {verb} opacity" if (channels, given) == (3, 4) else ""
        raise ValueError(
            f"the model takes {expected}, but the image has {given} channels{doubt}: its shape is "
            f"{list(image.data.shape)}, read as {image.axes}. Choose some with --channels "
            "(`channels`), or give other --axes (`axes`)"
        )
    return grid


def _extent(grid: Grid, box: Box) -> tuple[Any, ...] | None:
    """The number of valid pixels, their box's two corners, and the spread of their boundaries.

    That is the least and the greatest value, how many lie outside 0 to 1, and if any do, how many
    are not 0.
    """
    _, maps, valid = grid.values(box)
    count = math.prod(shape_of(box)) if valid is None else int(np.count_nonzero(valid))
    if count == 0:
        return None
    if valid is not None:
        others = (tuple(set(range(valid.ndim)) - {axis}) for axis in range(valid.ndim))
        used = [np.flatnonzero(valid.any(axis=axes)) for axes in others]
        box = moved(tuple(slice(int(at[0]), int(at[-1]) + 1) for at in used), box)
        maps = maps if maps is None else maps[valid]
    spread: list[Any] = [0, 1, 0, 0] if maps is None else [maps.min(), maps.max(), 0, 0]
    if spread[0] < 0 or spread[1] > 1:
        spread[2:] = np.count_nonzero((maps < 0) | (maps > 1)), np.count_nonzero(maps)
    return count, [s.start for s in box], [s.stop for s in box], list(map(float, spread))


def _levels(maps: Stack | None, spreads: NDArray[np.float64]) -> tuple[float, float]:
    """Chances keep their values, despite a few strays. Any other map spans its own range."""
    low, high, (strays, nonzero) = spreads[:, 0].min(), spreads[:, 1].max(), spreads[:, 2:].sum(0)
    if maps is None or strays <= 0.001 * nonzero:
        return 0.0, 1.0
    return 0.0 if maps.data.dtype == np.uint8 or low == high else float(low), float(high)


def _sample(grid: Grid, share: float, box: Box) -> NDArray[np.float64]:
    image, _, valid = grid.values(box)
    return sample(image, valid, share)
