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
from numpy.typing import NDArray
from torch_geometric.data import Data

from pyg_merge import GraphSegmenter
from pyg_merge.metrics import achievable_accuracy
from pyg_merge.points import PointGraph

from .data import majority_miou, read_aerial, read_arrays
from .peers import Settings, cut_pursuit, problem_of, reach_count

SIZE = 35
NOISE = 7  # the LAS class of stray low points: a few dozen, which weigh a fifth of the mIoU
SEARCH = {
    "height": (0.5, 2.0, 6.0),
    "position": (0.03, 0.1, 0.3),
    "shape_neighbors": (12, 25, 45),
    "colour": (0.3, 1.0, 3.0),
    "neighbors": (5, 10),
    "min_size": (1, 5),
}


class CutPursuit:
    """Its partitions of one cloud, each computed once."""

    def __init__(self, cloud: Data) -> None:
        self.cloud, self.strength = cloud, 0.05
        self.partitions: dict[Settings, NDArray[np.int64]] = {}

    def partition(self, settings: Settings) -> NDArray[np.int64]:
        if settings not in self.partitions:
            problem, count = problem_of(self.cloud, settings), len(self.cloud.pos) // SIZE
            self.partitions[settings], self.strength = reach_count(
                cut_pursuit, problem, settings.min_size, count, self.strength
            )
        return self.partitions[settings]

    def tune(self, y: NDArray[np.int64]) -> Settings:
        """The best of a search along one setting at a time."""
        best = Settings()
        for name, values in SEARCH.items():
            if name != "colour" or self.cloud.x is not None:
                tries = [best._replace(**{name: value}) for value in values]
                best = max(tries, key=lambda one: majority_miou(self.partition(one), y))
        return best


def ours(model: GraphSegmenter, cloud: Data, count: int) -> NDArray[np.int64]:
    labels = model.segment(PointGraph()(cloud), num_segments=count).numpy()
    assert labels.max() + 1 == count
    return labels


def scores(labels: NDArray[np.int64], y: NDArray[np.int64]) -> str:
    return f"{majority_miou(labels, y):.4f} ({achievable_accuracy(labels, y):.4f})"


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
    """Print the mIoU, and in brackets the accuracy, if each superpoint takes its majority class."""
    room, theirs = read_arrays(data / "room/room.npz"), np.load(data / "room/room.npz")["spt"]
    count, y = len(np.unique(theirs)), room.y.numpy()
    print(f"Room, {count} superpoints\n  Superpoint Transformer {scores(theirs, y)}")
    print(f"  untrained {scores(ours(GraphSegmenter(), room, count), y)}")
    for name, (cloud, other) in pairs(data).items():
        graph, peer, truths = PointGraph()(other), CutPursuit(cloud), {name: cloud.y.numpy()}
        models = {"untrained": GraphSegmenter()}
        for seed in range(seeds):
            models[f"seed {seed}"] = GraphSegmenter().fit(graph, progress=False, seed=seed)
        if name.startswith("Aerial"):
            truths[f"{name} without noise"] = np.where(cloud.y == NOISE, -1, cloud.y)
        for title, y in truths.items():
            theirs = peer.partition(settings := peer.tune(y))
            count = int(theirs.max()) + 1
            print(f"{title}, {count} superpoints\n  cut pursuit {scores(theirs, y)}, {settings}")
            for key, model in models.items():
                print(f"  {key} {scores(ours(model, cloud, count), y)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
