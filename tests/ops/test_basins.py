import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from pyg_merge import ops
from pyg_merge.ops.reference.basins import basins


def by_loops(height, zones, walls):
    def neighbours(cell):
        for axis, row in enumerate(np.eye(height.ndim, dtype=int)):
            for other in (tuple(cell - row), tuple(cell + row)):
                if (
                    other in cells
                    and zones[other] == zones[cell]
                    and not walls[axis][max(cell, other)]
                ):
                    yield other

    cells = dict.fromkeys(cell for cell in np.ndindex(height.shape) if zones[cell])
    step = {c: min([c, *neighbours(c)], key=height.__getitem__) for c in cells}
    step = {cell: lower for cell, lower in step.items() if lower != cell}
    while wave := {
        c: n
        for c in cells.keys() - step.keys()
        for n in list(neighbours(c))[::-1]
        if n in step and height[n] == height[c]
    }:
        step |= wave
    labels = np.zeros(height.shape, int)
    for first in cells:
        if first not in step and not labels[first]:
            number, flood = labels.max() + 1, [first]
            for cell in flood:
                labels[cell] = number
                flood += [
                    n for n in neighbours(cell) if height[n] == height[cell] and n not in flood
                ]
    for cell in step:
        end = cell
        while end in step:
            end = step[end]
        labels[cell] = labels[end]
    return labels


@pytest.mark.parametrize("form", [basins, ops.basins], ids=["reference", "fastest"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 7), min_size=2, max_size=3),
    st.sampled_from([1, 2, 4, 1000]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 999),
)
def test_basins_follow_the_steepest_descent(form, shape, levels, zoned, walled, seed):
    rng = np.random.default_rng(seed)
    height = (rng.random(shape) ** 0.3 * levels).astype(int).astype(np.float32)
    zones = rng.choice([0, 1, 1, 1, 1, 2], shape) if zoned else np.ones(shape, int)
    walls = rng.random((len(shape), *shape)) < 0.3 * walled
    extras = (
        torch.from_numpy(zones).int() if zoned else None,
        torch.tensor(walls) if walled else None,
    )
    found, firsts = form(torch.from_numpy(height), *extras)
    np.testing.assert_array_equal(found, by_loops(height, zones, walls))
    for number, first in enumerate(firsts.tolist(), start=1):
        assert found.flatten()[first] == number
        assert height.flat[first] == height[found.numpy() == number].min()


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(("channels", "factor"), [(1, 1), (3, 1), (13, 4), (37, 3), (2, 12)])
def test_label_means_match_scipy(channels, factor, device):
    rng = np.random.default_rng(channels)
    maps = rng.normal(size=(channels, 9, 7)).astype("f")
    large = ndimage.zoom(maps, (1, factor, factor), order=1, mode="nearest", grid_mode=True)
    for top, left, bottom, right in ((0, 0, None, None), (2, 3, -1, -2)):
        part = large[:, top:bottom, left:right]
        labels = np.sort(rng.integers(1, 6, part.shape[1:]), axis=1).astype(np.int32)
        expected = [part[:, labels == k].sum(1) / max((labels == k).sum(), 1) for k in range(7)]
        given = (torch.from_numpy(a).to(device) for a in (maps, labels))
        found = ops.label_means(*given, 7, factor, top, left)
        np.testing.assert_allclose(found.cpu(), expected, atol=1e-5)
