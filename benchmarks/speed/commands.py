"""Work in a process of its own: the command from a cold start, and first calls."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.measure import Process, Work

PARENT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
IMPORT = """
import time, torch_geometric.nn
start = time.perf_counter()
from pyg_merge import DenseMergeConv, MergePooling, equality_loss, merge_loss, to_sparse
print(time.perf_counter() - start)
"""
FIRST_CALL = """
import time, torch; from pyg_merge import MergePooling, grid_edge_index, merge_loss
start = time.perf_counter()
x, _, _, info = MergePooling(8, rounds=None)(torch.randn(64, 8), grid_edge_index((8, 8)))
(x.sum() + merge_loss(info, info.labels)).backward()
print(time.perf_counter() - start)
"""


def script(code: str, *arguments: str | Path) -> Work:
    """It runs from a small parent, since a child's peak memory starts at its parent's."""
    line = [sys.executable, "-S", "-c", PARENT, sys.executable, "-c", code, *arguments]
    return lambda: Process(*map(float, subprocess.check_output(line).split()))


def command(*arguments: str | Path) -> Work:
    return script("from pyg_merge.cli import app; app()", *arguments)


def segment(folder: str, *arguments: str | Path) -> Work:
    """Each run has a folder of its own, or one in blocks would resume the last."""
    return lambda: command("segment", *arguments, "--out", tempfile.mkdtemp(dir=folder))()


def start_up() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        imported, first, cached = (
            float(subprocess.check_output([sys.executable, "-c", code], env=environment))
            for code in (IMPORT, FIRST_CALL, FIRST_CALL)
        )
    return [
        f"Importing the layers after PyG: {imported:.2f} s",
        f"First sparse training step: {first:.1f} s with compilation, {cached:.1f} s once cached",
        f"pyg-merge --help: {command('--help')().seconds:.2f} s",
    ]
