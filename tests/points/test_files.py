import io
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from pyg_merge import GraphSegmenter
from pyg_merge.cli import shapes
from pyg_merge.mesh import MeshFile
from pyg_merge.points import CloudFile, PointGraph
from tests.points.clouds import carpet, columns_of, corner, save_ply
from tests.scenes import peanut

laspy, plyfile, trimesh = map(pytest.importorskip, ("laspy", "plyfile", "trimesh"))
ORIGIN = np.array([512345.0, 5412345.0, 300.0])


def result(path, **options):
    (suffix, contents), *_ = shapes.Cutter(**options).results(path).items()
    return (plyfile.PlyData.read if suffix == ".ply" else laspy.read)(io.BytesIO(contents))


def save_las(path, cloud, point_format=7):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = ORIGIN, [0.001] * 3
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('LOCAL_CS["site"]'))
    header.add_extra_dim(laspy.ExtraBytesParams("range", "f4"))
    las = laspy.LasData(header)
    las.xyz = 50 * cloud.pos.numpy() + ORIGIN
    las.red, las.green, las.blue = 257 * cloud.x.numpy().T.astype("u2")
    las.classification, las.range = cloud.y.numpy(), cloud.pos[:, 0].numpy()
    las.write(path)
    return path


def save_off(path, pos, faces):
    rows = [*pos.tolist(), *([len(face), *face] for face in faces)]
    path.write_text(
        f"OFF\n{len(pos)} {len(faces)} 0\n" + "\n".join(" ".join(map(str, r)) for r in rows)
    )
    return path


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}])
def test_a_ply_cloud_keeps_its_rows_types_and_comments(tmp_path, options):
    cloud = corner(0, 900)
    cloud.pos += torch.tensor(ORIGIN)
    columns = columns_of(cloud) | {"nx": np.linspace(0, 1, 900, dtype="f4")}
    columns["segment"] = np.arange(900, dtype="u2")
    path = save_ply(tmp_path / "a.PLY", columns, comments=["crs EPSG:32632"], **options)
    ply = result(path, segments=3)
    columns["segment_1"] = columns.pop("segment")
    assert ply["vertex"].data.dtype.names == (*columns, "segment")
    for name, values in columns.items():
        assert (
            np.array_equal(ply["vertex"][name], values)
            and ply["vertex"][name].dtype == values.dtype
        )
    assert ply.comments == ["crs EPSG:32632"]
    assert set(ply["vertex"]["segment"]) == {1, 2, 3}
    assert adjusted_rand_score(cloud.y, ply["vertex"]["segment"]) > 0.7


@pytest.mark.parametrize("placeholders", [0, 1, 120])
def test_text_keeps_the_digits_that_its_float_cannot_hold(tmp_path, placeholders):
    pos = (corner(0, 200).pos.numpy() + ORIGIN).round(3)
    pos[:placeholders] = 0
    header = ["ply", "format ascii 1.0", "comment Zürich", "element vertex 200"]
    lines = [*header, *(f"property float {axis}" for axis in "xyz"), "end_header"]
    lines += [" ".join(map(str, row)) for row in pos]
    (tmp_path / "a.ply").write_bytes(" \r\n\n".join(lines).encode("utf-8-sig"))
    assert np.array_equal(result(tmp_path / "a.ply")["vertex"]["y"], pos[:, 1])


def test_points_with_no_place_get_0_and_change_nothing(tmp_path):
    columns = columns_of(carpet(0))
    holed = {name: np.insert(values, [0, 70], 0) for name, values in columns.items()}
    holed["z"][[0, 71]] = np.nan, np.inf
    clean = result(save_ply(tmp_path / "a.ply", columns))["vertex"]["segment"]
    path = save_ply(tmp_path / "b.ply", holed)
    found, true = shapes.Cutter().found_and_true(path, shapes.Truth())
    assert np.array_equal(found, np.insert(clean, [0, 70], 0))
    assert np.array_equal(true, np.insert(columns["label"], [0, 70], -1))


@pytest.mark.parametrize(("suffix", "point_format"), [(".las", 3), (".laz", 7)])
def test_a_las_cloud_keeps_its_records_and_coordinate_system(tmp_path, suffix, point_format):
    path = save_las(tmp_path / f"a{suffix}", carpet(0), point_format)
    before, after = laspy.read(path), result(path, segments=30)
    for name in before.points.array.dtype.names:
        assert np.array_equal(before.points.array[name], after.points.array[name])
    assert np.array_equal(before.xyz, after.xyz)
    assert after.header.vlrs[0].string == 'LOCAL_CS["site"]'
    assert after.header.are_points_compressed == (suffix == ".laz")
    assert set(after.segment) == set(range(1, 31))
    after.write(path)
    again = result(path, segments=2)
    assert np.array_equal(again.segment_1, after.segment) and again.segment.max() == 2


def test_a_copc_index_is_dropped(tmp_path):
    las = laspy.read(save_las(tmp_path / "a.laz", carpet(0, 50)))
    las.vlrs.insert(0, laspy.VLR("copc", 1, record_data=bytes(160)))
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("copc", 1000), laspy.VLR("survey", 7)])
    las.write(tmp_path / "a.laz")
    saved = result(tmp_path / "a.laz")
    assert "copc" not in [record.user_id for record in saved.vlrs]
    assert [record.user_id for record in saved.evlrs] == ["survey"]


def test_writing_leaves_the_open_file_as_it_was(tmp_path):
    file = CloudFile(save_las(tmp_path / "a.las", carpet(0, 50)))
    for labels in (np.arange(50), torch.zeros(50).long()):
        file.write(tmp_path / "b.las", labels)
        saved = laspy.read(tmp_path / "b.las")
        assert list(saved.point_format.extra_dimension_names) == ["range", "segment"]
        assert np.array_equal(saved.segment, labels + 1)
    with pytest.raises(ValueError, match="must be 50 integers"):
        file.write(tmp_path / "b.las", np.arange(49))


def test_a_model_file_alone_segments_a_file_of_another_format(tmp_path):
    (labels := tmp_path / "labels").mkdir()
    sources = []
    for seed in range(10):
        columns = columns_of(carpet(seed))
        np.savetxt(labels / f"Scan{seed}.txt", columns.pop("label"), "%d")
        columns["intensity"] = columns["blue"] if seed else np.zeros(2500)
        sources.append(save_ply(tmp_path / f"scan{seed}.ply", columns))
    out = tmp_path / "models" / "m.safetensors"
    model = shapes.train(sources, shapes.Truth(labels), out, steps=200, quiet=True)
    assert GraphSegmenter.load(out).model.config.fields == ("red", "green", "blue")
    assert model.validation.covering > 0.7
    scores = []
    for seed in range(100, 104):
        path, truth = (
            save_las(tmp_path / "new.laz", carpet(seed)),
            shapes.Truth(field="Classification"),
        )
        found, true = shapes.Cutter(str(out)).found_and_true(path, truth)
        result(path, model=str(out)).write(tmp_path / "done.laz")
        assert np.array_equal(shapes.saved_and_true(tmp_path / "done.laz", truth), [found, true])
        scores.append(adjusted_rand_score(true, found))
    assert np.mean(scores) > 0.8
    with pytest.raises(ValueError, match="has no field 'red', only x, y, z, label"):
        result(save_ply(tmp_path / "plain.ply", columns_of(corner(0, 50))), model=str(out))


def test_a_model_fitted_to_tensors_reads_the_colours(tmp_path):
    model = GraphSegmenter(8, 1).fit(PointGraph(6)(carpet(0)), 3, progress=False)
    model.save(tmp_path / "model")
    path = save_ply(tmp_path / "a.ply", columns_of(carpet(1)))
    expected = model.segment(PointGraph(6)(CloudFile(path).data()), num_segments=9) + 1
    assert np.array_equal(
        result(path, model=str(tmp_path / "model"), segments=9)["vertex"]["segment"], expected
    )


def test_labels_as_people_store_them(tmp_path):
    columns = columns_of(corner(0, 50))
    y = columns.pop("label")
    columns["scalar_Class"] = np.where(y == 0, np.nan, y).astype("f4")
    file = CloudFile(save_ply(tmp_path / "a.ply", columns))
    np.save(tmp_path / "a.npy", y[:, None])
    expected = np.where(y == 0, -1, y)
    for truth in (
        shapes.Truth(field="class"),
        shapes.Truth(tmp_path, ignore=0),
        shapes.Truth(tmp_path / "a.npy", ignore=0),
    ):
        assert np.array_equal(truth.read(file), expected)
    with pytest.raises(ValueError, match="whole numbers"):
        shapes.Truth(field="x").read(file)
    np.save(tmp_path / "a.npy", y[1:])
    with pytest.raises(ValueError, match="has 50 points"):
        shapes.Truth(tmp_path).read(file)
    with pytest.raises(ValueError, match="only one file"):
        shapes.Truth(tmp_path / "a.npy").files([file.path] * 2)


@pytest.mark.parametrize("kind", ["obj", "off", "ply", "stl", "stl_ascii"])
def test_every_mesh_format_gives_the_same_parts_with_no_model(tmp_path, kind):
    pos, face, y = peanut(0, 500)
    path = tmp_path / f"a.{kind[:3]}"
    trimesh.Trimesh(pos, face, process=False).export(path, kind)
    ply = result(path, segments=2)
    saved = np.column_stack([ply["vertex"][axis] for axis in "xyz"])
    np.testing.assert_allclose(saved[np.stack(ply["face"]["vertex_indices"])], pos[face], atol=1e-6)
    assert adjusted_rand_score(y, ply["face"]["segment"]) > 0.6


def test_an_obj_keeps_its_polygons_their_order_and_map_coordinates(tmp_path):
    pos = (
        np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [9, 9, 9]])
        + ORIGIN
        + 0.001
    )
    lines = ["# made by hand", *(f"v {x} {y} {z} 1 0 0.2" for x, y, z in pos), "vt 0.25 0.5"]
    lines += [
        "usemtl wood",
        "f 1/1 2/1 3/1 4/1",
        "usemtl tin",
        "f\t-6 -5 \\\n-2",
        "usemtl wood",
        "f 1 4 5",
    ]
    (tmp_path / "a.obj").write_text("\n".join(lines), newline="\r\n")
    ply = result(tmp_path / "a.obj")
    assert [row.tolist() for row in ply["face"]["vertex_indices"]] == [
        [0, 1, 2, 3],
        [0, 1, 4],
        [0, 3, 4],
    ]
    assert np.array_equal(np.column_stack([ply["vertex"][axis] for axis in "xyz"]), pos)
    assert ply["face"]["texcoord"][0].tolist() == [0.25, 0.5] * 4
    assert ply["vertex"]["blue"][0] == 51 and "material 1 tin" in ply.comments
    assert MeshFile(tmp_path / "a.obj").data("material").y.tolist() == [0, 0, 1, 0]


def test_an_off_file_as_modelnet_and_geomview_write_it(tmp_path):
    text = "COFF4 2 0\n# note\n" + "".join(
        f"{row} 9 8 7 255\n" for row in ("0 0 0", "1 0 0", "1 1 0", "0 1 1")
    )
    (tmp_path / "a.off").write_text(text + "4 0 1 2 3 1 0 0\n\n3 0 1 3 0 1 0\n")
    ply = result(tmp_path / "a.off")
    assert ply["vertex"]["green"].tolist() == [8] * 4 and ply["face"]["red"].tolist() == [255, 0]
    assert [len(row) for row in ply["face"]["vertex_indices"]] == [4, 3]


def test_meshes_train_from_labels_of_faces_or_of_vertices(tmp_path):
    sources = []
    for seed in range(3):
        pos, face, y = peanut(seed, 200)
        sources.append(save_off(tmp_path / f"{seed}.off", pos, face.tolist()))
        (on_vertices := np.zeros(len(pos), int))[face] = y[:, None]
        np.savetxt(tmp_path / f"{seed}.seg", on_vertices if seed else y, "%d")
        assert np.mean(shapes.Truth(tmp_path).read(MeshFile(sources[-1])) == y.numpy()) > 0.95
    model = shapes.train(sources, shapes.Truth(tmp_path), tmp_path / "model", steps=4, quiet=True)
    assert model.model.network.is_measured()
    assert (
        result(sources[0], model=str(tmp_path / "model"), segments=5)["face"]["segment"].max() == 5
    )
    cloud = save_ply(tmp_path / "0.ply", columns_of(corner(0, 50)))
    with pytest.raises(ValueError, match="trained on meshes"):
        result(cloud, model=str(tmp_path / "model"))
    with pytest.raises(ValueError, match="one is a cloud and one a mesh"):
        shapes.train([cloud, sources[1]], shapes.Truth(), tmp_path / "other", quiet=True)


def test_the_overlay_has_a_colour_for_each_segment(tmp_path):
    cloud = carpet(0)
    cloud.pos[0] = 1e9
    path = save_ply(tmp_path / "a.ply", columns_of(cloud))
    results = shapes.Cutter(segments=5, min_size=9).results(path, overlay=True)
    assert list(results) == shapes.result_suffixes(path, True) == [".ply", ".overlay.png"]
    hue, saturation, _ = np.array(Image.open(io.BytesIO(results[".overlay.png"])).convert("HSV")).T
    shares = np.bincount(hue[saturation > 0] // 8) / hue.size
    assert shares.sum() > 0.2 and 4 <= (shares > 0.005).sum() <= 7


@pytest.mark.parametrize("suffix", [".ply", ".las", ".laz", ".off", ".stl"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_truncated_files_are_refused_by_name(tmp_path, suffix, share):
    path = tmp_path / f"a{suffix}"
    if suffix in (".las", ".laz"):
        save_las(path, carpet(0, 500))
    else:
        trimesh.creation.icosphere(1).export(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"cannot read .*a{suffix}"):
        result(path)


@pytest.mark.parametrize(
    ("module", "name", "extra"),
    [
        ("laspy", "a.laz", "points"),
        ("plyfile", "a.ply", "points"),
        ("plyfile", "mesh.ply", "mesh"),
        ("trimesh.exchange.stl", "a.stl", "mesh"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, name, extra):
    (tmp_path / name).write_text(f"ply\nelement face {int(extra == 'mesh')}\nend_header\n")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf"pyg-merge\[{extra}\]"):
        result(tmp_path / name)


@pytest.mark.parametrize(("dtype", "blank"), [("i4", 2**31 - 1), ("f8", np.finfo("f8").max)])
def test_a_las_fields_no_data_is_unlabelled_and_is_kept(tmp_path, dtype, blank):
    las = laspy.read(save_las(tmp_path / "a.las", carpet(0, 50)))
    las.add_extra_dim(laspy.ExtraBytesParams("treeID", dtype, no_data=[blank]))
    las.treeID = np.array([blank] * 10 + [3] * 40, dtype)
    las.write(tmp_path / "a.las")
    CloudFile(tmp_path / "a.las").write(tmp_path / "b.las", np.arange(50))
    for file in (CloudFile(tmp_path / "a.las"), CloudFile(tmp_path / "b.las")):
        assert file.labels("treeID").tolist() == [-1] * 10 + [3] * 40
        assert file.data(["treeID"]).x.unique().tolist() == [3]
    segment = laspy.read(tmp_path / "b.las").vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[-1]
    assert segment.max is None or segment.max == 50


@pytest.mark.parametrize(
    ("place", "value"),
    [(25, b"\0"), (25, b"\1"), (26, "Géomètre".encode("latin1"))],
    ids=["version 1.0", "colours in version 1.1", "an accent"],
)
def test_a_las_header_that_laspy_would_not_write(tmp_path, place, value):
    contents = bytearray(save_las(tmp_path / "a.las", carpet(0, 50), 3).read_bytes())
    contents[place : place + len(value)] = value
    (tmp_path / "a.las").write_bytes(contents)
    CloudFile(tmp_path / "a.las").write(tmp_path / "b.las", np.arange(50))
    assert CloudFile(tmp_path / "b.las").labels("segment").tolist() == list(range(1, 51))


@pytest.mark.parametrize("encoding", ["binary", "ascii"])
@pytest.mark.parametrize("first", [-1, 2**40])
def test_the_64_bit_labels_that_trimesh_writes(tmp_path, encoding, first):
    mesh = trimesh.creation.icosphere(1)
    mesh.face_attributes["label"] = labels = first + np.arange(80)
    mesh.export(tmp_path / "a.ply", encoding=encoding)
    MeshFile(tmp_path / "a.ply").write(tmp_path / "b.ply", np.arange(80))
    assert np.array_equal(MeshFile(tmp_path / "b.ply").labels("label"), labels)


def ply_header(kind, count, *lines):
    axes = [f"property float {axis}" for axis in "xyz"]
    rows = ["ply", f"format {kind} 1.0", f"element vertex {count}", *axes, *lines, "end_header\n"]
    return "\n".join(rows).encode()


def test_numbers_as_other_programs_print_them(tmp_path):
    header = ply_header("ascii", 2, "property uchar red", "property float label")
    (tmp_path / "a.ply").write_bytes(header + b"0 0 0 255.000000 -nan(ind)\n1 1 1 7.0e+00 4\n")
    assert CloudFile(tmp_path / "a.ply").labels("label").tolist() == [-1, 4]
    red = result(tmp_path / "a.ply")["vertex"]["red"]
    assert (red.tolist(), red.dtype) == ([255, 7], np.uint8)


def test_a_comment_does_not_set_the_format(tmp_path):
    header = ply_header("binary_big_endian", 1, "comment from format ascii, property int64 é")
    (tmp_path / "a.ply").write_bytes(header + np.array([1, 2, 3], ">f4").tobytes())
    assert CloudFile(tmp_path / "a.ply").data().pos.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("suffix", [".ply", ".las", ".laz"])
def test_too_many_points_are_refused_from_the_header(tmp_path, suffix):
    path, contents = tmp_path / f"a{suffix}", ply_header("ascii", 239_000_000)
    if suffix != ".ply":
        contents = bytearray(save_las(path, carpet(0, 50)).read_bytes())
        contents[247:255] = (239_000_000).to_bytes(8, "little")
    path.write_bytes(contents)
    with pytest.raises(ValueError, match="239,000,000 points, past the limit"):
        CloudFile(path)


def test_a_cloud_that_memory_cannot_hold_is_refused_from_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_merge.points.files.room_on", lambda device: 3 * 10**9)
    (tmp_path / "a.ply").write_bytes(ply_header("ascii", 20_000_000))
    with pytest.raises(ValueError, match="room to segment 10,000,000"):
        CloudFile(tmp_path / "a.ply")
