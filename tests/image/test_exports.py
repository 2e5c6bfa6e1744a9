"""Each result of the command, read back with the library that its users would take."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import rasterio.features
import shapely
import tifffile
import torch
from PIL import Image
from skimage.graph import RAG
from skimage.measure import regionprops
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage
from typer.testing import CliRunner

from pyg_merge.cli import app
from pyg_merge.image import exports
from pyg_merge.image.files import read_placed_image

MAP = rasterio.Affine(10, 1, 500_000, 2, -10, 5_400_000)
LOCAL = "+proj=tmerc +lat_0=12 +lon_0=34.5 +ellps=GRS80 +units=m"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def segment(name, options="--table --outlines --graph"):
    command = f"segment {name} --out out --segments 12 {options}"
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def rows():
    with open("out/a.csv", newline="") as file:  # noqa: PTH123
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize("crs", ["EPSG:32632", LOCAL])
@pytest.mark.parametrize("anchor", ["Area", "Point"])
def test_results_lie_on_the_map_of_their_image(photo, crs, anchor):
    bands = photo.transpose(2, 0, 1).astype(np.float32)
    bands[:, :5, :9] = -9999
    with rasterio.open("a.tif", "w", "GTiff", 67, 45, 3, crs, MAP, "float32", -9999) as file:
        file.update_tags(AREA_OR_POINT=anchor)
        file.write(bands)
    segment("a.tif")
    with rasterio.open("out/a.tif") as file, rasterio.open("a.tif") as source:
        labels, system = file.read(1), source.crs
        assert (file.transform, file.crs, file.nodata) == (source.transform, system, 0)
    assert np.array_equal(labels == 0, bands[0] == -9999)
    about, _, shapes, fields = pyogrio.raw.read("out/a.geojson")
    assert rasterio.CRS.from_user_input(about["crs"]) == system
    shapes, ids = shapely.from_wkb(shapes), fields[list(about["fields"]).index("label")].tolist()
    drawn = rasterio.features.rasterize(zip(shapes, ids, strict=True), labels.shape, transform=MAP)
    assert shapely.is_valid(shapes).all() and np.array_equal(drawn, labels)
    for row, shape in zip(rows(), shapes, strict=True):
        expected = shape.centroid.x, shape.centroid.y, shape.area
        assert (row["map_x"], row["map_y"], row["map_area"]) == pytest.approx(expected, abs=1e-3)


WORLD = "10\n2\n1\n-10\n500005.5\n5399996\n"  # `MAP`, at the first pixel's centre


@pytest.mark.parametrize(
    ("name", "world", "text", "options"),
    [
        ("a.png", "a.pgw", WORLD, ""),
        ("a.jpg", "a.jgw", "\ufeff" + WORLD.replace(".", ",").replace("\n", " \r\n\r\n"), ""),
        ("a.JPEG", "a.JGW", WORLD, ""),
        ("a.tif", "a.tfw", WORLD, ""),
        ("a.tif", "a.tifw", WORLD, "--axes YXC --spacing 1,1"),
        ("a.bmp", "a.wld", WORLD, ""),
    ],
)
def test_a_world_file_places_the_results(photo, name, world, text, options):
    Image.fromarray(photo).save(name)
    Path(world).write_bytes(text.encode())
    segment(name, f"--table --outlines {options}")
    with rasterio.open("out/a.tif") as file:
        assert (file.transform, file.crs) == (MAP, None)
    shapes = shapely.from_wkb(pyogrio.raw.read("out/a.geojson")[2])
    assert shapely.union_all(shapes).bounds == (500_000, 5_399_550, 500_715, 5_400_134)
    assert sum(row["map_area"] for row in rows()) == pytest.approx(45 * 67 * 102)


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:4326", LOCAL])
@pytest.mark.parametrize("version", ["WKT1_ESRI", "WKT1_GDAL"])
def test_a_prj_file_gives_the_coordinate_system(photo, crs, version):
    system = rasterio.CRS.from_user_input(crs)
    Image.fromarray(photo).save("a.png")
    Path("a.pgw").write_text(WORLD)
    Path("a.prj").write_text(system.to_wkt(version=version))
    segment("a.png", "--outlines")
    with rasterio.open("out/a.tif") as file:
        assert file.crs.to_dict() == system.to_dict()
    found = pyogrio.raw.read("out/a.geojson")[0]["crs"]
    assert rasterio.CRS.from_user_input(found).to_dict() == system.to_dict()


def test_a_geotiffs_own_place_comes_before_a_world_files(photo):
    with rasterio.open("a.tif", "w", "GTiff", 67, 45, 1, LOCAL, MAP, "uint8") as file:
        file.write(photo[..., 0], 1)
    own = read_placed_image("a.tif")[1]
    Path("a.tfw").write_text("1 0 0 -1 0 0")
    assert read_placed_image("a.tif")[1] == own


@pytest.mark.parametrize(
    ("text", "orientation", "cause"),
    [
        ("1 0 0 -1 5", 1, "a.pgw is not the six numbers"),
        ("0 0 0 0 5 5", 1, "a.pgw is not the six numbers"),
        ("1 0 0 -1 nan 5", 1, "a.pgw is not the six numbers"),
        (WORLD, 6, "orientation tag"),
    ],
)
def test_a_world_file_that_gives_no_sure_place_is_refused(photo, text, orientation, cause):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(photo).save("a.png", exif=exif)
    Path("a.pgw").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_placed_image("a.png")


def test_the_table_the_outlines_and_the_graph_have_the_ids_of_the_labels(photo):
    Image.fromarray(photo).save("a.png", dpi=(300, 150))
    segment("a.png")
    with Image.open("out/a.png") as picture:
        labels = np.array(picture)
        assert picture.info["dpi"] == pytest.approx((300, 150), abs=0.02)
    with torch.serialization.safe_globals([DataEdgeAttr, DataTensorAttr, GlobalStorage]):
        graph = torch.load("out/a.pt")
    with open("out/a.geojson") as file:  # noqa: PTH123
        features = json.load(file)["features"]
    parts = zip(regionprops(labels, photo), rows(), features, graph.x, strict=True)
    for region, row, feature, x in parts:
        assert region.label == row["label"] == feature["properties"]["label"]
        assert region.area == row["area"] == shapely.geometry.shape(feature["geometry"]).area
        assert region.bbox == (row["top"], row["left"], row["bottom"], row["right"])
        assert region.centroid == pytest.approx((row["y"] - 0.5, row["x"] - 0.5))
        assert region.intensity_mean == pytest.approx([row[f"mean_{k}"] for k in range(3)])
        assert region.intensity_mean == pytest.approx(x.numpy())
    pairs = {frozenset(pair) for pair in graph.label[graph.edge_index].T.tolist()}
    assert graph.validate() and graph.is_undirected()
    assert pairs == set(map(frozenset, RAG(labels, connectivity=1).edges))
    assert graph.edge_weight.sum() == 2 * sum((np.diff(labels, axis=k) != 0).sum() for k in (0, 1))


SIZES = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
CALIBRATED = {
    "ome": {"ome": True, "metadata": SIZES},
    "imagej": {"imagej": True, "resolution": (2, 4), "metadata": {"unit": "micron"}},
    "plain": {"resolution": (20_000, 40_000), "resolutionunit": "CENTIMETER"},
}


@pytest.mark.parametrize("kind", CALIBRATED)
def test_results_keep_the_pixel_size(photo, kind):
    tifffile.imwrite("a.tif", photo[..., 0], **CALIBRATED[kind])
    segment("a.tif", "--table")
    with tifffile.TiffFile("out/a.tif") as result, tifffile.TiffFile("a.tif") as source:
        assert result.asarray().max() == 12
        assert result.pages[0].get_resolution("CENTIMETER") == source.pages[0].get_resolution(
            "CENTIMETER"
        )
        assert kind != "imagej" or result.imagej_metadata["unit"] == "micron"
        assert kind != "ome" or all(f'{k}="{v}"' in result.ome_metadata for k, v in SIZES.items())
    assert sum(row["area_um2"] for row in rows()) == pytest.approx(45 * 67 / 8)


@pytest.mark.parametrize(
    ("resolution", "unit", "microns"),
    [
        (400, "CENTIMETER", 25),
        (40, "CENTIMETER", 250),
        (40, "MILLIMETER", 25),
        (400, "INCH", None),
        *((n, "CENTIMETER", None) for n in (1, 72, 28, 28.35, 37, 37.79, 38, 118.11, 600 / 2.54)),
    ],
)
def test_a_metric_resolution_is_a_pixel_size_unless_it_is_a_placeholder(resolution, unit, microns):
    values = np.zeros((5, 6), np.uint8)
    tifffile.imwrite("a.tif", values, resolution=(resolution, resolution), resolutionunit=unit)
    expected = microns and pytest.approx([microns] * 2)
    assert read_placed_image("a.tif")[1].spacing("YX") == expected


@pytest.mark.parametrize("form", ["lerc", "lerc_zstd", "sidecar", "alpha", "alpha after four"])
def test_what_gdal_masks_is_no_data(photo, form):
    missing = np.add(*np.indices((45, 67))) < 30
    bands, options = photo.transpose(2, 0, 1).astype(np.int16), {}
    if "lerc" in form:
        bands = np.where(missing, np.nan, bands).astype(np.float32)
        options = {
            "compress": form,
            "nodata": np.nan,
            "tiled": True,
            "blockxsize": 16,
            "blockysize": 16,
        }
    if "alpha" in form:
        bands = np.vstack([bands, bands[: int("four" in form)], [np.int16(32767) * ~missing]])
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False),
        rasterio.open(
            "a.tif", "w", "GTiff", 67, 45, len(bands), LOCAL, MAP, bands.dtype, **options
        ) as file,
    ):
        if "alpha" in form:
            file.colorinterp = [*file.colorinterp[:-1], rasterio.enums.ColorInterp.alpha]
        file.write(bands)
        if form == "sidecar":
            file.write_mask(~missing)
    segment("a.tif", "--channels 2,1,0")
    assert np.array_equal(tifffile.imread("out/a.tif") == 0, missing)


def test_means_leave_out_what_is_no_data_in_their_band():
    image = np.ma.masked_equal([[[1, -9999], [3, 4], [5, np.nan]]], -9999)
    table = exports.region_table(np.ones((1, 3), int), image)
    assert (table["mean_0"].item(), table["mean_1"].item()) == (3, 4)


def test_a_result_with_no_segment_has_empty_exports():
    labels = np.zeros((4, 5), np.int32)
    assert exports.encode_table(exports.region_table(labels, labels)).count(b"\n") == 1
    assert exports.outlines(labels)["features"] == []
    assert exports.adjacency_graph(labels, labels).num_nodes == 0


def test_outlines_without_rasterio_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio.features", None)
    with pytest.raises(ValueError, match=r"pyg-merge\[outlines\]"):
        exports.outlines(np.ones((2, 2), int))
