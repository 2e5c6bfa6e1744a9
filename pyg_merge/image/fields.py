"""What is known at each pixel of a tile, whether from the network or from the user's boundaries."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Take = Callable[[Tensor], Tensor]


class Maps(NamedTuple):
    """Channels [C, ...] over a tile. An image's may be coarser than it, and reach beyond it."""

    values: Tensor
    factor: int = 1
    """The pixels to a value, along each axis."""
    corner: tuple[int, ...] = (0, 0)
    """Where the tile starts in them, in pixels."""


class Fields(NamedTuple):
    """The values in a tile, from which its fragments are cut and described."""

    strength: Tensor
    """The smoothed chance of a boundary, whose basins are the fragments."""
    nodes: Sequence[Maps]
    """What fragments take the means of."""
    contacts: Callable[[int, Take], list[Tensor]]
    """For an axis, the features of contacts between pixels and the ones before them.

    The first is the chance of a boundary. `Take` picks those pixels from a map of the tile.
    """
    valid: Tensor | None = None
    foreground: Tensor | None = None
    """The chance of lying in an object."""
    far: Sequence[tuple[tuple[int, ...], Tensor]] = ()
    """Long offsets, each with the chance of a boundary between a pixel and the one that far on."""
    walls: Tensor | None = None
    """As in `ops.basins`."""


def boundary_map(fields: Fields, starts: Sequence[int]) -> Tensor:
    """The highest chance of a boundary between each pixel and a neighbour. No data has 1.

    `starts` are the places of the tile's corner. At 0, no pixel lies before it.
    """
    shape, level = fields.strength.shape, torch.zeros_like(fields.strength)
    for axis, start in enumerate(starts):
        chance = fields.contacts(axis, torch.flatten)[0].view(shape).clone()
        chance.select(axis, 0).mul_(start > 0)
        level = level.maximum(chance).maximum(shifted(chance, axis, 1))
    return level if fields.valid is None else level.where(fields.valid, 1)


def shifted(values: Tensor, axis: int, step: int) -> Tensor:
    """The value `step` further along an axis, or the last one that there is."""
    length = values.size(axis)
    index = (torch.arange(length, device=values.device) + step).clamp(0, length - 1)
    return values.index_select(axis, index)


def with_next(values: Tensor, axis: int) -> Tensor:
    """`values + shifted(values, axis, 1)`, in one pass."""
    total, inner = torch.empty_like(values), values.size(axis) - 1
    torch.add(
        values.narrow(axis, 0, inner),
        values.narrow(axis, 1, inner),
        out=total.narrow(axis, 0, inner),
    )
    total.select(axis, -1).copy_(2 * values.select(axis, -1))
    return total


def smooth(values: Tensor, stretch: Iterable[int]) -> Tensor:
    """Blur by (1, 2, 1) / 4, along the axes on which voxels are not far longer than on others."""
    axes = [axis for axis, length in enumerate(stretch) if length < 3]
    for axis in axes:
        sums, inner = with_next(values, axis), values.size(axis) - 1
        first, values = values.select(axis, 0), torch.empty_like(values)
        torch.add(
            sums.narrow(axis, 0, inner),
            sums.narrow(axis, 1, inner),
            out=values.narrow(axis, 1, inner),
        )
        values.select(axis, 0).copy_(sums.select(axis, 0) + 2 * first)
    return values.mul_(0.25 ** len(axes))


def strength_of(chances: Sequence[Tensor], stretch: Sequence[int]) -> Tensor:
    """The smoothed chance of a boundary at each pixel, from that before it along each axis."""
    shares = [length**-1 / sum(2 / n for n in stretch) for length in stretch]
    total = with_next(chances[0], 0).mul_(shares[0])
    for axis in range(1, len(chances)):
        total.add_(with_next(chances[axis], axis), alpha=shares[axis])
    return smooth(total, stretch)
