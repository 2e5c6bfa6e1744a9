import numpy as np
import pytest
from scipy import ndimage

from pyg_merge.datasets.dead_leaves import dead_leaves


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (37, 64)])
def test_regions_are_connected_and_consecutive(shape):
    image, regions = dead_leaves(*shape, seed=3)
    assert (image.shape, image.dtype, regions.shape) == ((*shape, 3), np.uint8, shape)
    assert {ndimage.label(regions == k)[1] for k in range(regions.max() + 1)} == {1}


def test_the_seed_decides_the_picture():
    first, again, other = (dead_leaves(32, 32, seed)[0] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_colour_changes_most_at_the_boundaries():
    across, within = [], []
    for seed in range(6):
        image, regions = dead_leaves(64, 64, seed)
        change = np.abs(np.diff(image.astype(int), axis=1)).sum(2)
        boundary = np.diff(regions, axis=1) != 0
        across.append(change[boundary].mean())
        within.append(change[~boundary].mean())
    assert np.mean(across) > 2 * np.mean(within) > 0


def test_an_empty_picture_is_refused():
    with pytest.raises(ValueError, match="positive"):
        dead_leaves(0, 5)
