"""The GPU benchmarks at a tiny size, and the script that runs everything."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks import gpu


def test_the_benchmarks_report_every_case(device, tmp_path):
    sizes = "--sides 6 --dense-side 2 --batch 2 --train-steps 1 --repeats 1"
    gpu.main([*sizes.split(), "--device", str(device), "--out", str(tmp_path / "rows.json")])
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    cases = {row["case"] for row in rows}
    assert len(cases) == (13 if device.type == "cuda" else 11)
    for form in ("ours", "plain PyTorch"):
        assert {row["case"] for row in rows if row["form"] == form} == cases
    (segments,) = {row["segments"] for row in rows if row["case"].startswith("Inference")}
    assert 1 <= segments < 36


@pytest.mark.skipif(sys.platform != "linux", reason="Triton and the script are for Linux")
@pytest.mark.parametrize(
    ("failing", "stages"), [("nothing", 4), ("-c", 1), ("reference -m", 4), ("benchmarks.gpu", 4)]
)
def test_the_script_fails_if_any_stage_does(pytestconfig, tmp_path, failing, stages):
    python, calls = tmp_path / "python", tmp_path / "calls"
    python.write_text(
        f'#!/bin/sh\ncall="$PYG_MERGE_BACKEND $1 ${{2%%[!a-z.]*}}"\necho "$call" >> "{calls}"\n'
        f'case "$call" in *"{failing}"*) exit 3;; esac\n'
    )
    python.chmod(0o755)
    environment = {**os.environ, "PYTHON": str(python), "PYG_MERGE_BACKEND": ""}
    command = [pytestconfig.rootpath / ".ci/gpu", tmp_path / "logs"]
    result = subprocess.run(command, env=environment, capture_output=True)
    assert (result.returncode == 0) == (failing == "nothing")
    assert len(set(calls.read_text().splitlines())) == stages
