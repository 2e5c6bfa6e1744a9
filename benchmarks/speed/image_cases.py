"""`Segmenter`, the command and start-up, beside their peers."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import astronaut
from skimage.segmentation import felzenszwalb

from benchmarks.speed.measure import Case, Process
from pyg_merge import Segmenter

COMMAND = [sys.executable, "-c", "from pyg_merge.cli import app; app()"]
PEER_SCRIPT = """
import sys; from skimage import io, segmentation
labels = segmentation.felzenszwalb(io.imread(sys.argv[1]), 400, 0.8, 1000)
io.imsave(sys.argv[2], labels.astype("u2"))
"""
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


def photograph(height: int, width: int) -> np.ndarray:
    """A mosaic, so that it has detail at every size."""
    return np.tile(astronaut(), (height // 512 + 1, width // 512 + 1, 1))[:height, :width]


def segmenter(args: Namespace) -> Iterator[Case]:
    model = Segmenter.load()
    for height, width in ((321, 481), (args.side, args.side)):
        photo = photograph(height, width)
        peers = {"felzenszwalb": partial(felzenszwalb, photo, 400, 0.8, 1000)}
        yield Case(f"Segmenter.segment, {width}×{height}", partial(model.segment, photo), peers)

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "photo.jpg")
        peer = [sys.executable, "-c", PEER_SCRIPT, file, Path(folder, "peer.png")]
        for height, width in ((321, 481), (3 * args.side, 4 * args.side)):
            Image.fromarray(photograph(height, width)).save(file)
            yield Case(
                f"pyg-merge segment from a cold start, {width}×{height}",
                lambda: _child([*COMMAND, "segment", file, "--out", tempfile.mkdtemp(dir=folder)]),
                {"a felzenszwalb script": lambda: _child(peer)},
                in_process=False,
            )


def start_up(args: Namespace) -> list[str]:
    """Lines for what needs a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}
        imported, first, cached = (
            float(subprocess.check_output([sys.executable, "-c", script], env=environment))
            for script in (IMPORT, FIRST_CALL, FIRST_CALL)
        )
        file, side = Path(folder, "large.jpg"), round(args.side * 6.91)
        Image.fromarray(photograph(side, side)).save(file)
        large, peak = _child([*COMMAND, "segment", file, "--out", Path(folder, "out")])
    return [
        f"Importing the layers after PyG: {imported:.2f} s",
        f"First sparse training step: {first:.1f} s with compilation, {cached:.1f} s once cached",
        f"pyg-merge --help: {_child([*COMMAND, '--help'])[0]:.2f} s",
        f"pyg-merge segment on {side**2 / 1e6:.0f} megapixels: {large:.0f} s, {peak:.0f} MiB",
    ]


def _child(command: list[str | Path]) -> Process:
    """Run a command from a small parent, since a child's peak starts at its parent's."""
    output = subprocess.check_output([sys.executable, "-S", "-c", PARENT, *command])
    return Process(*map(float, output.split()))
