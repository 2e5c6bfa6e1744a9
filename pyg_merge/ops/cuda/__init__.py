"""Triton forms of the primitives. `..reference` documents each one."""

from .closure import closure
from .components import components
from .max_times import max_times
from .means import segment_mean
from .pair_scores import pair_scores, pair_scores_backward
from .selection import select_edges

UNORDERED = (pair_scores_backward, segment_mean)
"""The forms that add floats atomically, so that their rounding can change from run to run."""

__all__ = [
    "closure",
    "components",
    "max_times",
    "pair_scores",
    "pair_scores_backward",
    "segment_mean",
    "select_edges",
]
