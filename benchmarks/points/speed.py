"""CPU time from points to superpoints, features included, and how it grows.

    python -m benchmarks.points.speed peers --data Points
    python -m benchmarks.points.speed scale --data Points

The peers get the cheapest features of those that `superpoints` tries, and the search for the
strength that gives their count is not timed. The large clouds are copies of the aerial tile side by
side, and each runs in a process of its own.
"""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch_geometric.data import Data

from pyg_merge import GraphSegmenter
from pyg_merge.points import PointGraph

from .data import read_aerial, read_arrays
from .peers import Settings, Solver, cut_pursuit, graph_components, problem_of, reach_count
from .superpoints import SIZE

app = typer.Typer(add_completion=False)
Folder = Annotated[Path, typer.Option(help="The folder with room/, street/ and aerial/.")]
CHEAP = Settings(shape_neighbors=12, neighbors=5)


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def ours(model: GraphSegmenter, cloud: Data) -> None:
    model.segment(PointGraph()(cloud), num_segments=len(cloud.pos) // SIZE)


def theirs(solver: Solver, cloud: Data, settings: Settings, strength: float) -> None:
    solver(problem_of(cloud, settings), strength, 1)


def briefly_trained(cloud: Data) -> GraphSegmenter:
    return GraphSegmenter().fit(PointGraph()(cloud), steps=100, progress=False)


@app.command()
def peers(data: Folder) -> None:
    """Microseconds per point, beside cut pursuit and torch-graph-components."""
    clouds = {
        "Room": read_arrays(data / "room/room.npz"),
        "Street": read_arrays(min(data.glob("street/*.npz")), unlabelled=0),
        "Aerial": read_aerial(min(data.glob("aerial/*.laz"))),
    }
    for name, cloud in clouds.items():
        jobs = {
            "untrained": partial(ours, GraphSegmenter(), cloud),
            "trained": partial(ours, briefly_trained(cloud), cloud),
        }
        for solver in (cut_pursuit, graph_components):
            for title, settings in (("usual", Settings()), ("cheap", CHEAP)):
                problem = problem_of(cloud, settings)
                strength = reach_count(solver, problem, 1, len(cloud.pos) // SIZE)[1]
                jobs[f"{solver.__name__} {title}"] = partial(
                    theirs, solver, cloud, settings, strength
                )
        rates = (f"{key} {1e6 * seconds(job) / len(cloud.pos):.2f}" for key, job in jobs.items())
        print(f"{name}, {len(cloud.pos)} points, µs per point:", ", ".join(rates), flush=True)


def run_large(tile_file: Path, count: int, model_file: Path | None, shuffle: bool) -> tuple:
    """Microseconds per point, and the process's peak memory in GiB."""
    tile = read_aerial(tile_file)
    model = GraphSegmenter.load(model_file) if model_file else GraphSegmenter()
    ours(model, tile)  # loads the kernels
    copies = -(-count // len(tile.pos))
    side, extent = round(copies**0.5), tile.pos.amax(0) - tile.pos.amin(0)
    places = torch.tensor([[copy // side, copy % side, 0] for copy in range(copies)]) * extent
    rows = torch.randperm(count) if shuffle else slice(count)
    cloud = Data(
        pos=(tile.pos + places[:, None]).flatten(0, 1)[rows], x=tile.x.repeat(copies, 1)[rows]
    )
    del rows
    rate = 1e6 * seconds(partial(ours, model, cloud), 2) / count
    return rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


@app.command()
def scale(data: Folder) -> None:
    """Time per point and peak memory, at one and at ten million points."""
    tile, context = min(data.glob("aerial/*.laz")), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        briefly_trained(read_aerial(tile)).save(model := Path(folder) / "model.safetensors")
        cases = {"Untrained": (None, False), "Untrained, shuffled": (None, True)}
        for name, case in (cases | {"Trained": (model, False)}).items():
            results = []
            for count in (10**6, 10**7):
                with ProcessPoolExecutor(1, context) as pool:
                    results.append(pool.submit(run_large, tile, count, *case).result())
            (small, low), (large, high) = results
            print(
                f"{name}: {small:.2f} µs per point and {low:.1f} GiB at 1M, "
                f"{large:.2f} and {high:.1f} GiB at 10M: {large / small:.2f}×",
                flush=True,
            )


if __name__ == "__main__":
    app()
