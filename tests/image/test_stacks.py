"""Volumes and time series in files, through the command."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage.measure import regionprops
from typer.testing import CliRunner

from pyg_merge import Segmenter
from pyg_merge.cli import app
from pyg_merge.datasets.foam import foam
from pyg_merge.image.files import read_image, read_labels, read_placed_image

MAP, CELLS = foam((12, 30, 40), 1, 14)
VOLUME = (255 * MAP).astype(np.uint8)
SPACING = [2.0, 0.5, 0.5]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def zarr():
    return pytest.importorskip("zarr", minversion="3")


def imagej(path):
    metadata = {"axes": "ZYX", "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(path, VOLUME, imagej=True, resolution=(2, 2), metadata=metadata)


def ome_tiff(path):
    sizes = {
        "PhysicalSizeZ": 2000.0,
        "PhysicalSizeZUnit": "nm",
        "PhysicalSizeX": 0.5,
        "PhysicalSizeY": 0.5,
    }
    tifffile.imwrite(path, VOLUME, ome=True, compression="zlib", metadata={"axes": "ZYX", **sizes})


def hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["a/raw"], file["note"] = VOLUME, [1, 2]
        file["a/raw"].attrs["element_size_um"] = SPACING


def ilastik(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["exported_data"] = VOLUME.T[..., None]
        file["exported_data"].attrs["axistags"] = json.dumps({"axes": [{"key": k} for k in "xyzc"]})
        file["exported_data"].attrs["element_size_um"] = SPACING[::-1]


def ome_zarr(path):
    group = zarr().open_group(path, zarr_format=2)
    for name, step in (("s0", 1), ("s1", 2)):
        group.create_array(name, data=VOLUME[None, None, :, ::step, ::step])
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [
        {"type": "scale", "scale": [1, 1, *SPACING]},
        {"type": "translation", "translation": [0, 0, 7, 8, 9]},
    ]
    levels = [{"path": name, "coordinateTransformations": steps} for name in ("s0", "s1")]
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": levels}]


FILES = {"a.tif": imagej, "a.ome.tif": ome_tiff, "a.h5": hdf5, "b.h5": ilastik, "a.zarr": ome_zarr}


@pytest.mark.parametrize("name", FILES)
def test_a_result_keeps_its_files_kind_axes_and_spacing(name):
    FILES[name](name)
    run(f"segment --boundaries {name} --out results")
    found, placement = read_placed_image(f"results/{name}")
    assert np.array_equal(found[..., 0], Segmenter().segment(boundaries=VOLUME, spacing=SPACING))
    assert (placement.spacing("ZYX"), placement.voxel[1]) == (SPACING, "µm")


@pytest.mark.parametrize("blocks", ["", "--workers 1"])
def test_an_independent_reader_opens_the_labels(blocks):
    io, reader = (pytest.importorskip(f"ome_zarr.{name}") for name in ("io", "reader"))
    ome_zarr("a.zarr")
    run(f"segment --boundaries a.zarr --out results {blocks}")
    node = next(iter(reader.Reader(io.parse_url("results/a.zarr"))()))
    assert np.asarray(node.data[0]).max() == read_labels("results/a.zarr").max() > 1
    assert [axis["name"] for axis in node.metadata["axes"]] == list("tzyx")
    scale, translation = node.metadata["coordinateTransformations"][0]
    assert (scale["scale"], translation["translation"]) == ([1, *SPACING], [0, 7, 8, 9])
    models = pytest.importorskip("ome_zarr_models.v05.image_label")
    models.ImageLabel.from_zarr(zarr().open_group("results/a.zarr", mode="r"))


@pytest.mark.parametrize("kind", ["tif", "npy", "h5", "zarr"])
def test_a_plain_stack_needs_its_axes(kind):
    pytest.importorskip({"h5": "h5py", "zarr": "zarr"}.get(kind, "numpy"))
    tifffile.imwrite("a.tif", VOLUME[:5, :16, :20])
    assert "--axes" in run("segment a.tif --out results", status=1).stderr
    for _ in range(2):
        run(
            "segment a.tif --out results --axes ZYX --spacing 3,1,1 "
            f"--format {kind} --save-boundaries"
        )
    inputs = {"image": VOLUME[:5, :16, :20], "axes": "ZYX", "spacing": (3, 1, 1)}
    assert np.array_equal(read_labels(f"results/a.{kind}"), Segmenter.load().segment(**inputs))
    level = read_image(f"results/a.boundaries.{kind}", "ZYX")[..., 0]
    assert np.array_equal(level, Segmenter.load().boundaries(**inputs))
    other = f"segment a.tif --out results --axes TYX --segments 7 --format {kind}"
    assert "--overwrite" in run(other, status=1).stderr
    run(f"{other} --overwrite")
    assert read_labels(f"results/a.{kind}").max(axis=(1, 2)).tolist() == [7] * 5
    assert not list(Path("results").glob(".*"))


def test_a_hyperstack_gives_a_volume_for_each_time_point():
    frames = np.stack([VOLUME[:4, :12, :16], VOLUME[4:8, :12, :16]])
    tifffile.imwrite(
        "a.tif", np.stack([0 * frames, frames], axis=2), imagej=True, metadata={"axes": "TZCYX"}
    )
    run("segment a.tif --out results --channels 1 --table")
    with tifffile.TiffFile("results/a.tif") as file:
        assert file.series[0].axes == "TZYX"
        assert np.array_equal(file.asarray(), Segmenter.load().segment(frames, axes="TZYX"))
    assert set(np.genfromtxt("results/a.csv", delimiter=",", names=True)["t"]) == {0, 1}


def test_exports_of_a_volume():
    imagej("a.tif")
    run("segment a.tif --boundaries a.tif --out results --table --graph --overlay")
    labels, table = (
        read_labels("results/a.tif"),
        np.genfromtxt("results/a.csv", delimiter=",", names=True),
    )
    for row, region in zip(table, regionprops(labels, VOLUME), strict=True):
        assert (row["volume"], row["volume_um3"]) == (region.area, region.area / 2)
        assert [row[name] for name in ("front", "top", "left", "back", "bottom", "right")] == list(
            region.bbox
        )
        np.testing.assert_allclose([row[name] - 0.5 for name in "zyx"], region.centroid)
        assert row["mean_0"] == pytest.approx(region.intensity_mean)
    graph = torch.load("results/a.pt", weights_only=False)
    assert graph.edge_weight.sum() == 2 * sum(
        np.count_nonzero(np.diff(labels, axis=k)) for k in range(3)
    )
    picture = np.asarray(Image.open("results/a.overlay.png"))
    assert picture.shape == (30 + 8 + 48, 40 + 8 + 48, 3)
    for part, expected in (
        (picture[:30, :40], VOLUME[6]),
        (picture[38::4, :40], VOLUME[:, 15]),
        (picture[:30, 48::4], VOLUME[..., 20].T),
    ):
        grey = part[..., 0] == part[..., 2]
        assert np.array_equal(part[grey, 0], expected[grey])
    assert "one image" in run("segment a.tif --out other --outlines", status=1).stderr
    assert "PNG holds no volume" in run("segment a.tif --out other --format png", status=1).stderr


def test_train_segment_and_evaluate_on_the_arrays_of_one_file():
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file.update(raw=VOLUME, walls=1 - MAP, cells=CELLS, pieces=foam(MAP.shape, 2, 5)[1] - 1)
    assert "cells, pieces, raw, walls" in run("segment a.h5 --out results", status=1).stderr
    inputs = "--boundaries a.h5:walls --superpixels a.h5/pieces"
    run(f"train --images a.h5:raw --labels a.h5:cells {inputs} --invert --steps 3 --out m")
    run(f"segment a.h5:raw {inputs} --model m --out results --format npy")
    direct = run(f"evaluate --images a.h5:raw --labels a.h5:cells {inputs} --model m").stdout
    assert direct == run("evaluate --predictions results/a.npy --labels a.h5:cells").stdout
    assert 1 < json.loads(direct)["segments"] < CELLS.size / 125
    assert "is an input" in run(f"segment {inputs} --out . --overwrite", status=1).stderr


def test_a_plain_stack_with_its_labels_trains_a_model_of_volumes():
    tifffile.imwrite("a.tif", VOLUME)
    tifffile.imwrite("cells.tif", CELLS)
    run("train --images a.tif --labels cells.tif --steps 1 --out m")
    assert (Segmenter.load("m").config.dimensions, Segmenter.load("m").config.channels) == (3, 3)


def test_folders_of_maps_pair_by_name():
    for folder in ("images", "maps"):
        Path(folder).mkdir()
    for k, name in enumerate("ab"):
        Image.fromarray(VOLUME[5]).save(f"images/{name}.png")
        Image.fromarray(VOLUME[9 * k]).convert("RGB").save(f"maps/{name}.png")
    run("segment images --boundaries maps --out results")
    assert np.array_equal(read_labels("results/b.png"), Segmenter().segment(boundaries=VOLUME[9]))
    assert (
        "no boundaries file"
        in run("segment images --boundaries maps/a.png --out x", status=1).stderr
    )


def test_a_file_of_an_ome_set_gives_its_own_planes():
    uuid = "urn:uuid:0000000{}-0000-0000-0000-000000000000".format
    planes = "".join(
        f'<TiffData IFD="0" PlaneCount="6" FirstT="{k}">'
        f'<UUID FileName="{k}.ome.tif">{uuid(k)}</UUID></TiffData>'
        for k in range(2)
    )
    for k in range(2):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{uuid(k)}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            f'Type="uint8" SizeX="40" SizeY="30" SizeC="1" SizeZ="6" SizeT="2" PhysicalSizeX="3">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{k}.ome.tif", VOLUME[6 * k :][:6], description=xml, metadata=None)
    image, placement = read_placed_image("1.ome.tif")
    assert np.array_equal(image[..., 0], VOLUME[6:])
    assert placement.spacing("YX") == [3, 3]
    assert np.array_equal(read_labels("0.ome.tif"), VOLUME[:6])


def test_previews_in_subifds_are_no_pages():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(VOLUME[0], subifds=1)
        file.write(VOLUME[0, :7, :9])
    assert np.array_equal(read_image("a.tif")[..., 0], VOLUME[0])


def test_stacks_keep_their_no_data_and_colours():
    options = {"metadata": {"axes": "ZYX"}, "extratags": [(42113, "s", 0, "7", True)]}
    tifffile.imwrite("a.tif", VOLUME, **options)
    assert np.array_equal(read_image("a.tif").mask[..., 0], VOLUME == 7)
    colours = np.stack([CELLS, 0 * CELLS, CELLS % 3], axis=-1).astype(np.uint8)
    tifffile.imwrite("b.tif", colours, photometric="rgb")
    assert np.array_equal(read_labels("b.tif"), (CELLS << 16) + CELLS % 3)


@pytest.mark.parametrize(("module", "name"), [("h5py", "a.h5"), ("zarr", "a.zarr")])
def test_a_missing_extra_is_named(monkeypatch, module, name):
    Path(name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    assert "pyg-merge[volumes]" in run(f"segment {name} --out results", status=1).stderr


@pytest.mark.parametrize("part", [0, slice(None)], ids=["image", "volume"])
def test_bool_masks_and_maps_keep_their_stored_values(part):
    walls, mask = MAP[part] > 0.4, CELLS[part] % 3 > 0
    tifffile.imwrite("walls.tif", walls)
    tifffile.imwrite("mask.tif", mask)
    run("segment --boundaries walls.tif --mask mask.tif --out results --format npy")
    assert np.array_equal(
        np.load("results/walls.npy"), Segmenter().segment(boundaries=walls, mask=mask)
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (MAP[:1], MAP[0]),
        (MAP[0, ..., None], MAP[0]),
        (np.dstack([MAP[0]] * 3), MAP[0]),
        (MAP[None], MAP),
        (MAP[..., None], MAP),
    ],
)
def test_one_map_in_any_layout(values, expected):
    np.save("a.npy", values)
    run("segment --boundaries a.npy --out results --format npy")
    assert np.array_equal(np.load("results/a.npy"), Segmenter().segment(boundaries=expected))


def test_chances_of_classes_are_no_affinities():
    np.save("a.npy", np.stack([0.3 * (1 - MAP), MAP, 0.7 * (1 - MAP)], axis=-1))
    np.save("raw.npy", VOLUME)
    command = "segment raw.npy --boundaries a.npy --out results"
    assert "--boundary-channel" in run(command, status=1).stderr
    run(f"{command} --boundary-channel 1")
    assert np.array_equal(np.load("results/raw.npy"), Segmenter().segment(boundaries=MAP))


def test_saved_maps_are_not_mistaken_for_the_labels_beside_them():
    Image.fromarray(VOLUME[0]).save("a.png")
    run("segment a.png --out first --format tif --save-boundaries")
    run("segment a.png --boundaries first --out second")
    expected = Segmenter().segment(boundaries=Segmenter.load().boundaries(VOLUME[0]))
    assert np.array_equal(read_labels("second/a.png"), expected)


def test_a_volume_is_never_trained_on_as_channels():
    tifffile.imwrite("a.tif", VOLUME, imagej=True)  # which calls its first axis channels
    np.save("a.npy", CELLS)
    assert "--axes" in run("train --images a.tif --labels a.npy --steps 1 --out m", status=1).stderr
    tifffile.imwrite("b.tif", VOLUME[:3], photometric="rgb", planarconfig="separate")
    np.save("b.npy", CELLS[:3])
    assert "as ZYX" in run("train --images b.tif --labels b.npy --steps 1 --out m").stdout
    run("segment b.tif --model m --out results")
    assert read_labels("results/b.tif").shape == (3, 30, 40)


def test_slices_along_several_axes_train_and_score_alike():
    labels = np.zeros_like(CELLS)
    labels[6], labels[:, 16] = CELLS[6], CELLS[:, 16]
    for name, values in {"walls": 1 - MAP, "some": labels, "all": CELLS}.items():
        np.save(f"{name}.npy", values)
    train = "train --boundaries walls.npy --labels some.npy --steps 2"
    assert "only 2 slices" in run(f"{train} --invert --out m").stdout
    run(f"{train} --model m --out n")
    assert Segmenter.load("n").config.invert
    assert json.loads(run("evaluate --predictions all.npy --labels some.npy").stdout)["vi"] < 0.01


SPARSE = np.stack([*VOLUME[:3], np.uint8(255) * (CELLS[0] == CELLS[0, 0, 0])])
LAST = np.moveaxis(SPARSE, 0, -1)
MEASURED = {
    "imagej": (SPARSE, {"imagej": True}),
    "ome": (SPARSE, {"ome": True}),
    "named": (SPARSE, {"photometric": "rgb", "planarconfig": 2, "metadata": {"axes": "CYX"}}),
    "bands": (LAST, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
}


@pytest.mark.parametrize("kind", [*MEASURED, "h5"])
def test_a_fourth_channel_that_is_not_marked_as_opacity_hides_nothing(kind):
    if kind == "h5":
        with pytest.importorskip("h5py").File(name := "a.h5", "w") as file:
            file.create_dataset("raw", data=SPARSE).attrs["axes"] = "cyx"
    else:
        tifffile.imwrite(name := "a.tif", MEASURED[kind][0], **MEASURED[kind][1])
    command = f"segment {name} --out results --format npy"
    assert "not marked as opacity" in run(command, status=1).stderr
    run(f"{command} --channels 0")
    assert np.array_equal(np.load("results/a.npy"), Segmenter.load().segment(VOLUME[0]))


@pytest.mark.parametrize("options", ["", "--channels 0", "--axes YXC", "--axes YXC --channels 0"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_opacity_that_a_file_states_holds_whatever_its_values(name, options):
    opacity = VOLUME[3] // 2 * (SPARSE[3] == 0)
    Image.fromarray(np.dstack([*VOLUME[:3], opacity])).save(name)
    run(f"segment {name} --out results {options}")
    assert np.array_equal(read_labels("results/a.png") == 0, opacity == 0)


def test_opacity_that_tifffile_marks_by_default_is_in_doubt_once_channels_are_chosen():
    tifffile.imwrite("a.tif", LAST)
    command = "segment a.tif --out results --overwrite"
    run(command)
    assert np.array_equal(read_labels("results/a.png") == 0, SPARSE[3] == 0)
    assert "may be opacity" in run(f"{command} --channels 0", status=1).stderr
    for channel, options in ((0, "--axes YXC"), (3, "")):
        run(f"{command} --channels {channel} {options}")
        expected = Segmenter.load().segment(SPARSE[channel])
        assert np.array_equal(read_labels("results/a.png"), expected)


@pytest.mark.parametrize(
    ("planes", "dtype", "options"),
    [
        (2, "u1", {}),
        (3, "u1", {"photometric": "minisblack"}),
        # What tifffile writes for these unless it is told otherwise.
        (3, "u2", {"photometric": "rgb", "planarconfig": "separate"}),
        (3, "f4", {"photometric": "rgb", "planarconfig": "separate", "metadata": None}),
        (4, "u1", {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_a_few_planes_that_may_be_slices_need_their_axes(planes, dtype, options):
    tifffile.imwrite("a.tif", VOLUME[:planes].astype(dtype), **options)
    command = "segment a.tif --out results --format npy --overwrite"
    assert "--axes" in run(command, status=1).stderr
    with pytest.raises(ValueError, match="--axes"):
        read_image("a.tif")
    run(f"{command} --axes ZYX")
    assert np.load("results/a.npy").shape == (planes, 30, 40)
    run(f"{command} --channels 1")
    assert np.array_equal(np.load("results/a.npy"), Segmenter.load().segment(VOLUME[1]))


TIMED = {
    "imagej": {"imagej": True, "metadata": {"finterval": 5, "tunit": "msec", "unit": "um"}},
    "imagej, no size": {"imagej": True, "metadata": {"finterval": 5, "tunit": "ms"}},
    "ome, no size": {"ome": True, "metadata": {"TimeIncrement": 5, "TimeIncrementUnit": "ms"}},
}
TIMED["ome"] = {"ome": True, "metadata": TIMED["ome, no size"]["metadata"] | {"PhysicalSizeX": 2}}


@pytest.mark.parametrize("spacing", ["", "--spacing 3,3"])
@pytest.mark.parametrize("kind", ["tif", "zarr"])
@pytest.mark.parametrize("writer", TIMED)
def test_results_keep_the_time_between_frames(writer, kind, spacing):
    if kind == "zarr":
        zarr()
    metadata = TIMED[writer]["metadata"] | {"axes": "TYX"}
    tifffile.imwrite("a.tif", VOLUME[:2], **TIMED[writer] | {"metadata": metadata})
    run(f"segment --boundaries a.tif --out results --format {kind} {spacing}")
    placement = read_placed_image(f"results/a.{kind}")[1]
    assert (placement.spacing("T"), placement.time_unit) == ([5], "ms")


def test_a_measured_fourth_channel_is_trained_on_and_drawn():
    tifffile.imwrite("a.tif", SPARSE, imagej=True)
    np.save("a.npy", CELLS[0])
    run("train --images a.tif --labels a.npy --steps 1 --no-background --out m")
    assert Segmenter.load("m").config.channels == 4
    for options in ("--model m", "--channels 0"):
        run(f"segment a.tif --out results --overlay --overwrite {options}")
        picture = np.asarray(Image.open("results/a.overlay.png"))
        assert not (picture == (40, 60, 110)).all(axis=2).any()


@pytest.mark.parametrize(
    ("option", "module"),
    [("--outlines", "rasterio.features"), ("--format h5", "h5py"), ("--format zarr", "zarr")],
)
def test_a_results_missing_extra_is_named_before_segmenting(monkeypatch, option, module):
    np.save("a.npy", VOLUME[0])
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delattr(Segmenter, "_segment")
    assert "pip install" in run(f"segment a.npy --out results {option}", status=1).stderr
