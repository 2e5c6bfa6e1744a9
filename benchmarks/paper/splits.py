"""Training, validation and test images, each in both the dense and the sparse form."""

from typing import NamedTuple

from torch import Tensor
from torch_geometric.data import Batch

from pyg_merge import grid_adjacency
from pyg_merge.datasets.synthetic import Rectangles, Voronoi

SIDE = 8
ADJ = grid_adjacency((SIDE, SIDE))


class Images(NamedTuple):
    x: Tensor
    y: Tensor
    classes: Tensor
    graphs: Batch


class Splits(NamedTuple):
    train: Images
    validation: Images
    test: Images


def make_splits(dataset: type[Rectangles | Voronoi], noise: float, quick: bool) -> Splits:
    """The paper's 2048, 512 and 512 images, or a few of each."""

    def images(count: int, seed: int) -> Images:
        graphs = Batch.from_data_list(list(dataset(count, SIDE, noise, seed)))
        x, y, classes = (graphs[key].unflatten(0, (count, -1)) for key in ("x", "y", "classes"))
        return Images(x, y, classes, graphs)

    counts = (32, 4, 4) if quick else (2048, 512, 512)
    return Splits(*(images(count, seed) for seed, count in enumerate(counts)))
