"""Blocks give the partition of a run in memory."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from skimage.measure import label
from skimage.segmentation import slic

from pyg_merge import Segmenter, metrics
from pyg_merge.blockwise import merging, segment_blocks
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.datasets.foam import foam
from pyg_merge.datasets.spots import spots
from pyg_merge.image import exports, tiling, zoom

zarr = pytest.importorskip("zarr", minversion="3")

PHOTO = dead_leaves(70, 90, seed=3)[0]
SPOTS = spots(90, 96, seed=11)[0]
MAP, VOLUME = foam((70, 90), 1, 22)[0], foam((30, 20, 40), 2, 14)[0]
HOLES = np.hypot(*(np.indices(MAP.shape) - [[[40]], [[50]]]))


def assert_same(found, expected):
    """Stricter than the rounding that is promised: no case here has a near tie."""
    found = found[...]
    assert np.array_equal(found == 0, expected == 0)
    assert np.unique(found[found > 0]).tolist() == list(range(1, expected.max() + 1))
    assert metrics.compare(found, expected).ari == 1


CASES = {
    "photograph": ("default", {"image": PHOTO}),
    "fine": ("default", {"image": PHOTO, "threshold": 0.93, "min_size": 25}),
    "superpixels": ("default", {"image": PHOTO, "superpixels": slic(PHOTO, 60), "threshold": 0.6}),
    "objects": ("nuclei", {"image": SPOTS}),
    "large objects": ("nuclei", {"image": SPOTS, "min_size": 25}),
    "objects of superpixels": (
        "nuclei",
        {"image": SPOTS, "superpixels": slic(SPOTS, 400, 0.3, channel_axis=None)},
    ),
    "no data": (
        "default",
        {"image": np.where(((HOLES < 12) | (HOLES > 36))[..., None], np.nan, PHOTO)},
    ),
    "map": ("default", {"boundaries": MAP, "min_size": 200}),
    "masked map": (
        "default",
        {"boundaries": np.ma.array(MAP, mask=HOLES < 20), "mask": HOLES < 45},
    ),
    "binary map": ("default", {"boundaries": MAP < 0.2, "invert": True}),
    "volume": ("default", {"image": VOLUME, "axes": "ZYX", "spacing": (2, 1, 1)}),
    "volume map": ("default", {"boundaries": VOLUME, "threshold": 0.6, "min_size": 300}),
    "supervoxels": (
        "default",
        {"boundaries": VOLUME, "superpixels": foam(VOLUME.shape, 5, 6)[1] - 1},
    ),
    "affinities": (
        "default",
        {"boundaries": np.stack([MAP] * 3), "offsets": [(-1, 0), (0, 1), (4, -4)]},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_inputs_of_every_kind(in_process, monkeypatch, name):
    model, inputs = CASES[name]
    monkeypatch.setattr(merging, "GATHERED", 20 if name in ("binary map", "no data") else 250)
    segmenter = Segmenter.load(model)
    expected = segmenter.segment(**inputs)
    assert expected.max() > 2
    found = segment_blocks(segmenter, out="a.zarr", client=in_process, block_size=32, **inputs)
    assert_same(found.labels, expected)
    assert list(Path().glob(".a.work/runs/*/0/passes/*")), "no round ran across the blocks"


@pytest.mark.parametrize(
    ("values", "block_size", "chunks", "gathered"),
    [
        (MAP[:40, :70], 1, (7, 70), 0),
        (MAP, 64, (50, 13), 100),
        (MAP, 999, (32, 32), 10**9),
        (VOLUME, 16, (5, 20, 9), 1000),
        (VOLUME, 32, (1, 20, 40), 100),
    ],
)
@pytest.mark.parametrize("cluster", ["in_process", "two_workers"])
def test_any_blocks_chunks_and_workers(
    request, monkeypatch, cluster, values, block_size, chunks, gathered
):
    monkeypatch.setattr(merging, "GATHERED", gathered)
    values = values.copy()
    values[..., 8:12, :] = 0  # a cell that runs through many blocks
    zarr.create_array("in.zarr", data=values, chunks=chunks)
    options = {"client": request.getfixturevalue(cluster), "block_size": block_size}
    found = segment_blocks(Segmenter(), boundaries="in.zarr", out="a.zarr", **options).labels[...]
    assert_same(found, Segmenter().segment(boundaries=values))
    assert len(np.unique(found[..., 10, :])) == 1
    assert label(found, connectivity=1).max() == found.max()


def test_a_learned_scorer_merges_in_step(in_process):
    boundaries, cells = foam((64, 64), 7, 16)
    segmenter = Segmenter().fit(None, [cells], boundaries=[boundaries], steps=15)
    assert segmenter.model.scorer.trust != 1
    found = segment_blocks(
        segmenter, boundaries=MAP, out="a.zarr", client=in_process, block_size=32
    )
    assert_same(found.labels, segmenter.segment(boundaries=MAP))


@pytest.mark.parametrize("whole", [2**24, 1000], ids=["seen whole", "seen in parts"])
def test_a_large_image_is_shrunk_once_for_all_blocks(in_process, monkeypatch, whole):
    monkeypatch.setattr(zoom, "_WHOLE", whole)
    monkeypatch.setattr(zoom, "_PART", 100)
    image, segmenter = PHOTO.repeat(3, 0).repeat(3, 1), Segmenter.load()
    segmenter.working_pixels = PHOTO[..., 0].size
    found = segment_blocks(segmenter, image, out="a.zarr", client=in_process, block_size=140)
    assert_same(found.labels, segmenter.segment(image))
    assert bool(list(Path().glob(".a.work/runs/*/0/small.zarr"))) == (whole == 1000)
    assert metrics.covering(found.labels[1::3, 1::3], segmenter.segment(PHOTO)) > 0.85


@pytest.mark.parametrize("whole", [2**24, 1000], ids=["seen whole", "seen in parts"])
def test_large_objects_are_shrunk_once_for_all_blocks(in_process, monkeypatch, whole):
    monkeypatch.setattr(zoom, "_WHOLE", whole)
    monkeypatch.setitem(tiling.TILE, 2, 128)  # smaller ones would be nearly all halo
    image = 20.0 * (np.hypot(*np.indices((600, 600)) % 300 - 150) < 100)
    image += np.random.default_rng(0).normal(size=image.shape)
    segmenter = Segmenter.load("nuclei")
    found = segment_blocks(segmenter, image, out="a.zarr", client=in_process, block_size=140)
    assert_same(found.labels, expected := segmenter.segment(image))
    assert expected.max() == 4


def as_dask(image):
    return pytest.importorskip("dask.array").from_array(image, (30, 41, 1))


def as_hdf5(image):
    with pytest.importorskip("h5py").File("in.h5", "w") as file:
        file.create_dataset("a/raw", data=image, chunks=(9, 9, 3), compression="gzip")
        file["other"] = image
    return "in.h5:a/raw"


def as_pyramid(image):
    with tifffile.TiffWriter("in.ome.tif") as file:
        file.write(image, tile=(32, 16), subifds=1, compression="zlib")
        file.write(image[::2, ::2], tile=(16, 16), subfiletype=1)
    return "in.ome.tif"


def as_planes(image):
    planes = np.moveaxis(image, 2, 0).astype(">u2")
    tifffile.imwrite("in.tif", planes, photometric="rgb", metadata={"axes": "CYX"})
    return "in.tif"


def as_open_array(image):
    return zarr.open_group("in.zarr", zarr_format=2).create_array("raw", data=image)


def as_remote(image):
    zarr.create_array("memory://somewhere/in.zarr", data=image, overwrite=True)
    return "memory://somewhere/in.zarr"


@pytest.mark.parametrize(
    "store", [as_dask, as_hdf5, as_pyramid, as_planes, as_open_array, as_remote]
)
def test_sources(in_process, monkeypatch, store):
    monkeypatch.setattr(merging, "GATHERED", 10**9)
    found = segment_blocks(
        Segmenter.load(), store(PHOTO), out="a.zarr", client=in_process, block_size=64
    )
    assert_same(found.labels, Segmenter.load().segment(PHOTO))


def test_a_remote_result(in_process):
    options = {"boundaries": MAP, "out": "memory://elsewhere/a.zarr", "client": in_process}
    with pytest.raises(ValueError, match="needs `work`"):
        segment_blocks(Segmenter(), **options)
    segment_blocks(Segmenter(), work="scratch", overwrite=True, **options)
    assert_same(zarr.open(options["out"], mode="r")["0"], Segmenter().segment(boundaries=MAP))


def test_time_points_and_their_table(in_process):
    maps = np.stack([VOLUME, np.full_like(VOLUME, np.nan), VOLUME[::-1]])
    inputs = {"boundaries": maps, "axes": "TZYX", "image": 100 * maps}
    labels, table = segment_blocks(
        Segmenter(), out="a.zarr", client=in_process, table=True, block_size=32, **inputs
    )
    expected = Segmenter().segment(**inputs)
    assert not labels[1].any()
    for time in (0, 2):
        assert_same(labels[time], expected[time])
        for name, column in exports.region_table(labels[time], 100 * maps[time]).items():
            np.testing.assert_allclose(table[name][table["t"] == time], column)


@pytest.mark.parametrize(("name", "mode"), [("in.h5", "r"), ("in.h5", "r+"), ("in.nxs", "r")])
def test_an_open_hdf5_array_on_other_processes(two_workers, name, mode):
    h5py, walls = pytest.importorskip("h5py"), MAP[:30, :30].astype(">f4")
    with h5py.File(name, "w") as file:
        file["walls"] = walls
    with h5py.File(name, mode) as file:
        found = segment_blocks(
            Segmenter(), boundaries=file["walls"], out="a.zarr", client=two_workers
        )
    assert_same(found.labels, Segmenter().segment(boundaries=walls))
