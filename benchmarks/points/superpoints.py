"""The purity of superpoints, against Superpoint Transformer's partition and tuned cut pursuit.

    python -m benchmarks.points.superpoints --data Points

Each cloud is cut into a superpoint per 35 points, as Superpoint Transformer cut the room. Cut
pursuit is tuned on the very cloud on which it is scored, and ours is cut at the count that it
reached. A trained model has seen only the other sweep, or the other half of the aerial tile.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from torch_geometric.data import Data

from pyg_merge import GraphSegmenter
from pyg_merge.points import PointGraph

from .data import majority_miou, read_aerial, read_arrays
from .peers import Settings, cut_pursuit, problem_of, reach_count

SIZE = 35
SEARCH = {
    "height": (0.5, 2.0, 6.0),
    "position": (0.03, 0.1, 0.3),
    "shape_neighbors": (12, 25, 45),
    "colour": (0.3, 1.0, 3.0),
    "neighbors": (5, 10),
    "min_size": (1, 5),
}


def tuned_cut_pursuit(cloud: Data, count: int) -> tuple[float, int, Settings]:
    """The best mIoU of a search along one setting at a time, with its count and settings."""
    best, strength = (0.0, count, Settings()), 0.05
    tried = set()
    for name, values in SEARCH.items():
        for settings in [best[2]._replace(**{name: value}) for value in values]:
            if settings in tried or (name == "colour" and cloud.x is None):
                continue
            tried.add(settings)
            problem = problem_of(cloud, settings)
            labels, found = reach_count(cut_pursuit, problem, settings.min_size, count, strength)
            if (score := majority_miou(labels, cloud.y.numpy())) > best[0]:
                best, strength = (score, int(labels.max()) + 1, settings), found
    return best


def ours(model: GraphSegmenter, cloud: Data, count: int) -> float:
    labels = model.segment(PointGraph()(cloud), num_segments=count).numpy()
    assert labels.max() + 1 == count
    return majority_miou(labels, cloud.y.numpy())


def pairs(data: Path) -> dict[str, tuple[Data, Data]]:
    """For each cloud to score, the one to train on."""
    a, b = (read_arrays(path, unlabelled=0) for path in sorted(data.glob("street/*.npz"))[:2])
    tile = read_aerial(min(data.glob("aerial/*.laz")))
    is_west = tile.pos[:, 0] < tile.pos[:, 0].median()
    west, east = (
        Data(pos=tile.pos[half], x=tile.x[half], y=tile.y[half]) for half in (is_west, ~is_west)
    )
    both = {"Street a": (a, b), "Street b": (b, a)}
    return both | {"Aerial west": (west, east), "Aerial east": (east, west)}


def main(
    data: Annotated[Path, typer.Option(help="The folder with room/, street/ and aerial/.")],
    seeds: Annotated[int, typer.Option(min=0, help="Models to train for each cloud.")] = 1,
) -> None:
    """Print the mIoU when each superpoint takes its majority class."""
    room, theirs = read_arrays(data / "room/room.npz"), np.load(data / "room/room.npz")["spt"]
    count = len(np.unique(theirs))
    print(
        f"Room, {count} superpoints: untrained {ours(GraphSegmenter(), room, count):.4f}, "
        f"Superpoint Transformer {majority_miou(theirs, room.y.numpy()):.4f}"
    )
    for name, (cloud, other) in pairs(data).items():
        peer, count, settings = tuned_cut_pursuit(cloud, len(cloud.pos) // SIZE)
        graph = PointGraph()(other)
        models = (GraphSegmenter().fit(graph, progress=False, seed=seed) for seed in range(seeds))
        print(
            f"{name}, {count} superpoints: untrained {ours(GraphSegmenter(), cloud, count):.4f}, "
            f"trained {[round(ours(model, cloud, count), 4) for model in models]}, "
            f"cut pursuit {peer:.4f} with {settings}",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
