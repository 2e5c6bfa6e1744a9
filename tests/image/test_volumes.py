"""Volumes and time series, from raw voxels."""

import tracemalloc

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.measure import label

from pyg_merge import Segmenter, metrics
from pyg_merge.datasets.foam import foam
from pyg_merge.image import tiling, training
from pyg_merge.image.inputs import as_grid
from pyg_merge.image.training_data import samples_of

Z, Y, X = np.indices((24, 40, 48))
BLOCKS = (Z > 9) + 2 * (X + Y > 50)
NOISE = np.random.default_rng(0).normal(0, 0.1, BLOCKS.shape)


def balls(shape=(32, 56, 56), count=9):
    rng, centres = np.random.default_rng(0), []
    while len(centres) < count:
        centre = rng.uniform(6, np.subtract(shape, 6))
        centres += [centre] * all(np.linalg.norm(centre - other) > 14 for other in centres)
    distance, nearest = KDTree(centres).query(np.moveaxis(np.indices(shape), 0, -1))
    labels = (nearest + 1) * (distance < 8)
    light = gaussian_filter((labels > 0) * (1 - 0.4 * (distance / 8) ** 3), 0.8)
    return light + rng.normal(0, 0.05, shape), labels


def two_channels(seed):
    """Cells that show in the second channel. The first shows other ones."""
    rng = np.random.default_rng(seed)
    cells = [foam((24, 32, 40), 2 * seed + k, 18)[1] for k in range(2)]
    image = np.stack([rng.permutation(ids.max() + 1)[ids] for ids in cells], axis=-1)
    return image + rng.normal(0, 0.1, image.shape), cells[1]


@pytest.mark.parametrize("step", [1, 4])
def test_the_default_model_needs_no_training(segmenter, step):
    found = segmenter.segment((BLOCKS + NOISE)[::step], axes="ZYX", spacing=(step, 1, 1))
    assert metrics.covering(found, BLOCKS[::step]) > 0.95
    assert label(found, connectivity=1).max() == found.max() == 4


@pytest.mark.parametrize("step", [1, 2])
def test_nor_does_the_nuclei_model(device, step):
    image, labels = (x[::step] for x in balls())
    found = Segmenter.load("nuclei", device=device).segment(image, axes="ZYX", spacing=(step, 1, 1))
    assert metrics.match_objects(found, labels).f1 > 0.85


def test_tiles_leave_no_seam(segmenter, monkeypatch):
    monkeypatch.setitem(tiling.TILE, 3, 32)
    assert metrics.covering(segmenter.segment(BLOCKS + NOISE, axes="ZYX"), BLOCKS) > 0.95


def test_results_lie_on_the_inputs_axes(segmenter):
    volume = (BLOCKS + NOISE)[::2, :20]
    expected = segmenter.segment(volume, 5, axes="ZYX", spacing=(2, 1, 1))
    turned = segmenter.segment(volume.T[:, None], 5, axes="XCYZ", spacing=(1, 1, 2))
    assert np.array_equal(turned, expected.T)
    tree = segmenter.hierarchy(volume.T, axes="xyz", spacing=(1, 1, 2))
    assert np.array_equal(tree.cut(num_segments=5), expected.T)


def test_time_points_are_segmented_one_by_one(segmenter):
    frames = (BLOCKS + NOISE)[[0, 20]] * [[[1]], [[500]]]
    expected = [segmenter.segment(frame) for frame in frames]
    assert np.array_equal(segmenter.segment(frames, axes="TYX"), expected)
    assert np.array_equal(segmenter.segment(frames[:1], axes="ZYX"), expected[:1])


def test_no_data_changes_nothing(segmenter):
    volume = (BLOCKS + NOISE)[6:14, :20]
    padded = np.pad(volume, 3, constant_values=np.nan)
    expected = np.pad(segmenter.segment(volume, axes="ZYX"), 3)
    assert np.array_equal(segmenter.segment(padded, axes="ZYX"), expected)
    masked = segmenter.segment(np.nan_to_num(padded, nan=99), mask=expected > 0)
    assert np.array_equal(masked, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--axes"),
        ({"axes": "ZYXC"}, "does not fit the axes"),
        ({"axes": "ZZX"}, "once each"),
        ({"axes": "ZYX", "spacing": (1, 1)}, "3 positive numbers"),
        ({"axes": "ZYX", "spacing": (0, 1, 1)}, "3 positive numbers"),
        ({"axes": "ZYX", "mask": BLOCKS[1:]}, "`mask` must have the image's shape"),
        ({"axes": "ZYX", "invert": True}, "not given"),
    ],
)
def test_what_is_unclear_is_refused(segmenter, options, message):
    with pytest.raises(ValueError, match=message):
        segmenter.segment(NOISE, **options)


def test_a_volume_past_the_limit_is_refused_unread(segmenter):
    with pytest.raises(ValueError, match="limit of 300,000,000 voxels"):
        segmenter.segment(np.broadcast_to(np.uint8(0), (700,) * 3), axes="ZYX")


def unseen_covering(segmenter):
    return np.mean(
        [metrics.covering(segmenter.segment(x), y) for x, y in map(two_channels, (8, 9))]
    )


@pytest.mark.parametrize("every", [1, 5], ids=["all slices", "a few slices"])
def test_it_learns_which_channel_matters(device, every, tmp_path):
    images, labels = zip(*map(two_channels, range(5)), strict=True)
    labels = [y * (np.arange(len(y)) % every == 0)[:, None, None] for y in labels]
    Segmenter(device=device).fit(images, labels, steps=120, checkpoint=tmp_path / "model")
    segmenter = Segmenter.load(tmp_path / "model", device=device)
    assert not segmenter.background
    assert unseen_covering(segmenter) > 0.78


def test_without_the_updates_it_does_not(monkeypatch):
    monkeypatch.setattr(training, "train_network", lambda *given: iter([0.0] * given[2]))
    images, labels = zip(*map(two_channels, range(2)), strict=True)
    assert unseen_covering(Segmenter().fit(images, labels, steps=2)) < 0.65


def sample_of(labels):
    return samples_of([as_grid(None, np.ones(labels.shape), axes="ZYX")], [labels], None)[1][0]


def test_blank_slices_are_unlabelled_only_where_labels_stop_abruptly():
    labels = np.pad(balls()[1], [(5, 5), (0, 0), (0, 0)])
    whole = sample_of(labels)
    assert whole.ids(whole.box)[0].min() == 0
    assert not whole.is_sparse()
    for kept in ([12, 20], range(20)):
        sample = sample_of(labels * np.isin(np.arange(len(labels)), kept)[:, None, None])
        known = (sample.ids(sample.box)[0] >= 0).all(axis=(0, 2, 3))
        assert np.flatnonzero(known).tolist() == list(kept)
        assert sample.is_sparse() == (len(kept) == 2)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("go_on", [False, True])
def test_the_image_tells_whether_objects_end_with_their_labels(count, go_on):
    columns = (X // 16 + 1) * (X % 16 > 5) * (16 * count > X) * (abs(Y - 20) < 8)
    labels = columns * (abs(Z - 12) < 5)
    image = gaussian_filter(1.0 * ((columns if go_on else labels) > 0), 0.7) + NOISE
    [sample] = samples_of([as_grid(None, image, axes="ZYX")], [labels], None)[1]
    known = (sample.ids(sample.box)[0] >= 0).any(axis=(0, 2, 3))
    assert known.sum() == (9 if go_on else 24)


def test_ids_in_separate_slices_say_nothing_of_each_other(segmenter):
    labels = np.where(np.isin(Z, [3, 15]), BLOCKS, -1)
    sample = sample_of(labels)
    assert [box[0].start for box in sample.slices()] == [3, 15]
    model = segmenter._model_for(sample.grid)
    assert training.labelled_sample(model, sample).truth.annotator.tolist() == [0, 0, 1, 1]


def test_training_holds_little_more_than_the_data():
    labels = np.tile(BLOCKS.astype(np.uint8) + 1, (12, 8, 7))
    tracemalloc.start()
    try:
        sample = samples_of([as_grid(None, labels, axes="ZYX")], [labels], None)[1][0]
        sample.example(sample.slices()[400])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < labels.nbytes / 10
