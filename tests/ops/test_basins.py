import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import label

from pyg_merge import ops
from pyg_merge.ops.reference.basins import basins


def by_loops(height, zones):
    def neighbours(cell):
        steps = [k * row for row in np.eye(height.ndim, dtype=int) for k in (-1, 1)]
        near = [tuple(cell + step) for step in steps]
        return [n for n in near if n in cells and zones[n] == zones[cell]]

    cells = dict.fromkeys(cell for cell in np.ndindex(height.shape) if zones[cell])
    step = {c: min([c, *neighbours(c)], key=height.__getitem__) for c in cells}
    step = {cell: lower for cell, lower in step.items() if lower != cell}
    while wave := {
        c: n
        for c in cells.keys() - step.keys()
        for n in neighbours(c)[::-1]
        if n in step and height[n] == height[c]
    }:
        step |= wave
    minima = zones.copy()
    for cell in step:
        minima[cell] = 0
    labels = label(minima, connectivity=1)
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
    st.integers(0, 999),
)
def test_basins_follow_the_steepest_descent(form, shape, levels, zoned, seed):
    rng = np.random.default_rng(seed)
    height = (rng.random(shape) ** 0.3 * levels).astype(int).astype(np.float32)
    zones = rng.choice([0, 1, 1, 1, 1, 2], shape) if zoned else np.ones(shape, int)
    found = form(torch.from_numpy(height), torch.from_numpy(zones).int() if zoned else None)
    np.testing.assert_array_equal(found, by_loops(height, zones))
