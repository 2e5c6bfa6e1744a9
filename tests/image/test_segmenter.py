import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.measure import label
from skimage.segmentation import felzenszwalb

from pyg_merge import Segmenter, metrics
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.image import zoom
from pyg_merge.image.inputs import as_grid
from pyg_merge.image.model import prepare


def count_connected(labels):
    """The number of segments, which must be 4-connected and numbered consecutively from 1."""
    count = label(labels, connectivity=1).max()
    assert np.unique(labels).tolist() == list(range(1, count + 1))
    return count


def refines(fine, coarse):
    return len(set(zip(fine.flat, coarse.flat, strict=True))) == len(np.unique(fine))


def test_the_default_model_is_well_ahead_of_felzenszwalb_on_unseen_scenes(segmenter):
    ours, theirs = [], []
    for seed in range(10_000, 10_005):
        image, truth = dead_leaves(160, 160, seed)
        ours.append(metrics.covering(segmenter.segment(image), truth))
        found = [felzenszwalb(image, scale, 0.8, 150) for scale in (200, 400, 800)]
        theirs.append(max(metrics.covering(labels, truth) for labels in found))
    assert np.mean(ours) > np.mean(theirs) + 0.05


def test_a_clean_drawing_is_recovered(segmenter):
    rows, columns = np.indices((120, 150))
    truth = np.where(np.hypot(rows - 50, columns - 55) < 30, 2, columns > 110)
    image = np.array([[240, 240, 240], [20, 60, 160], [200, 30, 30]], dtype=np.uint8)[truth]
    assert metrics.covering(segmenter.segment(image), truth) > 0.97


@pytest.mark.parametrize("count", [1, 2, 17, 600, 45 * 67])
@pytest.mark.parametrize("flat", [False, True])
def test_counts_are_exact(segmenter, photo, count, flat):
    assert count_connected(segmenter.segment(photo * (not flat), count)) == count


def test_a_flat_image_is_one_segment(segmenter):
    for shape in [(64, 80), (300, 200, 3)]:
        assert count_connected(segmenter.segment(np.full(shape, 7))) == 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (33, 1), (2, 3), (17, 31)])
def test_any_size_works(segmenter, photo, shape):
    image = photo[: shape[0], : shape[1]]
    assert segmenter.segment(image).shape == shape
    count = min(shape[0] * shape[1], 4)
    assert count_connected(segmenter.segment(image, count)) == count


def test_shrunken_images_get_full_resolution_segments(segmenter):
    truth = np.hypot(*np.indices((203, 251))) < 150
    segmenter.working_pixels = 5000
    labels = segmenter.segment(truth, 2)
    assert count_connected(labels) == 2
    assert (labels - 1 == truth).mean() < 0.005
    assert count_connected(segmenter.segment(truth, 3000)) == 3000


def test_cuts_are_nested_and_match_segment(segmenter, photo):
    hierarchy = segmenter.hierarchy(photo)
    cuts = [hierarchy.cut(num_segments=count) for count in (hierarchy.max_segments(), 12, 5, 2)]
    assert all(map(refines, cuts, cuts[1:]))
    assert refines(hierarchy.cut(threshold=0.95), hierarchy.cut(threshold=0.1))
    assert np.array_equal(cuts[1], segmenter.segment(photo, 12))
    assert np.array_equal(hierarchy.cut(), segmenter.segment(photo, threshold=segmenter.threshold))


@pytest.mark.parametrize("cut", [{"threshold": 1}, {"num_segments": 8}, {"num_segments": 15}])
def test_min_size_counts_pixels(segmenter, photo, cut):
    labels = segmenter.segment(photo, min_size=60, **cut)
    assert np.bincount(labels.ravel())[1:].min() >= 60
    assert count_connected(labels) == cut.get("num_segments", labels.max()) > 1


def test_superpixels_are_merged_but_never_split(segmenter, photo):
    rows, columns = np.indices(photo.shape[:2]) // 6
    labels = segmenter.segment(photo, 7, superpixels=(rows + columns) % 2 - 1)
    assert count_connected(labels) == 7
    assert refines(rows * 100 + columns, labels)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image / 255,
        lambda image: image.astype(np.float32),
        lambda image: image.astype(np.int64) - 10**12,
        lambda image: image * 1e300,
        lambda image: image * np.float32(1e-30),
        lambda image: np.dstack([image, np.full_like(image[..., 0], 255)]),
        lambda image: np.asfortranarray(image[::-1])[::-1],
    ],
)
def test_the_same_picture_gives_the_same_segments(segmenter, photo, convert):
    image = convert(photo)
    before = image.copy()
    assert metrics.covering(segmenter.segment(image, 20), segmenter.segment(photo, 20)) > 0.999
    assert np.array_equal(image, before)


@pytest.mark.parametrize("mode", ["P", "CMYK", "LA", "RGB", "YCbCr", "HSV"])
def test_pillow_images_are_segmented_as_they_look(segmenter, photo, mode):
    picture = Image.fromarray(photo).convert(mode)
    expected = segmenter.segment(np.array(picture.convert("RGB")), 20)
    assert np.array_equal(segmenter.segment(picture, 20), expected)


def hide(image, missing, form):
    if form == "transparent":
        return np.dstack([image * ~missing[..., None], np.uint8(255) * ~missing])
    junk = np.where(
        missing[..., None], {"masked": -3e38, "nan": np.nan, "inf": -np.inf}[form], image
    )
    return np.ma.masked_less(junk, 0) if form == "masked" else junk


@pytest.mark.parametrize("form", ["transparent", "masked", "nan", "inf"])
def test_pixels_that_are_not_data_affect_nothing_and_come_out_as_0(segmenter, photo, form):
    padded = np.pad(photo, [(9, 2), (21, 30), (0, 0)])
    missing = np.pad(np.zeros(photo.shape[:2], bool), [(9, 2), (21, 30)], constant_values=True)
    labels = segmenter.segment(hide(padded, missing, form), 9)
    assert np.array_equal(labels == 0, missing)
    assert metrics.covering(labels[9:-2, 21:-30], segmenter.segment(photo, 9)) > 0.999
    missing[30:40, 40:50] = True
    for options in (
        {"num_segments": 500},
        {"superpixels": np.indices(missing.shape)[0] // 4, "threshold": 0.9},
    ):
        labels = segmenter.segment(hide(padded, missing, form), **options)
        assert np.array_equal(labels == 0, missing)
        assert label(labels, connectivity=1).max() == labels.max() > 1


def test_an_image_with_no_data_is_all_0(segmenter):
    assert not segmenter.segment(np.full((20, 30), np.nan)).any()


def cells(side, radius, step, noise=8):
    """Equal discs on a dark ground, and their labels."""
    rows, columns = np.indices((side, side)) % step - step // 2
    truth = label(np.hypot(rows, columns) < radius)
    image = gaussian_filter(200.0 + 300 * (truth > 0), 1)
    return image + np.random.default_rng(0).normal(0, noise, image.shape), truth


def recall(labels, truth):
    return metrics.match_objects(labels, truth).recall


@pytest.mark.parametrize("spoil", ["hot pixels", "bright cells", "corner", "noise"])
def test_extreme_values_do_not_hide_the_cells(segmenter, spoil):
    image, truth = cells(240, 9, 48, 120 if spoil == "noise" else 8)
    if spoil == "hot pixels":
        image[tuple(np.random.default_rng(0).integers(240, size=(2, 20)))] = 65535
    if spoil == "bright cells":
        image += gaussian_filter(15000.0 * np.isin(truth, [1, 2, 9]), 1)
    if spoil == "corner":
        image[np.add(*np.indices(image.shape)) < 100] = -9999
    assert recall(segmenter.segment(image), truth) >= 0.85


@pytest.mark.parametrize(("radius", "step"), [(5, 100), (12, 40), (6, 1100)])
@pytest.mark.parametrize("sign", [1, -1])
def test_small_objects_are_found_in_a_large_image(segmenter, radius, step, sign):
    image, truth = cells(1200, radius, step)
    assert recall(segmenter.segment(sign * image + np.linspace(0, 400, 1200)), truth) > 0.95


@pytest.mark.parametrize("clutter", ["debris", "the rim of a well"])
def test_stronger_large_shapes_do_not_hide_small_objects(segmenter, clutter):
    image, truth = cells(1200, 5, 90)
    radius = np.hypot(*np.indices(image.shape) - 585.0)
    image += 1500 * (radius < 25) if clutter == "debris" else -400 * (radius > 580)
    assert recall(segmenter.segment(image), truth * (radius < 560)) > 0.8


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(
    "places", [[(200, 300), (500, 300), (800, 1000), (1000, 150)], [(1188, 799)]], ids=["4", "1"]
)
def test_a_few_faint_objects_among_large_shapes_are_found(segmenter, monkeypatch, places, in_parts):
    if in_parts:  # the mosaic shows none of them, and one lies on a seam
        monkeypatch.setattr(zoom, "_WHOLE", 1000)
        monkeypatch.setattr(zoom, "_PART", 100)
    rows, columns = np.indices((1200, 1200))
    truth = label(sum(np.hypot(rows - y, columns - x) < 6 for y, x in places))
    image = 100 * (columns > 600) + 40 * (abs(rows - 600) < 180) + 35 * (truth > 0)
    image = image + np.random.default_rng(0).normal(0, 2, image.shape)
    assert recall(segmenter.segment(image), truth) == 1


def test_small_objects_on_an_edge_are_found(segmenter):
    rows, columns = np.indices((1200, 1200))
    truth = label(np.hypot(rows % 400 - 200, columns - 600) < 7)
    image = np.where(truth, 220, 50 + 100 * (columns > 600))
    image = image + np.random.default_rng(0).normal(0, 3, image.shape)
    assert recall(segmenter.segment(image), truth) == 1


def test_hot_pixels_lines_and_texture_do_not_stop_the_shrinking(segmenter):
    rng = np.random.default_rng(0)
    image = rng.normal(0, 2, (1200, 1200)) + 100 * (np.arange(1200) > 600)
    image[tuple(rng.integers(1200, size=(2, 20)))] += 150
    image[300:303] += 60
    image[800:] += gaussian_filter(rng.normal(0, 60, (400, 1200)), 2)
    assert prepare(segmenter.model, as_grid(segmenter.config, image)).zoom == 3


def test_an_enlarged_picture_keeps_its_regions(segmenter):
    image, truth = dead_leaves(256, 256, 10_002)
    large = np.asarray(Image.fromarray(image).resize((1280, 1280), Image.BICUBIC))
    found = segmenter.segment(large)[2::5, 2::5]
    assert metrics.covering(found, truth) > metrics.covering(segmenter.segment(image), truth) - 0.1


def test_channels_can_be_chosen(segmenter, photo):
    bands = np.dstack([photo[::-1], photo[..., ::-1]])
    expected = segmenter.segment(photo, 9)
    assert np.array_equal(segmenter.segment(bands, 9, channels=[5, 4, 3]), expected)
    assert np.array_equal(
        segmenter.segment(bands, 9, channels=[4]), segmenter.segment(photo[..., 1], 9)
    )
    assert count_connected(segmenter.segment(bands, 9, channels=[3, 4])) == 9
    missing = np.indices(photo.shape[:2])[0] < 9
    four = hide(photo, missing, "transparent")
    assert np.array_equal(segmenter.segment(four, channels=[1]), segmenter.segment(four[..., 1]))


def test_grey_and_its_range_do_not_matter(segmenter, photo):
    grey = photo[..., 1]
    expected = segmenter.segment(np.dstack([grey] * 3), 10)
    assert np.array_equal(segmenter.segment(grey), segmenter.segment(grey[..., None]))
    assert np.array_equal(segmenter.segment(grey, 10), expected)
    assert metrics.covering(segmenter.segment(grey * np.uint16(4) + 900, 10), expected) > 0.99


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros(5), {}, "shape"),
        (np.zeros((0, 5)), {}, "no pixels"),
        (np.zeros((3, 9, 9)), {}, "--axes"),
        (np.zeros((9, 9, 2)), {}, "2 channels"),
        (np.arange(256, dtype=np.uint8).reshape(8, 8, 4), {}, "4 channels"),
        (np.eye(4), {"channels": [1]}, "channels 0 to 0"),
        (np.array([[1, np.nan, 2]]), {"num_segments": 1}, "2 separate pieces"),
        ("photo.jpg", {}, "array of real numbers"),
        (np.broadcast_to(0, (9000, 9000)), {}, "limit"),
        (np.eye(4), {"num_segments": 17}, "at most 16"),
        (np.eye(4), {"num_segments": 0}, "num_segments"),
        (np.eye(4), {"num_segments": 2, "threshold": 0.5}, "not both"),
        (np.eye(4), {"threshold": 2}, "threshold"),
        (np.eye(4), {"superpixels": np.eye(3)}, "superpixels"),
        (np.eye(4), {"superpixels": np.zeros((4, 4)), "num_segments": 2}, "finest cut has 1"),
    ],
)
def test_bad_input_is_refused(segmenter, image, options, message):
    with pytest.raises(ValueError, match=message):
        segmenter.segment(image, **options)


def test_an_untrained_segmenter_says_so(photo):
    with pytest.raises(RuntimeError, match="untrained"):
        Segmenter().segment(photo)


@pytest.mark.parametrize("threshold", [0.0, 0.02, 0.15, 0.33, 0.6, 0.9, 0.97, 1.0])
def test_stopping_early_gives_the_cut_of_the_whole_hierarchy(segmenter, threshold):
    image = dead_leaves(96, 128, 7)[0]
    walls = np.hypot(*np.gradient(gaussian_filter(image.mean(2), 1)))
    for model, given in ((segmenter, {"image": image}), (Segmenter(), {"boundaries": walls})):
        whole = model.hierarchy(**given).cut(threshold)
        assert np.array_equal(model.segment(**given, threshold=threshold), whole)
