import numpy as np
import torch

from pyg_merge.image.crops import Example, close_gaps, random_batch, random_view
from pyg_merge.image.inputs import as_grid
from pyg_merge.image.training_data import samples_of


def test_thin_gaps_close_and_wide_ones_stay():
    row = np.array([0] * 5 + [-1] * 4 + [1] * 5 + [-1] * 30 + [2] * 3, dtype=np.int32)
    expected = [0] * 7 + [1] * 7 + [-1] * 30 + [2] * 3
    assert (close_gaps(np.tile(row, (1, 20, 1))) == expected).all()


def test_labels_stay_on_their_pixels():
    rows, columns = np.indices((30, 50))
    regions = ((rows // 10 + columns // 10) % 2).astype(np.int32)[None]
    rng = np.random.default_rng(0)
    for _ in range(30):
        image, moved, *_ = random_view(
            Example(torch.tensor(regions).float(), regions), (48, 40), rng
        )
        bright = (image > (image.min() + image.max()) / 2).numpy()
        assert (bright == moved).mean() > 0.995


def test_boundary_targets_lie_between_unlike_pixels():
    stripes = np.tile(np.arange(64, dtype=np.int32) // 16 % 2, (64, 1))
    # One annotator sees the stripes, one sees none, and one labelled nothing.
    regions = np.stack([stripes, 0 * stripes, 0 * stripes - 1])
    example = Example(torch.tensor(stripes[None]).float(), regions)
    batch = random_batch([example] * 12, 32, np.random.default_rng(0))
    low, high = batch.image.amin((2, 3), keepdim=True), batch.image.amax((2, 3), keepdim=True)
    bright = (batch.image > (low + high) / 2)[:, 0]
    apart, known = batch.boundary.unbind(1)
    torch.testing.assert_close(known[:, 0, :, 1:].unique(), torch.tensor([2 / 3]))
    assert ((apart[:, 0, :, 1:] == 1 / 3) == bright.diff(dim=2)).float().mean() > 0.999
    assert ((apart[:, 1, 1:] == 1 / 3) == bright.diff(dim=1)).float().mean() > 0.999


def test_a_part_of_a_large_image_is_held_out():
    image, regions = np.ones((60, 250)), np.indices((60, 250))[0] // 20
    first, second = samples_of([as_grid(None, image)], [regions], None)[1][0].split()
    assert (first.box[1], second.box) == (slice(0, 199), np.s_[0:60, 199:250])
    regions[:, 190:] = 0
    assert samples_of([as_grid(None, image)], [regions], None)[1][0].split() is None
