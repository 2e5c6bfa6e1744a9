"""Triton forms of the primitives. `..reference` documents each one."""

from .boundary_scores import boundary_scores
from .closure import closure, closure_backward
from .components import components
from .distances import distance_gradients, distance_scores
from .edges import overlap, quotient, undirected
from .forest import spanning_forest
from .matrices import raise_equality, raise_equality_backward, symmetrize, symmetrize_backward
from .max_times import max_times, max_times_backward
from .means import neighbor_mean, neighbor_mean_backward, segment_mean, segment_mean_backward
from .pair_scores import pair_scores, pair_scores_backward
from .selection import select_edges

UNORDERED = (
    closure_backward,
    distance_gradients,
    max_times_backward,
    neighbor_mean,
    neighbor_mean_backward,
    pair_scores_backward,
    segment_mean,
)
"""The forms that add floats atomically, so that their rounding can change from run to run."""

__all__ = [
    "boundary_scores",
    "closure",
    "closure_backward",
    "components",
    "distance_gradients",
    "distance_scores",
    "max_times",
    "max_times_backward",
    "neighbor_mean",
    "neighbor_mean_backward",
    "overlap",
    "pair_scores",
    "pair_scores_backward",
    "quotient",
    "raise_equality",
    "raise_equality_backward",
    "segment_mean",
    "segment_mean_backward",
    "select_edges",
    "spanning_forest",
    "symmetrize",
    "symmetrize_backward",
    "undirected",
]
