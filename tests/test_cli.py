import json
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
from PIL import Image
from typer.testing import CliRunner

from pyg_merge import Segmenter, metrics
from pyg_merge.cli import app
from pyg_merge.datasets.dead_leaves import dead_leaves

SCENES = {name: dead_leaves(33, 47, seed) for seed, name in enumerate("ab")}


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    for name, (image, regions) in SCENES.items():
        Image.fromarray(image).save(f"images/{name}.png")
        np.save(f"labels/{name}.npy", regions)
    Path("images/Thumbs.db").touch()
    Path("images/._a.png").touch()


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_process(python_option, command):
    start = [sys.executable, python_option, "-c", "from pyg_merge.cli import app; app()"]
    return subprocess.run(start + command.split(), capture_output=True, text=True, check=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_help_does_not_import_torch():
    result = run_process("-Ximporttime", "--help")
    assert "segment" in result.stdout
    assert "typer" in result.stderr
    assert "torch" not in result.stderr


def test_segmenting_imports_nothing_slow_that_it_does_not_need():
    result = run_process("-Ximporttime", "segment images --out results")
    assert set(contents("results")) == {"a.png", "b.png"}
    assert "torch" in result.stderr
    for module in ("sklearn", "torch_geometric", "torch._dynamo", "scipy.ndimage"):
        assert f" {module}\n" not in result.stderr


def test_libraries_warnings_stay_off_the_command_line():
    Image.new("1", (10_000, 10_000)).save("huge.png")
    # `-W` shows PyG's use of `torch.jit.script` with any torch, whatever the warning's category.
    result = run_process("-Wdefault", "segment huge.png --out results --quiet")
    assert result.returncode == 1
    assert "past the limit" in result.stderr
    assert "torch.jit.script" not in result.stderr
    assert "bomb" not in result.stderr


@pytest.mark.parametrize(
    ("kind", "read"), [("png", Image.open), ("tif", tifffile.imread), ("npy", np.load)]
)
def test_segment_writes_the_labels_and_an_overlay(kind, read):
    run(f"segment images --out new/results --segments 6 --format {kind} --overlay")
    names = {f"{name}.{suffix}" for name in "ab" for suffix in (kind, "overlay.png")}
    assert set(contents("new/results")) == names
    expected = Segmenter.load().segment(SCENES["b"][0], 6)
    assert np.array_equal(read(f"new/results/b.{kind}"), expected)


@pytest.mark.parametrize("shape", [(1, 1), (1, 47), (33, 47)])
def test_results_lie_as_a_viewer_shows_the_image(shape):
    image = SCENES["a"][0][: shape[0], : shape[1]]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save("写真.PNG", exif=exif)
    run("segment 写真.PNG --out results --overlay")
    assert np.array_equal(Image.open("results/写真.png"), Segmenter.load().segment(image))
    assert Image.open("results/写真.overlay.png").size == shape[::-1]


def test_a_bad_file_fails_the_batch_but_does_not_stop_it():
    Path("[red]bad.png").write_text("text")
    result = run("segment [red]bad.png missing.png images/a.png --out results", status=1)
    assert "cannot read [red]bad.png" in result.stderr
    assert "missing.png" in result.stderr
    assert set(contents("results")) == {"a.png"}


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't allocate memory")])
def test_a_lack_of_memory_does_not_stop_the_batch(monkeypatch, error):
    monkeypatch.setattr(Segmenter, "_segment", Mock(side_effect=[error, [SCENES["b"][1]]]))
    result = run("segment images --out results", status=1)
    assert re.search("images/a.png: .*memory", result.stderr)
    assert set(contents("results")) == {"b.png"}


def test_inputs_are_never_replaced():
    before = contents("images")
    result = run("segment images/a.png --out labels/../images --overwrite", status=1)
    assert "is an input" in result.stderr
    run("train --images images --labels labels --out images/b.png --overwrite", status=1)
    assert contents("images") == before
    Segmenter.load().save("m")
    train = "train --images images --labels labels --model m --out m --overwrite"
    assert "is an input" in run(train, status=1).stderr


@pytest.mark.parametrize("namesake", ["a.bmp", "A.png"])
def test_results_never_replace_each_other(namesake):
    Image.fromarray(SCENES["b"][0]).save(namesake)
    result = run(f"segment images/a.png {namesake} --out results --overwrite", status=1)
    assert "is the result for images/a.png" in result.stderr
    assert set(contents("results")) == {"a.png"}
    assert np.array_equal(Image.open("results/a.png"), Segmenter.load().segment(SCENES["a"][0]))


def test_earlier_results_are_replaced_only_on_request():
    for _ in range(2):
        run("segment images/a.png --out results --segments 3")
    before = contents("results")
    result = run("segment images/a.png --out results --segments 4 --overlay", status=1)
    assert "--overwrite" in result.stderr
    assert contents("results") == before
    run("segment images/a.png --out results --segments 4 --overwrite")
    assert np.max(Image.open("results/a.png")) == 4


def test_train_segment_and_evaluate_agree():
    train = "train --images images --labels labels --out models/m --steps 2 --ignore-label 0"
    assert "Saved models/m" in run(train).stdout
    assert "exists" in run(train, status=1).stderr
    trained, default = (Segmenter.load(path).model.network for path in ("models/m", None))
    assert not trained.wide.weight.equal(default.wide.weight)
    run("segment images --out results --model models/m --segments 5 --overlay")
    direct = run("evaluate --images images --labels labels --model models/m --segments 5")
    assert direct.stdout == run("evaluate --predictions results --labels labels").stdout
    coverings = [
        metrics.covering(Image.open(f"results/{k}.png"), y) for k, (_, y) in SCENES.items()
    ]
    scores = json.loads(direct.stdout)
    assert scores["covering"] == pytest.approx(np.mean(coverings), abs=1e-6)
    assert (scores["segments"], scores["images"]) == (5, 2)


def test_evaluate_shows_that_a_blank_result_is_useless():
    Path("found").mkdir()
    np.save("labels/c.npy", [[0] * 18 + [1, 2]])
    np.save("found/c.npy", [[0] * 20])
    for option in ("", "--ignore-label 0"):
        scores = json.loads(run(f"evaluate --predictions found --labels labels {option}").stdout)
        assert scores["f1"] == scores["recall"] == scores["vi_split"] == 0 < scores["vi_merge"]


def test_evaluate_sees_a_flood_of_a_background_that_is_declared_no_data():
    Path("found").mkdir()
    truth = np.array([[1, 0, 0, 0, 0, 2]], np.uint8)
    tifffile.imwrite("labels/c.tif", truth, extratags=[(42113, "s", 0, "0", True)])
    for found, f1 in (([1, 1, 1, 2, 2, 2], 0), ([9, 0, 0, 0, 0, 9], 1)):
        np.save("found/c.npy", [found])
        assert json.loads(run("evaluate --predictions found --labels labels").stdout)["f1"] == f1


def test_an_ome_tiff_pairs_with_a_plain_name():
    Path("images/a.png").unlink()
    tifffile.imwrite("images/a.ome.tif", SCENES["a"][0])
    assert json.loads(run("evaluate --images images --labels labels").stdout)["images"] == 2


def test_training_says_what_it_decided_and_keeps_the_channels():
    train = "train --images images --labels labels --steps 2 --channels 1"
    assert "writes the background as 0" in run(f"{train} --out a --background").stdout
    assert "no background" in run(f"{train} --out b --no-background --model nuclei").stdout
    image, segmenter = SCENES["a"][0], Segmenter.load("b")
    assert np.array_equal(
        segmenter.segment(image, 9), segmenter.segment(image[..., 1], 9, channels=[0])
    )
    run("train --images images --labels labels --steps 2 --model b --out c --no-background")
    assert Segmenter.load("c").channels == [1]
    assert segmenter.fit(
        *zip(*SCENES.values(), strict=True), steps=2, background=False
    ).channels == [1]


def test_evaluate_ignores_a_label_and_splits_classes():
    Path("found").mkdir()
    np.save("labels/c.npy", [[255, 255, 0, 255, 255]])
    np.save("found/c.npy", [[0, 0, 0, 1, 1]])
    result = run("evaluate --predictions found --labels labels --ignore-label 0")
    assert json.loads(result.stdout)["are"] == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("labels/a.npy").unlink(), "a.png has no label file"),
        (lambda: np.save("labels/a.npy", np.eye(3)), "a.npy must have the image's shape"),
        (lambda: Path("labels/a.png").touch(), "have the same name"),
    ],
)
def test_training_names_a_mismatched_file(damage, message):
    damage()
    assert message in run("train --images images --labels labels --out m", status=1).stderr
    assert not Path("m").exists()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--segments 3 --threshold 0.5", 2, "not both"),
        ("--model images/a.png", 1, "not a model file"),
        ("--channels red", 2, "--channels takes"),
        ("--model nucleus", 1, "nucleus"),
        ("--device abacus", 1, "abacus"),
    ],
)
def test_bad_options_write_nothing(options, status, message):
    assert message in run(f"segment images --out results {options}", status).stderr
    assert not Path("results").exists()


def scores_of(options):
    return json.loads(run(f"evaluate {options}").stdout)


def test_a_finished_result_is_scored_within_the_mask():
    np.save("mask.npy", np.indices((33, 47))[1] < 20)
    run("segment images --mask mask.npy --out results")
    shared = "--labels labels --mask mask.npy"
    assert scores_of(f"--predictions results {shared}") == scores_of(f"--images images {shared}")


@pytest.mark.parametrize(("blank", "option"), [(0, ""), (-1, ""), (999, "--ignore-label 999")])
def test_a_few_labelled_slices_are_scored_as_images_however_the_rest_is_marked(blank, option):
    found = np.stack([SCENES["a"][1] + 1] * 12)
    truth = np.full_like(found, blank)
    truth[2::4] = found[2::4]
    np.save("found.npy", found)
    np.save("truth.npy", truth)
    scores = scores_of(f"--predictions found.npy --labels truth.npy {option}")
    assert (scores["images"], scores["covering"], scores["f1"]) == (3, 1, 1)


@pytest.mark.parametrize("blank", [0, -1])
def test_time_points_that_nobody_labelled_are_not_scored(blank):
    found = np.stack([SCENES["a"][1] + 1] * 3)
    np.save("found.npy", found)
    found[0] = blank
    np.save("truth.npy", found)
    scores = scores_of("--predictions found.npy --labels truth.npy --axes TYX")
    assert (scores["images"], scores["covering"], scores["f1"]) == (2, 1, 1)


def evaluated(found, truth, option=""):
    np.save("found.npy", found)
    np.save("truth.npy", truth)
    result = run(f"evaluate --predictions found.npy --labels truth.npy --quiet {option}")
    return json.loads(result.stdout)["precision"], result.stderr


def cuboids(slices, side=8):
    """Three true objects in some of 20 slices, and a result with a fourth in the first."""
    truth = np.zeros((20, 40, 40), int)
    for k, start in enumerate((2, 14, 26), 1):
        truth[slices, start : start + side, start : start + side] = k
    found = truth.copy()
    found[0, 30:38, 2:10] = 9
    return found, truth


@pytest.mark.parametrize(
    ("slices", "side", "axes", "precision"),
    [
        (np.s_[5:15], 8, "ZYX", 3 / 4),
        (np.s_[5:7], 3, "ZYX", 3 / 4),
        (np.s_[5:15], 8, "TYX", 30 / 31),
    ],
    ids=["cuboids", "specks", "time points"],
)
def test_false_objects_count_where_the_labels_are_blank(slices, side, axes, precision):
    assert evaluated(*cuboids(slices, side), f"--axes {axes}") == (pytest.approx(precision), "")


def test_a_blank_slice_counts_where_others_are_marked_as_unlabelled():
    found, truth = cuboids(np.s_[10])
    truth[1:10] = truth[11:] = -1
    assert evaluated(found, truth)[0] == 3 / 4


@pytest.mark.parametrize(("axes", "note"), [("ZYX", "so 1 segments"), ("TYX", "points [0, 1, 3,")])
def test_evaluate_says_what_sparse_labels_leave_out(axes, note):
    precision, stderr = evaluated(*cuboids(np.s_[2::5]), f"--axes {axes}")
    assert precision == 1 and note in stderr


def test_a_zarr_store_is_no_folder_of_clouds():
    pytest.importorskip("zarr", minversion="3").save_array("a.zarr", SCENES["a"][0][..., 0])
    assert run("segment a.zarr --out results --quiet").stderr == ""
    assert "give --labels" in run("train --images a.zarr --out m", status=2).stderr


def test_labels_may_lie_beside_their_image():
    np.save("images/a.npy", SCENES["a"][1])
    expected = scores_of("--images images/a.png --labels labels")
    assert scores_of("--images images/a.png --labels images") == expected
    assert (
        "its own labels" in run("evaluate --images images/b.png --labels images", status=1).stderr
    )
