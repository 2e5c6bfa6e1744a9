"""Learned merging of fragments, and the hierarchy of segmentations that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..graph.hierarchy import Hierarchy
from ..nn.merge_pooling import MergePooling
from ..nn.scorers import BoundaryScorer, ScorerContext
from .fragments import EDGE_CHANNELS, FragmentGraph

_HARMLESS = 30.0  # pixels
_SPLIT = 0.9
_SCHEDULE = [*(1 - np.geomspace(0.002, 0.1, 6)), *np.linspace(0.87, 0.02, 18), 0.006, 0.002]


def region_pooling(scorer: nn.Module, thresholds: Sequence[float]) -> MergePooling:
    """One best-neighbour round at each threshold."""
    return MergePooling(
        -1, linkage="best", rounds=len(thresholds), threshold=thresholds, scorer=scorer
    )


class RegionScorer(nn.Module):
    """The chance that two regions of a `FragmentGraph` are the same thing.

    Until `learned` is set, it is one minus the mean chance of a boundary between them, which
    makes merging average linkage.
    """

    learned: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.perceptron = BoundaryScorer(channels, EDGE_CHANNELS)
        self.register_buffer("learned", torch.tensor(False))

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext) -> Tensor:
        # Pooling averages over fragments. The ratio of two mean sums is a mean over pixels.
        assert context.edge_attr is not None
        edges = context.edge_attr[:, 1:] / context.edge_attr[:, :1]
        if not self.learned:
            return (1 - edges[:, 0]).clamp(0, 1)
        area, length = x[:, 0] * context.size, context.edge_attr[:, 0] * context.edge_size
        in_pixels = ScorerContext(lambda: area, lambda: length, edges)
        return self.perceptron(x[:, 1:] / x[:, :1], pairs, in_pixels)


class _Priority(nn.Module):
    """Orders merges so that every cut is useful.

    Those that are expected to misplace under `_HARMLESS` pixels score above `_SPLIT`, and the rest
    below it. Otherwise slivers along boundaries would merge last, and use up a fine cut's segments.

    A region may join only the best of its larger neighbours. Otherwise two large regions could
    both choose the same small one in a round, and be joined through it.
    """

    def __init__(self, scorer: RegionScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, x: Tensor, pairs: Tensor, context: ScorerContext) -> Tensor:
        chance = self.scorer(x, pairs, context)
        area, (u, v) = x[:, 0] * context.size, pairs
        smaller = torch.where(area.index_select(0, u) < area.index_select(0, v), u, v)
        harm = (1 - chance) * area.index_select(0, smaller) / _HARMLESS
        score = torch.where(harm < 1, 1 - (1 - _SPLIT) * harm, _SPLIT * chance)
        best = torch.zeros_like(area).scatter_reduce_(0, smaller, chance, "amax")
        return score * (chance == best.index_select(0, smaller))


@dataclass(frozen=True, eq=False)
class ImageHierarchy:
    """Nested segmentations of one image. `Segmenter.hierarchy` makes one.

    Attributes:
        merges: The `Hierarchy`, whose input nodes are fragments and whose sizes count pixels.
        shape: The image's height and width.
    """

    merges: Hierarchy
    shape: tuple[int, ...]

    @classmethod
    def build(
        cls, graph: FragmentGraph, scorer: RegionScorer, threshold: float
    ) -> "ImageHierarchy":
        """Merge a graph's fragments to the end. `threshold` is the default for `cut`."""
        pool = region_pooling(_Priority(scorer), _SCHEDULE)
        merges = pool.hierarchy(graph.x, graph.edge_index, edge_attr=graph.edge_attr)
        merges = replace(
            merges, size=graph.area, leaves=graph.labels.flatten(), threshold=threshold
        )
        return cls(merges, tuple(graph.labels.shape))

    def max_segments(self, min_size: int = 1) -> int:
        """The number of segments in the finest cut."""
        return int(replace(self.merges, leaves=None).cut(1.0, min_size=min_size).max()) + 1

    def cut(
        self, num_segments: int | None = None, threshold: float | None = None, min_size: int = 1
    ) -> NDArray[np.int32]:
        """A label image [H, W] of 4-connected segments, numbered from 0.

        Args:
            num_segments: Leave exactly this many, up to `max_segments(min_size)`.
            threshold: Instead, merge what scores above this: higher values leave more segments.
                The default is the model's own.
            min_size: Segments of fewer pixels join a neighbour.
        """
        segment = replace(self.merges, leaves=None).cut(threshold, num_segments, min_size).int()
        if num_segments is not None and (most := int(segment.max()) + 1) < num_segments:
            sized = f" of {min_size} pixels or more" if min_size > 1 else ""
            raise ValueError(
                f"`num_segments` is {num_segments}, but the finest cut has {most} segments{sized}"
            )
        assert self.merges.leaves is not None
        return segment.index_select(0, self.merges.leaves).view(self.shape).cpu().numpy()
