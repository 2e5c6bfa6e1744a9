import numpy as np
import pytest
from skimage.measure import label

from pyg_merge import Segmenter, metrics
from pyg_merge.datasets.spots import spots
from pyg_merge.image import training
from tests.scenes import cells


def blobs(seed, side=64):
    """Pairs of touching discs that are darker than the ground, and a stripe that is no object."""
    rng, places = np.random.default_rng(seed), np.indices((side, side)).transpose(1, 2, 0)
    first = np.array([[16, 14], [46, 40]]) + rng.integers(-5, 6, (2, 2))
    centres = np.vstack([first, first + np.array([0, 11])])
    distance = np.linalg.norm(places[:, :, None] - centres, axis=3)
    truth = (distance.argmin(2) + 1) * (distance.min(2) < 7)
    stripe = np.abs(places[..., 0] - rng.integers(29, 34)) < 2
    return 1.0 - ((truth > 0) | stripe) + rng.normal(0, 0.1, truth.shape), truth


IMAGES, LABELS = zip(*map(blobs, range(8)), strict=True)


def unseen_f1(segmenter):
    scenes = map(blobs, range(100, 108))
    return np.mean([metrics.match_objects(segmenter.segment(x), y).f1 for x, y in scenes])


@pytest.mark.parametrize("ignore_label", [None, 0])
def test_instance_labels_give_objects_on_a_background(ignore_label, device):
    segmenter = Segmenter.load(device=device)  # the nuclei model would know too much
    segmenter.fit(IMAGES, LABELS, steps=150, ignore_label=ignore_label)
    image, truth = blobs(100)
    assert segmenter.background and segmenter.validation.f1 > 0.8
    assert unseen_f1(segmenter) > 0.85
    assert ((segmenter.segment(image) == 0) == (truth == 0)).mean() > 0.95


def test_without_training_they_are_not_found(monkeypatch):
    monkeypatch.setattr(training, "train_network", lambda *arguments: iter([0.0] * arguments[2]))
    assert unseen_f1(Segmenter.load().fit(IMAGES, LABELS, steps=150, background=True)) < 0.3


def test_a_region_that_happens_to_be_0_loses_nothing():
    images, labels = zip(*(cells(seed, 2) for seed in range(12)), strict=True)
    plain = Segmenter().fit(images, labels, steps=30)
    shifted = Segmenter().fit(images, [y + 1 for y in labels], steps=30)
    assert not plain.background and plain.validation == shifted.validation


def test_the_choice_can_be_overridden():
    assert Segmenter().fit(IMAGES, LABELS, steps=2, background=False).segment(IMAGES[0]).min() == 1
    with pytest.raises(ValueError, match="no pixel is labelled 0"):
        Segmenter().fit(IMAGES, [y + 1 for y in LABELS], background=True)


@pytest.fixture(scope="module")
def nuclei(device):
    return Segmenter.load("nuclei", device=device)


def bright_spots():
    """Scenes within the nuclei model's stated range: objects well above the noise."""
    scenes = (
        (x, y) for x, y in (spots(128, 128, seed) for seed in range(9000, 9060)) if y.max() > 5
    )
    return [(x, y) for x, y in scenes if x[y > 0].mean() - x[y == 0].mean() > 6 * x[y == 0].std()]


def pooled_f1(segmenter, scenes):
    counts = [metrics.match_objects(segmenter.segment(image), y) for image, y in scenes]
    return metrics.Matches(*np.sum(counts, axis=0)).f1


def test_the_nuclei_model_finds_generated_ones(nuclei):
    assert pooled_f1(nuclei, bright_spots()) > 0.7
    assert not nuclei.segment(np.zeros((64, 64))).any()


def discs(side, *circles):
    rows, columns = np.indices((side, side))
    truth = sum(k * (np.hypot(rows - y, columns - x) < r) for k, (y, x, r) in enumerate(circles, 1))
    return 20 * (truth > 0) + np.random.default_rng(0).normal(size=truth.shape), truth


@pytest.mark.parametrize("radius", [40, 110, 220])
def test_the_nuclei_model_shrinks_for_large_objects(nuclei, radius):
    image, truth = discs(6 * radius, *[(k * radius, k * radius, radius) for k in (1.5, 4)])
    assert metrics.match_objects(nuclei.segment(image), truth, 0.9).f1 == 1


def test_a_large_blob_does_not_hide_small_nuclei(nuclei):
    small = [(60 + 90 * k, 520, 5) for k in range(6)]
    image, truth = discs(600, (200, 200, 110), *small)
    assert metrics.match_objects(nuclei.segment(image), truth * (truth > 1)).recall == 1


def test_a_few_labels_never_spoil_the_nuclei_model(nuclei):
    scenes = bright_spots()
    tuned = Segmenter().fit(*zip(*scenes[:2], strict=True), steps=3, background=True)
    assert pooled_f1(tuned, scenes[2:]) > pooled_f1(nuclei, scenes[2:]) - 0.1


def test_counts_and_sizes_leave_the_background_out(nuclei):
    image = bright_spots()[0][0]
    plain = nuclei.segment(image)
    for count in (1, plain.max(), plain.max() + 9):
        labels = nuclei.segment(image, count)
        assert labels.max() == label(labels, connectivity=1).max() == count
        assert not labels[plain == 0].any()
    least = int(np.median(np.bincount(plain.ravel())[1:]))
    assert np.bincount(nuclei.segment(image, min_size=least).ravel()).min() >= least


def test_superpixels_join_the_background_whole(nuclei):
    image = bright_spots()[0][0]
    rows, columns = np.indices(image.shape) // 2
    labels = nuclei.segment(image, superpixels=rows * 64 + columns)
    assert np.array_equal(labels, labels[::2, ::2].repeat(2, 0).repeat(2, 1))
    assert ((labels > 0) == (nuclei.segment(image) > 0)).mean() > 0.9
