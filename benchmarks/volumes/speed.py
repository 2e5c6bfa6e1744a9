"""From a boundary map to labels, beside waterz and bioimage-cpp.

    python -m benchmarks.volumes.speed

The maps are generated: noisy walls with holes, between warped cells of many sizes. Every tool is
tuned on a map of 128³ with another seed, and runs on one thread in a process of its own.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.volumes.shared import Array, vi
from pyg_merge import Segmenter
from pyg_merge.datasets.foam import foam


def ours(boundaries: Array, level: float, _: float) -> Array:
    return Segmenter().segment(boundaries=boundaries, threshold=1 - level)


def by_waterz(boundaries: Array, level: float, sure: float) -> Array:
    import waterz

    affinities = np.empty((3, *boundaries.shape), np.float32)
    for axis, out in enumerate(affinities):
        np.subtract(1, np.maximum(boundaries, np.roll(boundaries, 1, axis), out=out), out=out)
    return next(waterz.agglomerate(affinities, [level], aff_threshold_high=sure))


def by_bioimage_cpp(boundaries: Array, level: float, seed: float) -> Array:
    from bioimage_cpp import filters, graph, segmentation

    height = filters.gaussian_smoothing(boundaries, 1.0)
    ids = segmentation.watershed(height, segmentation.label(height < seed, connectivity=1))
    rag = graph.region_adjacency_graph(ids, number_of_threads=1)
    mean, size = graph.features.edge_map_features(rag, ids, boundaries, number_of_threads=1).T
    segment = graph.agglomeration.GaspClusterPolicy().optimize(rag, level - mean, edge_sizes=size)
    return graph.project_node_labels_to_pixels(rag, ids, segment, number_of_threads=1)


TOOLS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "pyg_merge": (ours, (0,)),
    "waterz": (by_waterz, (0.85, 0.95, 0.9999)),
    "bioimage-cpp": (by_bioimage_cpp, (0.05, 0.1, 0.15)),
}


def peak_growth(work: Callable[[], Array]) -> tuple[Array, float, int]:
    """The result, its CPU seconds, and how far resident memory rose."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    start = time.thread_time()
    result, seconds = work(), time.thread_time() - start
    done.set()
    watcher.join()
    return result, seconds, max(sizes) - sizes[0]


def tune(name: str, folder: Path) -> tuple[float, float]:
    (run, others), (boundaries, labels) = TOOLS[name], load(folder, 128)
    settings = itertools.product((0.3, 0.4, 0.5, 0.6), others)
    return min(settings, key=lambda setting: vi(run(boundaries, *setting), labels))


def measure(name: str, folder: Path, side: int, setting: tuple[float, float]) -> list[float]:
    torch.set_num_threads(1)
    run, (boundaries, labels) = TOOLS[name][0], load(folder, side)
    run(boundaries[:140, :40, :40].copy(), *setting)
    found, seconds, memory = peak_growth(lambda: run(boundaries, *setting))
    for _ in range(2 * (side < 512)):
        seconds = min(seconds, peak_growth(lambda: run(boundaries, *setting))[1])
    return [seconds, memory / found.size, vi(found[::2, ::2, ::2], labels[::2, ::2, ::2])]


def load(folder: Path, side: int) -> tuple[Array, Array]:
    return np.load(folder / f"{side}.npy"), np.load(folder / f"{side}-labels.npy")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, help="A folder in which to keep the maps.")
    args = parser.parse_args(argv)

    with tempfile.TemporaryDirectory() as scratch:
        folder, context = args.cache or Path(scratch), multiprocessing.get_context("spawn")
        for side in (128, 256, 512):
            if not (folder / f"{side}.npy").exists():
                boundaries, labels = foam((side,) * 3, seed=side)
                np.save(folder / f"{side}-labels.npy", labels)
                np.save(folder / f"{side}.npy", boundaries)
        for name in TOOLS:
            with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
                setting = pool.submit(tune, name, folder).result()
                for side in (256, 512) if name == "pyg_merge" else (256,):
                    seconds, memory, error = pool.submit(
                        measure, name, folder, side, setting
                    ).result()
                    rate = f"{seconds / side**3 * 1e9:.0f} ns and {memory:.1f} bytes a voxel"
                    print(f"{name}{setting}, {side}³: {rate}, VI {error:.3f}", flush=True)


if __name__ == "__main__":
    main()
