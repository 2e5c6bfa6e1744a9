"""Blockwise runs of a gigapixel image and a 1024³ boundary map, and elf's tools on one volume.

    python -m benchmarks.volumes.blocks --scratch DIR

The inputs are generated, repeated as in mirrors, and stored as 8-bit Zarr. The image takes the
default model at full resolution. Every process has one thread. Times are those of the clock, from
the stored input to stored labels, on a cluster that has started.
"""

import argparse
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import zarr

from benchmarks.volumes.peers import by_bioimage_cpp
from benchmarks.volumes.shared import Array, vi
from pyg_merge import Segmenter
from pyg_merge.blockwise import segment_blocks
from pyg_merge.blockwise.cluster import connect
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.datasets.foam import foam
from pyg_merge.image.boxes import cells, whole

# The side in memory, at a tenth of the size, and in full.
SIDES = {"image": (4096, 10_000, 31_623), "map": (384, 475, 1024)}


def mirrored(pattern: Array, box: tuple[slice, ...]) -> Array:
    for axis, span in enumerate(box):
        length = pattern.shape[axis]
        place = np.arange(span.start, span.stop) % (2 * length)
        pattern = pattern.take(np.minimum(place, 2 * length - 1 - place), axis)
    return pattern


def stored(folder: Path, kind: str, side: int) -> Path:
    if not (seed := folder / f"{kind}.npy").exists():
        if kind == "image":
            tiles = [
                [dead_leaves(250, 250, 20_000 + 6 * i + j)[0] for j in range(6)] for i in range(6)
            ]
            np.save(seed, np.vstack([np.hstack(row) for row in tiles]))
        else:
            np.save(seed, np.rint(255 * foam((200,) * 3, seed=1)[0]).astype(np.uint8))
    if not (path := folder / f"{kind}-{side}.zarr").exists():
        pattern, rank = np.load(seed), 2 if kind == "image" else 3
        shape, chunks = (([n] * rank + [3])[:3] for n in (side, 512 if kind == "image" else 64))
        array = zarr.create_array(path, shape=shape, chunks=chunks, dtype=np.uint8)
        for box in cells(whole([side] * rank), 4096 if kind == "image" else 256):
            array[box] = mirrored(pattern, box)
    return path


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds, and the GiB of the largest process."""
    done, sizes = threading.Event(), []
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]

    def watch() -> None:
        while not done.wait(0.05):
            sizes.extend(process.memory_info().rss for process in processes)

    (watcher := threading.Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        return work(), time.perf_counter() - start, max(sizes, default=0) / 2**30
    finally:
        done.set()
        watcher.join()


def in_blocks(
    segmenter: Segmenter, folder: Path, workers: int, **inputs: Any
) -> tuple[Any, float, float]:
    shutil.rmtree(out := folder / "results", ignore_errors=True)
    with connect(None, workers, processes=True) as client:
        for k in range(2 * workers):  # to load the kernels
            corner = {
                key: zarr.open(x)[:150, :150] if isinstance(x, Path) else x
                for key, x in inputs.items()
            }
            segment_blocks(
                segmenter, out=out / f"{k}.zarr", client=client, **corner | {"block_size": 1}
            )
        return timed(
            lambda: segment_blocks(segmenter, out=out / "a.zarr", client=client, **inputs).labels
        )


def scaling(folder: Path, kind: str, full: bool) -> None:
    segmenter, role, rank = (
        Segmenter.load(),
        *(("image", 2) if kind == "image" else ("boundaries", 3)),
    )
    segmenter.working_pixels = None
    small, tenth, large = SIDES[kind]
    for side, workers in [(tenth, 1), (large, 1), (large, 2)][: 3 if full else 1]:
        _, seconds, peak = in_blocks(
            segmenter, folder, workers, **{role: stored(folder, kind, side)}
        )
        rate = seconds / side**rank * 1e9
        print(
            f"{kind} of {side}, {workers} workers: {rate:.0f} ns a pixel, {peak:.2f} GiB",
            flush=True,
        )
    values = zarr.open(stored(folder, kind, small))[...]
    seconds = min(timed(lambda: segmenter.segment(**{role: values}))[1] for _ in range(2))
    print(f"{kind} of {small}, in memory: {seconds / small**rank * 1e9:.0f} ns a pixel", flush=True)


def beside_elf(folder: Path) -> None:
    from bioimage_cpp import filters, segmentation
    from elf.segmentation import features, multicut
    from elf.segmentation.stitching import stitch_segmentation

    path = stored(folder, "map", 512)
    values = zarr.open(path)[...] / np.float32(255)
    truth = mirrored(foam((200,) * 3, seed=1)[1], whole(values.shape))
    truth = segmentation.label(truth, connectivity=1)

    def agglomerate(part: Array, _: int = 0) -> Array:
        return by_bioimage_cpp(np.ascontiguousarray(part), 0.5, 0.05) + 1

    def solve(blockwise: bool) -> Array:
        height = filters.gaussian_smoothing(values, 1.0)
        ids = segmentation.watershed(height, segmentation.label(height < 0.05, connectivity=1))
        rag = features.compute_rag(ids, n_threads=1)
        mean, size = features.compute_boundary_mean_and_length(rag, ids, values, n_threads=1).T
        costs = multicut.compute_edge_costs(mean, size, weighting_scheme="all")
        if blockwise:
            nodes = multicut.blockwise_multicut(rag, costs, ids, "kernighan-lin", (256,) * 3, 1)
        else:
            nodes = multicut.multicut_kernighan_lin(rag, costs)
        return features.project_node_labels_to_pixels(rag, ids, nodes, n_threads=1)

    options = {"with_background": False, "n_threads": 1, "verbose": False}
    tools = {
        "pyg_merge": (
            lambda: in_blocks(
                Segmenter(), folder, 1, boundaries=path, threshold=0.4, block_size=256
            ),
            lambda: Segmenter().segment(boundaries=zarr.open(path), threshold=0.4),
        ),
        "elf, stitching": (
            lambda: timed(
                lambda: stitch_segmentation(values, agglomerate, (256,) * 3, (16,) * 3, **options)
            ),
            lambda: agglomerate(values),
        ),
        "elf, blockwise multicut": (lambda: timed(lambda: solve(True)), lambda: solve(False)),
    }
    for name, (in_parts, at_once) in tools.items():
        found, seconds, _ = in_parts()
        found, expected, true = (x[::3, ::3, ::3].astype(int) for x in (found, at_once(), truth))
        print(
            f"{name}: {seconds:.1f} s, VI {vi(found, true):.3f}, "
            f"and from its whole run {vi(found, expected + 1):.4f}",
            flush=True,
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scratch", type=Path, required=True, help="It needs about 20 GB.")
    parser.add_argument("--only", nargs="+", default=["image", "map", "elf"])
    parser.add_argument("--quick", action="store_true", help="Only a tenth of the size.")
    args = parser.parse_args(argv)

    torch.set_num_threads(1)
    args.scratch.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        if name == "elf":
            beside_elf(args.scratch)
        else:
            scaling(args.scratch, name, not args.quick)


if __name__ == "__main__":
    main()
