"""Volumes, in memory and in blocks. Each tool is tuned on a map of 128³ with another seed."""

import itertools
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import zarr

from benchmarks.speed import commands
from benchmarks.speed.measure import Case
from benchmarks.volumes.peers import by_bioimage_cpp, by_waterz
from benchmarks.volumes.shared import Array, vi
from pyg_merge import Segmenter
from pyg_merge.datasets.foam import foam


def ours(boundaries: Array, level: float, _: float) -> Array:
    return Segmenter().segment(boundaries=boundaries, threshold=1 - level)


TOOLS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "ours": (ours, (0,)),
    "waterz": (by_waterz, (0.85, 0.95, 0.9999)),
    "bioimage-cpp": (by_bioimage_cpp, (0.05, 0.1, 0.15)),
}


def generated(side: int, cache: Path) -> tuple[Array, Array]:
    """Noisy walls with holes, between warped cells of many sizes, and the cells."""
    if not (file := cache / f"foam-{side}.npz").exists():
        np.savez(file, *foam((side,) * 3, seed=side))
    return tuple(np.load(file).values())


def tuned(name: str, boundaries: Array, labels: Array) -> tuple[float, float]:
    run, others = TOOLS[name]
    settings = itertools.product((0.3, 0.4, 0.5, 0.6), others)
    return min(settings, key=lambda setting: vi(run(boundaries, *setting), labels))


def volumes(args: Namespace) -> Iterator[Case]:
    settings = {name: tuned(name, *generated(128, args.out)) for name in TOOLS}
    for side, names in (
        (args.side // 16, TOOLS),
        (args.side // 4, TOOLS),
        (args.side // 2, ["ours"]),
    ):
        boundaries, labels = generated(side, args.out)
        work = {name: partial(TOOLS[name][0], boundaries, *settings[name]) for name in names}
        error = {k: vi(run()[::2, ::2, ::2], labels[::2, ::2, ::2]) for k, run in work.items()}
        name = f"Segmenter.segment, boundary map of {side}³ (VI {error['ours']:.2f})"
        peers = {f"{k} (VI {error[k]:.2f})": run for k, run in work.items() if k != "ours"}
        yield Case(name, work["ours"], peers, count=side**3)
    side = args.side // 8
    raw = partial(Segmenter.load().segment, generated(side, args.out)[0], axes="ZYX")
    yield Case(f"Segmenter.segment, raw volume of {side}³", raw, {}, count=side**3)


def volume_command(args: Namespace) -> Iterator[Case]:
    side = args.side // 2
    with tempfile.TemporaryDirectory() as folder:
        walls = (generated(side, args.out)[0] * 255).astype(np.uint8)
        zarr.create_array(file := Path(folder, "map.zarr"), data=walls, chunks=(128,) * 3)
        whole = "--boundaries", file, "--axes", "ZYX", "--format", "zarr"
        blocks = "--block-size", str(side // 2), "--workers", str(torch.get_num_threads())
        for how, options in (("whole", whole), ("in 8 blocks", whole + blocks)):
            name = f"pyg-merge segment, Zarr map of {side}³, {how}"
            yield Case(name, commands.segment(folder, *options), {}, side**3)
