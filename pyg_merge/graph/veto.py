"""What keeps one wrong merge from snowballing, when a scorer reads only node features.

Such a scorer learns that rows as far apart as two noisy nodes belong together. Means lose that
noise, so any two large clusters look alike, and a wrongly merged one looks like every neighbour.
The scores that the first round gave along a boundary still tell them apart.
"""

from dataclasses import replace

import torch
from torch import Tensor

from .. import ops
from .graph import Graph

# Between pieces of one region, the squared distance of the means is `noise` times that of single
# nodes. A boundary's say starts at _MARGIN times that, and is full 1/_RISE further on.
_MARGIN, _RISE = 1.5, 12.0


def hold_to_boundaries(graph: Graph, score: Tensor) -> tuple[Graph, Tensor]:
    """Lower a score to its boundary's, as far as its means differ by more than their noise.

    In the first round, it leaves the scores alone and notes them on the graph.
    """
    square = ops.euclidean(graph.x, graph.pairs).square()
    noise = (0.5 / graph.size.to(score.dtype))[graph.pairs].sum(0)
    if graph.boundary is None:
        # Fractional weights count no samples, so noise is taken relative to this round's.
        noted = [score, square] if graph.unit == 1 else [score, square, noise]
        return replace(graph, boundary=torch.stack(noted, dim=1)), score
    first_score, first_square, *first_noise = graph.boundary.unbind(1)
    noise = noise / first_noise[0] if first_noise else noise
    excess, tiny = _RISE * (square - _MARGIN * noise * first_square).relu(), 1e-18
    say = excess / excess.maximum(first_square).clamp(min=tiny**2)
    say = say * (noise <= 0.5)  # a single node is what the scorer knows how to judge
    shortfall = ((first_score + tiny).log() - (score + tiny).log()).clamp(max=0)
    return graph, score * (say * shortfall).exp()
