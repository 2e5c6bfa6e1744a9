"""A real scheduler and worker processes, on loopback, and what can go wrong with them."""

import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from PIL import Image
from typer.testing import CliRunner

from pyg_merge import Segmenter, metrics
from pyg_merge.blockwise import merging, run, segment_blocks
from pyg_merge.blockwise.cluster import BlockError, DaskRunner
from pyg_merge.blockwise.output import label_type
from pyg_merge.cli import app
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.datasets.foam import foam
from pyg_merge.image import arrays, tiling

zarr = pytest.importorskip("zarr", minversion="3")

MAP = foam((64, 96), 1, 22)[0]
COMMAND = "segment --boundaries in.zarr --out results --block-size 32"


@pytest.fixture(autouse=True)
def stored_map(small_tiles):
    zarr.create_array("in.zarr", data=MAP, chunks=(32, 32))


def command(client, extra="", status=0):
    arguments = f"{COMMAND} --scheduler {client.scheduler.address} {extra}".split()
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def assert_right(values=MAP, **cut):
    expected = Segmenter().segment(boundaries=values, **cut)
    assert metrics.compare(zarr.open("results/in.zarr", mode="r")["0"][...], expected).ari == 1


def assert_unfinished():
    for path in ("results/in.zarr", "results/in.zarr/0"):
        with pytest.raises((FileNotFoundError, ValueError)):
            zarr.open(path, mode="r")


def tile_files():
    return {path: path.stat().st_mtime_ns for path in Path("results").rglob("labels/[!.]*")}


def test_a_local_cluster_listens_on_loopback_alone(two_workers):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *two_workers.run(os.getpid).values())]
    sockets = [
        x for process in processes for x in process.net_connections() if x.status == "LISTEN"
    ]
    assert len(sockets) >= 3
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_a_killed_worker(two_workers, monkeypatch, tmp_path):
    cut_block = run.cut_block

    def die_once(*arguments):
        if arguments[-1][1].start == 32 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            psutil.Process().kill()
        cut_block(*arguments)

    monkeypatch.setattr(run, "cut_block", die_once)
    command(two_workers)
    assert (tmp_path / "died").exists()
    assert_right()
    two_workers.wait_for_workers(2)


@pytest.mark.parametrize("phase", ["Pooling", "Writing"])
def test_a_killed_driver_resumes(two_workers, phase):
    script = f"""
import os, signal
from pyg_merge.blockwise import cluster, merging
from pyg_merge.cli import app
from pyg_merge.image import tiling
tiling.TILE.update({tiling.TILE}); merging.GATHERED = {merging.GATHERED}
wait = cluster.DaskRunner.wait
def die(self, phase, futures, *rest):
    if phase == {phase!r}:
        futures[0].result()
        os.kill(os.getpid(), signal.SIGKILL)
    wait(self, phase, futures, *rest)
cluster.DaskRunner.wait = die
app()
"""
    arguments = [*COMMAND.split(), "--scheduler", two_workers.scheduler.address]
    assert (
        subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True).returncode
        == -9
    )
    assert_unfinished()
    assert len(before := tile_files()) == 6
    command(two_workers)
    assert tile_files() == before
    assert_right()


def test_an_unreadable_chunk(two_workers):
    chunk = Path("in.zarr/c/1/2")
    good = chunk.read_bytes()
    chunk.write_bytes(good[:40])
    message = command(two_workers, status=1).stderr
    assert f"failed in the block [0:64, 0:96]: cannot read {Path('in.zarr').absolute()}" in message
    assert_unfinished()
    chunk.write_bytes(good)
    command(two_workers)
    assert_right()


@pytest.mark.parametrize("folder", ["labels", "in.zarr"], ids=["work", "result"])
def test_a_full_disk(two_workers, folder):
    def fill(full):
        def refuse(source, target):
            if folder in Path(target).parts and Path(target).name == "0":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return os.rename(source, target)  # noqa: PTH104

        os.replace = refuse if full else sys.modules[os.name].replace

    two_workers.run(fill, True)
    try:
        message = command(two_workers, status=1).stderr
    finally:
        two_workers.run(fill, False)
    assert "failed in the block [0:" in message
    assert "No space left on device" in message
    assert_unfinished()
    command(two_workers)
    assert_right()


def test_another_cut_reuses_the_hierarchy_and_another_input_does_not(in_process):
    command(in_process)
    before = tile_files()
    assert "Writing" not in command(in_process).stderr
    assert "--overwrite" in command(in_process, "--threshold 0.8", status=1).stderr
    assert_right()
    bars = command(in_process, "--threshold 0.8 --min-size 9 --overwrite").stderr
    assert ("Cutting" in bars, "Fragments" in bars, "Round" in bars) == (True, False, False)
    assert tile_files() == before
    assert_right(threshold=0.8, min_size=9)
    zarr.open("in.zarr")[...] = MAP[::-1]
    command(in_process, status=1)
    command(in_process, "--overwrite")
    assert_right(MAP[::-1])
    assert len(list(Path("results").glob(".in.work/runs/*"))) == 1


def test_work_of_another_model_or_array_is_not_reused(in_process):
    image, segmenter = dead_leaves(40, 40, seed=3)[0], Segmenter.load()
    options = {"out": "a.zarr", "client": in_process, "overwrite": True}
    for change in (
        lambda: None,
        lambda: segmenter.model.scorer.reset(),
        lambda: image[:20].fill(0),
    ):
        change()
        found = segment_blocks(segmenter, image, **options).labels[...]
        assert metrics.compare(found, segmenter.segment(image)).ari == 1


def test_nothing_of_the_users_is_replaced(in_process):
    Path("notes.zarr").mkdir()
    Path("notes.zarr/a.txt").touch()
    for out, message in (("in.zarr", "is an input"), ("notes.zarr", "no OME-Zarr label image")):
        with pytest.raises(ValueError, match=message):
            segment_blocks(
                Segmenter(), boundaries="in.zarr", out=out, client=in_process, overwrite=True
            )
    assert np.array_equal(zarr.open("in.zarr"), MAP)
    assert Path("notes.zarr/a.txt").exists()


def test_a_small_machine_needs_blocks_sooner(monkeypatch):
    monkeypatch.setattr("pyg_merge.graph.room._host_memory", lambda: 20 * MAP.size)
    result = CliRunner().invoke(
        app, ["segment", "--boundaries", "in.zarr", "--out", "results", "--segments", "3"]
    )
    assert "does not fit in this machine's memory" in result.stderr


def test_a_large_input_takes_this_path_by_itself(monkeypatch):
    monkeypatch.setattr(arrays, "MAX_PIXELS", 1000)
    monkeypatch.setattr("dask.system.CPU_COUNT", 1)
    start = "segment --boundaries in.zarr --out results"
    refused = CliRunner().invoke(app, f"{start} --format npy".split())
    assert "past the limit" in refused.stderr
    assert "--format npy" in refused.stderr
    assert CliRunner().invoke(app, f"{start} --table --overlay".split()).exit_code == 0
    monkeypatch.setattr(arrays, "MAX_PIXELS", 10**6)
    assert_right()
    areas = np.loadtxt("results/in.csv", delimiter=",", skiprows=1)[:, 1]
    assert (
        areas.tolist() == np.bincount(zarr.open("results/in.zarr")["0"][...].ravel())[1:].tolist()
    )
    assert Image.open("results/in.overlay.png").size == MAP.shape[::-1]


def test_ids_have_64_bits_where_they_need_them(in_process, monkeypatch):
    assert (label_type(2**31 - 1), label_type(2**31)) == (np.int32, np.int64)
    decide = run.Cut._decide
    monkeypatch.setattr(run.Cut, "_decide", lambda *arguments: decide(*arguments) + 2**33)
    command(in_process)
    assert zarr.open("results/in.zarr")["0"][...].min() > 2**33
    assert_right()


def test_labels_may_go_into_their_images_store_but_not_over_it(in_process):
    zarr.open_group("a.zarr").create_array("raw", data=MAP)
    options = {"client": in_process, "overwrite": True}
    for source in ("a.zarr:raw", "a.zarr/raw", "a.zarr", zarr.open("a.zarr")["raw"]):
        with pytest.raises(ValueError, match="is an input"):
            segment_blocks(Segmenter(), boundaries=source, out="a.zarr/raw", **options)
    times = []
    for name in ("cells", "cells", "others"):
        out = f"a.zarr/labels/{name}"
        segment_blocks(Segmenter(), boundaries="a.zarr:raw", out=out, work="results", **options)
        times.append(tile_files())
    assert times[0] == times[1] == times[2] != {}


@pytest.mark.parametrize("finished", [0, 1])
def test_a_lost_scheduler_is_blamed_on_no_block(monkeypatch, finished):
    def as_completed(futures, loop):
        yield from futures[:finished]
        raise OSError("the scheduler is gone")

    monkeypatch.setattr("distributed.as_completed", as_completed)
    futures = [Mock(status="finished"), Mock(status="pending")]
    with pytest.raises(BlockError, match=r"^seams failed: the scheduler is gone$"):
        DaskRunner(Mock(), None, False).wait("Seams", futures, [(slice(0, 8),)] * 2, 2)


def test_a_table_on_a_map_names_its_extra_before_any_work(monkeypatch):
    Image.fromarray((255 * MAP).astype(np.uint8)).save("a.png")
    Path("a.pgw").write_text("1 0 0 -1 0 0")
    monkeypatch.setitem(sys.modules, "rasterio.features", None)
    with pytest.raises(ValueError, match=r"pyg-merge\[outlines\]"):
        segment_blocks(Segmenter(), boundaries="a.png", out="a.zarr", table=True)
    assert not Path("a.zarr").exists()
