"""Stacks as other programs write them."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from pyg_merge.image.files import encode_labels, read_image, read_placed_image
from pyg_merge.image.sources import Location

VOLUME = np.arange(5 * 8 * 12, dtype=">u2").reshape(5, 8, 12)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ome_zarr(version, levels, units=(None,) * 4, group=""):
    """The axes TZYX, with a scale for each of the `levels`."""
    zarr = pytest.importorskip("zarr", minversion="3")
    root = zarr.open_group("a.zarr", zarr_format={"0.4": 2, "0.5": 3}[version])
    image = root.create_group(group) if group else root
    axes = [
        {"name": name, "type": "time" if name == "t" else "space"} | ({"unit": u} if u else {})
        for name, u in zip("tzyx", units, strict=True)
    ]
    datasets = []
    for path, scale in levels.items():
        image.create_array(path, data=VOLUME[None])
        datasets += [
            {"path": path, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        ]
    described = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    image.attrs.update(described if version == "0.4" else {"ome": described | {"version": version}})


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize(
    "name", ["a.zarr:s1/image", "a.zarr:/s1/image/", "a.zarr/s1", "file://{}/a.zarr/s1/image"]
)
def test_a_level_in_a_group_of_its_own_has_its_scale(version, name):
    ome_zarr(version, {"s0/image": [1, 3, 1, 1], "s1/image": [1, 3, 2, 2]})
    assert read_placed_image(name.format(Path.cwd()))[1].spacing("ZYX") == [3, 2, 2]


@pytest.mark.parametrize("name", ["s3://b/a.zarr/", "s3://b/a.zarr/b.zarr", "s3://b/a.zarr/0?v=1"])
def test_addresses_that_name_no_array(name):
    assert Location.of(name) == (name, None)


@pytest.mark.filterwarnings("error")
def test_the_layout_of_bioformats2raw():
    ome_zarr("0.4", {"0": [1, 3, 1, 1]}, group="0")
    Path("a.zarr/OME").mkdir()
    Path("a.zarr/OME/.zgroup").write_text('{"zarr_format": 2}')
    Path("a.zarr/OME/METADATA.ome.xml").write_text("<OME/>")
    assert np.array_equal(read_image("a.zarr")[..., 0], VOLUME)


@pytest.mark.parametrize(("unit", "spacing"), [(None, None), ("micrometer", [1, 1, 1])])
def test_a_scale_of_one_with_no_unit_is_unknown(unit, spacing):
    ome_zarr("0.5", {"0": [1, 1, 1, 1]}, (None, unit, unit, unit))
    placement = read_placed_image("a.zarr")[1]
    assert (placement.spacing("ZYX"), placement.spacing("T")) == (spacing, None)


def test_a_result_keeps_the_units_of_time_and_space():
    ome_zarr("0.5", {"0": [250, 2, 500, 500]}, ("millisecond", "nanometer", *["picometer"] * 2))
    placement, labels = read_placed_image("a.zarr")[1], np.ones((2, 5, 8, 12), np.int32)
    assert placement.spacing("TZYX") == pytest.approx([250, 2000, 500, 500])
    attributes = json.loads(encode_labels(labels, "zarr", placement, "TZYX")["zarr.json"])
    axes = attributes["attributes"]["ome"]["multiscales"][0]["axes"]
    assert [axis["unit"] for axis in axes] == ["millisecond", *["picometer"] * 3]
    assert b'TimeIncrementUnit="ms"' in encode_labels(labels, "tif", placement, "TZYX")


@pytest.mark.parametrize(
    ("lines", "spacing", "unit"),
    [
        ("unit=nm\nzunit=\\u00B5m\nspacing=0.05", [50, 0.5, 0.5], "nm"),
        ("unit=micron\nyunit=mm", [1, 500, 0.5], "µm"),
        ("unit=\\u00C5\nspacing=3", [3, 0.5, 0.5], "Å"),
        ("unit=\\u03BCm\nspacing=3", [3, 0.5, 0.5], "µm"),
    ],
)
def test_the_units_of_imagej(lines, spacing, unit):
    text = f"ImageJ=1.54f\nimages=5\nslices=5\n{lines}\nloop=false\n"
    tifffile.imwrite("a.tif", VOLUME, description=text, metadata=None, resolution=(2, 2))
    Path("b.tif").write_bytes(encode_labels(VOLUME, "tif", read_placed_image("a.tif")[1], "ZYX"))
    for placement in (read_placed_image(name)[1] for name in ("a.tif", "b.tif")):
        assert (placement.spacing("ZYX"), placement.voxel[1]) == (pytest.approx(spacing), unit)


@pytest.mark.parametrize("key", ["hard", "soft", "external"])
def test_an_hdf5_link_names_its_array(key):
    h5py = pytest.importorskip("h5py")
    with h5py.File("b.h5", "w") as file:
        file["raw"] = VOLUME
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", data=VOLUME).attrs["axes"] = 1
        file["hard"], file["soft"] = file["data"], h5py.SoftLink("/data")
        file["external"], file["broken"] = h5py.ExternalLink("b.h5", "raw"), h5py.SoftLink("/no")
    assert np.array_equal(read_image(f"a.h5:{key}", "ZYX")[..., 0], VOLUME)
    with pytest.raises(ValueError, match=r"no array 'broken': name one \(data\)"):
        read_image("a.h5:broken")


def test_an_hdf5_filter_that_is_not_built_in_names_its_package(monkeypatch):
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        options = {"chunks": (8, 8), "compression": 40_000, "allow_unknown_filter": True}
        file.create_dataset("raw", (8, 8), "u1", **options).id.write_direct_chunk((0, 0), b"0")
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(ValueError, match="pip install hdf5plugin"):
        read_image("a.h5")
