"""`GraphSegmenter` with its defaults, beside average linkage on the distances between features.

    python -m benchmarks.graphs

The baseline's smoothing and threshold are the best on the training graphs. Scores are adjusted
Rand indices on unseen graphs.
"""

import argparse
import itertools
import time
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter, stochastic_blockmodel_graph, to_undirected

from pyg_merge import GraphSegmenter, MergePooling, metrics
from pyg_merge.datasets import Rectangles, Voronoi
from pyg_merge.graph.regions import split_regions

Cut = Callable[[float], Tensor]


def cloud(rng: np.random.Generator, count: int, regions: int, noise: float, junk: int = 0) -> Data:
    """Points on six neighbours, whose four channels show regions. `junk` ones show others."""
    pos = rng.random((count, 2))
    y, other = (KDTree(rng.random((regions, 2))).query(pos)[1] for _ in range(2))
    x = np.hstack([rng.normal(size=(regions, 4))[y], rng.normal(size=(regions, junk))[other]])
    edges = np.stack([np.arange(count).repeat(6), KDTree(pos).query(pos, 7)[1][:, 1:].ravel()])
    x = torch.tensor(x + rng.normal(0, noise, x.shape)).float()
    return Data(x, to_undirected(torch.tensor(edges)), y=torch.tensor(y))


def communities() -> Data:
    y, chances = torch.arange(480) // 60, torch.full((8, 8), 0.004).fill_diagonal_(0.15)
    x = torch.randn(8, 8)[y] + 1.2 * torch.randn(480, 8)
    return Data(x, stochastic_blockmodel_graph([60] * 8, chances), y=y)


def tasks(seed: int) -> dict[str, tuple[list[Data], list[Data]]]:
    """The graphs to train on, and those to score."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def split(make: Callable[[], Data], training: int, test: int) -> tuple[list[Data], list[Data]]:
        return [make() for _ in range(training)], [make() for _ in range(test)]

    small = list(Rectangles(200, noise=1.5, seed=seed))
    large = list(Voronoi(3, 128, noise=1.5, seed=100 + seed, max_cells=100))
    return {
        "200 grids of 8×8, scored on 128×128": (small, large),
        "One cloud of 20,000 points": split(lambda: cloud(rng, 20_000, 150, 0.5), 1, 2),
        "One cloud with only 12 regions": split(lambda: cloud(rng, 1500, 12, 0.5), 1, 8),
        "20 clouds with misleading channels": split(lambda: cloud(rng, 500, 8, 0.3, 5), 20, 10),
        "3 block models": split(communities, 3, 8),
    }


class Linkage(torch.nn.Module):
    def forward(self, x, pairs, context):
        return 1 / (1 + context.edge_attr)


def by_distance(graph: Data, smoothing: int) -> Cut:
    x, (u, v) = graph.x, graph.edge_index
    for _ in range(smoothing):
        x = (x + scatter(x[v], u, dim_size=len(x), reduce="mean")) / 2
    distance = (x[u] - x[v]).square().mean(1).sqrt()
    pool = MergePooling(-1, scorer=Linkage(), threshold=0.95)
    return pool.hierarchy(x, graph.edge_index, edge_attr=distance).cut


def score(cuts: list[Cut], graphs: list[Data], threshold: float) -> float:
    truths = [split_regions(graph.y, graph.edge_index) for graph in graphs]
    pairs = zip(cuts, truths, strict=True)
    return np.mean([metrics.compare(cut(threshold), truth).ari for cut, truth in pairs])


def baseline(training: list[Data], test: list[Data]) -> float:
    training = training[:20]
    cuts = {steps: [by_distance(graph, steps) for graph in training] for steps in (0, 1, 2, 4, 8)}
    settings = itertools.product(cuts, np.arange(0.25, 0.97, 0.01))
    steps, threshold = max(settings, key=lambda s: score(cuts[s[0]], training, s[1]))
    return score([by_distance(graph, steps) for graph in test], test, threshold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    rows: dict[str, list[list[float]]] = {}
    for seed in range(parser.parse_args().seeds):
        for name, (training, test) in tasks(seed).items():
            start = time.process_time()
            model = GraphSegmenter().fit(training, progress=False, seed=seed)
            seconds = time.process_time() - start
            ours = score([model.hierarchy(graph).cut for graph in test], test, model.threshold)
            rows.setdefault(name, []).append([ours, baseline(training, test), seconds])
    print("Training data | Ours, mean (worst seed) | Baseline | Training, CPU seconds")
    for name, runs in rows.items():
        ours, theirs, seconds = np.transpose(runs)
        cells = (f"{ari.mean():.2f} ({ari.min():.2f})" for ari in (ours, theirs))
        print(name, *cells, f"{seconds.mean():.0f}", sep=" | ")


if __name__ == "__main__":
    main()
