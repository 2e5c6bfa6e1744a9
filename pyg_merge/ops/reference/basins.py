"""The watershed of a grid, and the contacts between its basins."""

import torch
from torch import Tensor

from .chunks import chunks
from .forests import components


def basins(height: Tensor, zones: Tensor | None, walls: Tensor | None) -> tuple[Tensor, Tensor]:
    """The cells of a 2-D or 3-D grid that descend to each minimum, numbered from 1, as int32.

    A cell steps to its lowest neighbour. On a plateau it steps towards the nearest way down, and a
    plateau with none is one minimum. Of equal steps, the first along the axes is taken. With int32
    `zones`, only cells of one zone are neighbours, and zone 0 has no basin. `walls` [axes, ...]
    mark the cells that are no neighbours of the one before them. It also returns the flat place of
    each minimum's first cell.

    >>> basins(torch.tensor([[1., 5, 5, 5, 5, 0, 0]]), None, None)
    (tensor([[1, 1, 1, 2, 2, 2, 2]], dtype=torch.int32), tensor([0, 5]))
    """
    zones = torch.ones_like(height, dtype=torch.int32) if zones is None else zones
    cell = torch.arange(height.numel(), device=height.device).view(height.shape)
    target, lowest, levels = cell, height, []
    for axis in range(height.dim()):
        for shift, edge in ((1, 0), (-1, -1)):
            other, value = cell.roll(shift, axis), height.roll(shift, axis)
            linked = (zones.roll(shift, axis) == zones) & (zones > 0)
            if walls is not None:
                linked &= ~walls[axis].roll(edge, axis)
            linked.select(axis, edge).fill_(False)
            lower = linked & (value < lowest)
            target, lowest = other.where(lower, target), value.where(lower, lowest)
            levels.append(other.where(linked & (value == height), cell).flatten())
    target, cell = target.flatten(), cell.flatten()
    level = torch.stack(levels)
    flat = ((target == cell) & (level != cell).any(0)).nonzero().squeeze(1)
    while (drains := target[level[:, flat]] != level[:, flat]).any():
        reached, first = drains.any(0), drains.byte().argmax(0)
        target[flat[reached]] = level[first, flat][reached]
        flat = flat[~reached]
    minimum = ((target == cell) & (zones.flatten() > 0)).nonzero().squeeze(1)
    pairs = torch.stack([flat.repeat(len(level)), level[:, flat].flatten()])
    number = torch.zeros_like(cell)
    basin, first = components(torch.searchsorted(minimum, pairs), None, len(minimum))
    number[minimum] = basin + 1
    while not torch.equal(further := target[target], target):
        target = further
    return number[target].view(height.shape).int(), minimum[first]


def grid_contacts(labels: Tensor, count: int) -> tuple[Tensor, list[Tensor], Tensor]:
    """Where the int32 labels of a grid, which are below `count`, differ from the ones before them.

    Returns the canonical pairs of labels that touch, for each axis the flat places of the contacts,
    and the pair of each of those in turn.

    >>> grid_contacts(torch.tensor([[2, 2, 1, 0]]).int(), 3)
    (tensor([[0, 1],
            [1, 2]]), [tensor([], dtype=torch.int64), tensor([2, 3])], tensor([1, 0]))
    """
    places, keys = [], []
    for axis in range(labels.dim()):
        before = labels.roll(1, axis)
        before.select(axis, 0).copy_(labels.select(axis, 0))
        places.append((labels != before).flatten().nonzero().squeeze(1))
        u, v = labels.flatten()[places[-1]].long(), before.flatten()[places[-1]].long()
        keys.append(u.minimum(v) * count + u.maximum(v))
    distinct, pair = torch.cat(keys).unique(return_inverse=True)
    return torch.stack([distinct // count, distinct % count]), places, pair


def label_means(
    maps: Tensor, labels: Tensor, count: int, factor: int, top: int, left: int
) -> Tensor:
    """The means [count, C] of `maps` [C, h, w] over each of the int32 `labels` [H, W], or 0.

    The maps are enlarged bilinearly by `factor`, and the labels start at (top, left) in them.
    """
    above, down = taps(top, labels.size(0), factor, maps.size(1), maps.device)
    before, across = taps(left, labels.size(1), factor, maps.size(2), maps.device)
    total = maps.new_zeros(len(maps), count)
    for rows in chunks(len(labels), len(maps) * labels.size(1), maps.device):
        values = _between(_between(maps, 1, above[rows], down[rows, None]), 2, before, across)
        total.index_add_(1, labels[rows].flatten().long(), values.flatten(1))
    return (total / labels.flatten().bincount(minlength=count).clamp(min=1)).T.contiguous()


def taps(
    start: int, count: int, factor: int, length: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """For pixels along an axis, the cell before each one's centre, and the share of the next.

    >>> taps(0, 4, 2, 2, torch.device("cpu"))
    (tensor([0, 0, 0, 1]), tensor([0.0000, 0.2500, 0.7500, 0.0000]))
    """
    halves = 2 * torch.arange(start, start + count, device=device) + 1 - factor
    halves = halves.clamp_(0, 2 * factor * (length - 1))
    return halves // (2 * factor), (halves % (2 * factor)).float() / (2 * factor)


def _between(maps: Tensor, axis: int, cell: Tensor, share: Tensor) -> Tensor:
    after = (cell + 1).clamp_(max=maps.size(axis) - 1)
    return maps.index_select(axis, cell).lerp_(maps.index_select(axis, after), share.to(maps.dtype))
