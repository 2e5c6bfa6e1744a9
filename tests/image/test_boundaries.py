"""The user's own boundary maps, affinities and superpixels."""

import numpy as np
import pytest
import torch
from scipy.ndimage import binary_dilation
from skimage.measure import label
from skimage.segmentation import find_boundaries

from pyg_merge import Segmenter, metrics, ops
from pyg_merge.datasets.foam import foam
from pyg_merge.image import tiling, training
from pyg_merge.ops.reference.basins import grid_contacts

SHAPES = [(120, 150), (30, 40, 50)]


def apart(cells, offset):
    return (cells != np.roll(cells, np.negative(offset), range(cells.ndim))).astype(np.float32)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("width", [0, 1])
@pytest.mark.parametrize("tile", [None, 32])
def test_a_binary_map_gives_its_cells(device, monkeypatch, shape, width, tile):
    if tile:
        monkeypatch.setitem(tiling.TILE, len(shape), tile)
    walls = find_boundaries(foam(shape, 3)[1])
    walls = binary_dilation(walls) if width else walls
    pieces = label(~walls, connectivity=1)
    large = (np.bincount(pieces.ravel()) > 150)[pieces] & ~walls
    found = Segmenter(device=device).segment(boundaries=walls)
    assert metrics.compare(found[large], pieces[large]).ari > 0.999
    assert found.min() == 1
    assert found.max() <= 1.1 * pieces.max()  # a neck of one pixel may be cut


@pytest.mark.parametrize("shape", SHAPES)
def test_any_type_range_or_sense_of_a_map(shape):
    levels = np.rint(foam(shape, 1)[0] * 255)
    levels.flat[:2] = 0, 255
    expected = Segmenter.load().segment(boundaries=levels / 255)
    assert metrics.covering(expected, foam(shape, 1)[1]) > 0.75
    for values, invert in (
        (levels.astype("u1"), False),
        (levels.astype(">u2") * 16, False),
        (255 - levels, True),
        (4 * levels + 2000, False),
        (np.where(np.arange(levels.size).reshape(shape) == 1, 5, levels / 255), False),
    ):
        found = Segmenter().segment(boundaries=values, invert=invert)
        assert metrics.compare(found, expected).ari > 0.99


def test_superpixels_merge_by_average_linkage():
    # 0 touches 1 across a mean of 0.3. Together they touch 2 across (0.2 + 0.9) / 2.
    ids = np.array([[0, 0, 0, 1, 1, 1]] * 3 + [[2] * 6] * 2)
    down, across = np.zeros((2, *ids.shape))
    across[:3, 3], down[3] = (0.1, 0.3, 0.5), [0.4] * 3 + [0.9] * 3
    tree = Segmenter().hierarchy(boundaries=np.stack([down, across]), superpixels=ids)
    np.testing.assert_allclose(tree.scores, [0.7, 0.35], rtol=1e-6)
    assert np.array_equal(tree.cut(), 1 + (ids == 2))


@pytest.mark.parametrize("shape", SHAPES)
def test_affinities_point_either_way(shape):
    cells, units = foam(shape, 2)[1], np.eye(len(shape), dtype=int)
    for offsets in (-units, units[::-1], np.vstack([-units, 5 * units])):
        maps = np.stack([apart(cells, offset) for offset in offsets])
        found = Segmenter().segment(boundaries=1 - maps, offsets=offsets.tolist(), invert=True)
        assert metrics.covering(found, cells) > 0.99
    turned = Segmenter().segment(
        boundaries=maps.T, offsets=offsets[:, ::-1], axes="XYZ"[: len(shape)] + "C"
    )
    assert np.array_equal(turned, found.T)


def test_long_affinities_hold_a_weak_wall():
    cells, offsets = np.indices((20, 30))[1] // 15, [(-1, 0), (0, -1), (0, -4)]
    maps = np.stack(
        [apart(cells, x) * weight for x, weight in zip(offsets, (0, 0.3, 1), strict=True)]
    )
    assert Segmenter().segment(boundaries=maps[:2], superpixels=cells).max() == 1
    assert Segmenter().segment(boundaries=maps, superpixels=cells, offsets=offsets).max() == 2


def misleading(seed, shape):
    """Walls within cells are the strong ones, so no threshold of average linkage is right."""
    ids = foam(shape, seed, 7)[1]
    first = np.unravel_index(np.unique(ids, return_index=True)[1], shape)
    cells = foam(shape, seed + 50, 20)[1][first][np.unique(ids, return_inverse=True)[1]]
    return np.where(find_boundaries(cells), 0.5, 0.9 * find_boundaries(ids)), ids, cells


def learned_covering(shape, device="cpu", steps=120, file=None):
    maps, ids, cells = misleading(0, shape)
    options = {"boundaries": [1 - maps], "superpixels": [ids], "invert": True, "checkpoint": file}
    segmenter = Segmenter(device=device).fit(None, [cells], steps=steps, **options)
    segmenter = Segmenter.load(file, device=device) if file else segmenter
    maps, ids, cells = misleading(1, shape)
    return metrics.covering(segmenter.segment(boundaries=1 - maps, superpixels=ids), cells)


@pytest.mark.parametrize("shape", [(90, 90), (30, 30, 30)])
def test_merging_is_learned(shape, device, tmp_path):
    assert learned_covering(shape, device, file=tmp_path / "model") > 0.85


def test_without_the_updates_it_is_not(monkeypatch):
    monkeypatch.setattr(training, "descend", lambda _, loss, steps, rate: iter([0.0] * steps))
    assert learned_covering((90, 90)) < 0.5


def test_a_model_asks_for_what_it_learned_on():
    maps, cells = foam((40, 40), 1, 14)
    segmenter = Segmenter().fit([maps], [cells], boundaries=[maps], steps=1)
    assert segmenter.segment(maps, boundaries=maps).max() > 1
    for inputs, message in (
        ({"image": maps}, "give --boundaries"),
        ({"boundaries": maps}, "with their images"),
        ({"image": maps, "boundaries": [maps, maps.T]}, "not on 2-D boundary affinities"),
    ):
        with pytest.raises(ValueError, match=message):
            segmenter.segment(**inputs)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        (None, "give the --offsets"),
        ([(1, 0, 0)], "for each of the 4"),
        ([(2, 0, 0)] * 4, "step of 1"),
    ],
)
def test_bad_offsets_are_refused(offsets, message):
    with pytest.raises(ValueError, match=message):
        Segmenter().segment(boundaries=np.zeros((4, 5, 6, 7)), offsets=offsets)


def test_our_own_map_is_high_on_boundaries(segmenter):
    cells = np.indices((40, 60))[1] // 30
    level = segmenter.boundaries(cells + 0.0)
    assert level[:, 29:31].min() > 0.5 > level[:, :25].max()
    assert metrics.covering(segmenter.segment(boundaries=level), cells) > 0.95


@pytest.mark.parametrize(
    ("shape", "count"), [((1, 1), 1), ((9, 7), 4), ((30, 1, 30), 900), ((20, 20, 20), 90)]
)
def test_contacts_match_their_reference(shape, count):
    labels = torch.randint(count, shape, generator=torch.Generator().manual_seed(0)).int()
    torch.testing.assert_close(ops.grid_contacts(labels, count), grid_contacts(labels, count))
