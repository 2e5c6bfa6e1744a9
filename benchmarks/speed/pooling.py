"""A pooling layer's step, here or with an earlier release of the package."""

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn
from torch_geometric.data import Data

import pyg_merge
from benchmarks.speed import inputs
from benchmarks.speed.measure import Measured, Work, measure
from pyg_merge import MergePooling, merge_loss


def step(layer: nn.Module, data: Data, backward: bool = False, loss: bool = False) -> Work:
    """Call a pooling layer, and perhaps take the gradient of its output or of `merge_loss`."""
    batch = torch.zeros(data.num_nodes, dtype=torch.long) if data.batch is None else data.batch
    own_batch = data.batch if isinstance(layer, MergePooling) else batch  # PyG's layers need one
    layer.train(backward)

    @torch.set_grad_enabled(backward)
    def work() -> None:
        out, _, _, info = layer(
            data.x.detach().requires_grad_(backward), data.edge_index, own_batch
        )
        if backward:
            (merge_loss(info, data.y) if loss else out.sum()).backward()

    return work


@contextlib.contextmanager
def released(commit: str) -> Iterator[Callable[[str, int, bool], Work]]:
    """Makes steps on `inputs.graph` for the package at a commit, in a process of its own.

    That trains its own default layer in the same way.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        archive = subprocess.check_output(["git", "archive", commit, "pyg_merge"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with patch.object(sys, "path", [folder, *sys.path]):
            process.submit(torch.set_num_threads, torch.get_num_threads()).result()
        yield lambda *case: lambda: process.submit(_measure, folder, *case).result()


def _measure(folder: str, kind: str, side: int, backward: bool) -> Measured:
    assert Path(pyg_merge.__file__).is_relative_to(folder)
    return measure(step(inputs.trained_pool(), inputs.graph(kind, side), backward, loss=True))
