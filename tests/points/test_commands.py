"""Clouds and meshes through the three commands."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from pyg_merge.cli import app
from tests.points.clouds import columns_of, corner, save_ply
from tests.scenes import peanut

plyfile = pytest.importorskip("plyfile")


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for seed in range(2):
        cloud = corner(seed, 900)
        save_ply(
            Path(f"scans/{seed}.ply"), columns_of(cloud) | {"plane": cloud.y.numpy().astype("i4")}
        )


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_train_segment_and_evaluate_agree():
    Image.new("L", (9, 9)).save("scans/preview.png")
    assert "Saved m" in run("train --images scans --label-field plane --steps 3 --out m").stdout
    run("segment scans --model m --segments 3 --overlay --out results")
    assert {x.name for x in Path("results").iterdir()} == {
        f"{k}.{x}" for k in "01" for x in ("ply", "overlay.png")
    }
    assert set(plyfile.PlyData.read("results/0.ply")["vertex"]["segment"]) == {1, 2, 3}
    direct = run("evaluate --images scans --label-field plane --model m --segments 3").stdout
    assert direct == run("evaluate --predictions results --label-field plane").stdout
    assert (json.loads(direct)["segments"], json.loads(direct)["images"]) == (3, 2)


def test_a_mesh_and_an_image_in_one_run():
    pos, face, _ = peanut(0)
    lines = [f"v {x} {y} {z}" for x, y, z in pos] + [f"f {a} {b} {c}" for a, b, c in face + 1]
    Path("nut.obj").write_text("\n".join(lines))
    Image.fromarray(np.eye(9, dtype=np.uint8)).save("a.png")
    run("segment nut.obj a.png --segments 2 --out results")
    assert set(plyfile.PlyData.read("results/nut.ply")["face"]["segment"]) == {1, 2}
    assert np.max(Image.open("results/a.png")) == 2


def test_inputs_are_kept_and_options_for_images_refused():
    assert "is an input" in run("segment scans --out scans --overwrite", status=1).stderr
    assert (
        "is an input" in run("train --images scans --out scans/0.ply --overwrite", status=1).stderr
    )
    assert "--table is for images" in run("segment scans --out results --table", status=2).stderr


def save_quads(name, side=30, origin=0.0, step=1.0):
    rows, columns = np.indices((side + 1, side + 1)).reshape(2, -1)
    pos = step * np.column_stack([rows, columns, np.sin(rows / 3)]) + origin
    first = np.flatnonzero((rows < side) & (columns < side)) + 1
    lines = [f"v {x} {y} {z}" for x, y, z in pos.astype(np.float32).tolist()]
    lines += [f"f {k} {k + 1} {k + side + 2} {k + side + 1}" for k in first]
    Path(name).write_text("\n".join(lines))


@pytest.mark.parametrize("count", [500, 750, 900])
def test_counts_are_exact_for_points_and_polygons(count):
    save_quads("quads.obj")
    run(f"segment quads.obj scans/0.ply --segments {count} --out results")
    for name, element in (("quads", "face"), ("0", "vertex")):
        found = plyfile.PlyData.read(f"results/{name}.ply")[element]["segment"]
        assert set(found) == set(range(1, count + 1))


def test_a_count_that_cannot_be_given_is_an_error():
    save_quads("quads.obj")
    result = run("segment quads.obj scans/0.ply --segments 901 --out results", status=1)
    assert result.stderr.count("the finest cut has 900 segments") == 2
    assert not list(Path().glob("results/*"))


def test_each_file_with_rounded_coordinates_is_named():
    save_quads("quads.obj", origin=6.5e6, step=0.7)
    pos = (10 * corner(0).pos.numpy() + 6.5e6).astype("f4")
    save_ply(Path("utm.ply"), dict(zip("xyz", pos.T, strict=True)))
    lines = run("segment quads.obj utm.ply scans --out results --quiet").stderr.splitlines()
    named = [line.partition(": float32 has rounded")[0] for line in lines]
    assert named == ["warning: quads.obj", "warning: utm.ply"]
