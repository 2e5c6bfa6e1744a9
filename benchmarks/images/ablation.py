"""What learned merging adds over average linkage on the same fragments and first-round scores.

    python -m benchmarks.images.ablation --data BSDS500 --model results/bsds.safetensors

Each row is cut at the threshold that is best for it on the scored images themselves.
"""

import argparse
import copy
import heapq
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster

from benchmarks.images.bsds import folders
from benchmarks.images.shared import Array, mean_score, pair_files, read_samples, report
from pyg_merge import Segmenter, metrics
from pyg_merge.graph.graph import Graph
from pyg_merge.image.inputs import as_grid
from pyg_merge.image.model import prepare
from pyg_merge.image.tiling import describe
from pyg_merge.segment.model import Model
from pyg_merge.segment.region_graph import RegionGraph

THRESHOLDS = np.arange(0.2, 0.86, 0.04).round(2)


def average_linkage(num_nodes: int, pairs: Array, score: Array, length: Array) -> Array:
    """Merge the pair with the best length-weighted mean score, one at a time.

    Returns a SciPy linkage matrix at distance 1 − score. The graph must be connected.
    """
    contacts: list[dict[int, tuple[float, float]]] = [{} for _ in range(num_nodes)]
    queue = []
    for (u, v), cost, n in zip(
        pairs.T.tolist(), (1 - score).tolist(), length.tolist(), strict=True
    ):
        contacts[u][v] = contacts[v][u] = (cost * n, n)
        queue.append((cost, u, v))
    heapq.heapify(queue)
    sizes, rows = [1] * num_nodes, []
    while queue:
        cost, u, v = heapq.heappop(queue)
        if v not in contacts[u]:
            continue
        new, joined = len(contacts), {}
        for old in (u, v):
            for other, (total, n) in contacts[old].items():
                del contacts[other][old]
                before = joined.get(other, (0, 0))
                joined[other] = (before[0] + total, before[1] + n)
            contacts[old] = {}
        del joined[v]
        contacts.append(joined)
        for other, (total, n) in joined.items():
            contacts[other][new] = (total, n)
            heapq.heappush(queue, (total / n, other, new))
        sizes.append(sizes[u] + sizes[v])
        rows.append((u, v, max(cost, 0), sizes[new]))
    return np.array(rows, dtype=float)


def by_average_linkage(graph: Graph, model: Model) -> tuple[Callable, Array]:
    """A function that cuts the fragments at a threshold, and their cut into 300 segments."""
    with torch.no_grad():
        score = model.scorer(graph).numpy()
    tree = average_linkage(graph.num_nodes, graph.pairs.numpy(), score, graph.edge_size.numpy())
    return lambda t: fcluster(tree, 1 - t, "distance"), fcluster(tree, 300, "maxclust")


def by_rounds(graph: Graph, model: Model) -> tuple[Callable, Array]:
    """The same, from Segmenter's rounds."""
    hierarchy = model.hierarchy(RegionGraph(graph, graph.size))
    return lambda t: hierarchy.cut(t).numpy(), hierarchy.cut(num_segments=300).numpy()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, default=Path("results/bsds.safetensors"))
    args = parser.parse_args(argv)

    samples = read_samples(pair_files(*folders(args.data, "val")))
    model = Segmenter.load(args.model).model
    regions = (describe(model, prepare(model, as_grid(None, image))) for image, _ in samples)
    graphs, _, fragments, _ = zip(*regions, strict=True)
    fragments = [labels - 1 for labels in fragments]
    boundary = copy.deepcopy(model)
    boundary.scorer.reset()
    sparse = [(image, truth[:, ::4, ::4]) for image, truth in samples]
    for name, method, merger in (
        ("average linkage of the network's boundaries", by_average_linkage, boundary),
        ("average linkage of the scorer's first round", by_average_linkage, model),
        ("rounds on the network's boundaries", by_rounds, boundary),
        ("rounds with the learned scorer", by_rounds, model),
    ):
        cuts, fine = zip(*(method(graph, merger) for graph in graphs), strict=True)
        coverings = [
            mean_score(
                metrics.covering,
                (cut(t)[ids[::4, ::4]] for cut, ids in zip(cuts, fragments, strict=True)),
                sparse,
            )
            for t in THRESHOLDS
        ]
        best = THRESHOLDS[np.argmax(coverings)]
        found = [cut(best)[ids] for cut, ids in zip(cuts, fragments, strict=True)]
        report(f"{name}, at {best}", found, samples, "covering", "VI")
        report(name, [cut[ids] for cut, ids in zip(fine, fragments, strict=True)], samples, "ASA")


if __name__ == "__main__":
    main()
