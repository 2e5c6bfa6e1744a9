"""The second stage of training: the scorer learns from the rounds that it runs itself."""

from collections.abc import Iterator

import numpy as np
import torch
from torch_geometric.data import Batch, Data

from ..nn.losses import merge_loss
from .arrays import UNLABELLED
from .crops import Example, Regions, random_view
from .fragments import FragmentGraph, fragment_graph
from .merger import RegionScorer, region_pooling
from .network import PixelNetwork
from .network_training import rate_factor

_SIDE = 512
_GRAPHS = 4
_REUSE = 8  # how many steps each graph takes part in, on average
_ANNOTATORS = 5
_RATE = 5e-3
_SCHEDULE = [0.98, 0.97, 0.95, *np.linspace(0.93, 0.15, 13)]


def majority(graph: FragmentGraph, regions: Regions) -> torch.Tensor:
    """The region [fragments, annotators] that covers most of each fragment's labelled pixels."""
    fragment = graph.labels.flatten().long()
    columns = []
    for plane in torch.from_numpy(regions).to(fragment.device).flatten(1).long():
        bound = max(int(plane.max()), 0) + 1
        cell, count = (fragment * bound + plane)[plane >= 0].unique(return_counts=True)
        best = torch.full_like(graph.area, UNLABELLED)
        best.scatter_reduce_(0, cell // bound, count * bound + cell % bound, "amax")
        columns.append(torch.where(best >= 0, best % bound, best))
    return torch.stack(columns, dim=1)


def _random_graph(network: PixelNetwork, example: Example, rng: np.random.Generator) -> Data:
    height, width = (min(side, _SIDE) for side in example.image.shape[1:])
    # Graphs in a batch need the same number of annotators.
    annotators = np.resize(rng.permutation(len(example.regions))[:_ANNOTATORS], _ANNOTATORS)
    chosen, repeats = np.unique(annotators, return_inverse=True)
    view = random_view(Example(example.image, example.regions[chosen]), (height, width), rng)
    graph = fragment_graph(network.eval(), view.image.to(network.color_basis.device))
    y = majority(graph, view.regions)[:, repeats]
    return Data(graph.x, graph.edge_index, graph.edge_attr, y)


def train_merger(
    network: PixelNetwork,
    scorer: RegionScorer,
    examples: list[Example],
    steps: int,
    rng: np.random.Generator,
) -> Iterator[None]:
    """Train for `steps` steps on the fragments of whole images, pausing after each."""
    scorer.learned.fill_(True)
    pool = region_pooling(scorer, _SCHEDULE)
    adam = torch.optim.AdamW(scorer.parameters(), betas=(0.9, 0.99))
    order = rng.permutation(len(examples))
    graphs: dict[int, Data] = {}
    for step in range(steps):
        slots = rng.integers(max(steps * _GRAPHS // _REUSE, _GRAPHS), size=_GRAPHS).tolist()
        for slot in sorted(set(slots) - graphs.keys()):
            graphs[slot] = _random_graph(network, examples[order[slot % len(order)]], rng)
        batch = Batch.from_data_list([graphs[slot] for slot in slots])
        info = pool(batch.x, batch.edge_index, batch.batch, edge_attr=batch.edge_attr).info
        merge_loss(info, batch.y.T, size_power=0.5).backward()
        adam.param_groups[0]["lr"] = _RATE * rate_factor(step, steps)
        adam.step()
        adam.zero_grad()
        yield
