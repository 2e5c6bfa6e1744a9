"""Numba forms of the primitives. `..reference` documents each one."""

from .basins import basins
from .boundary_scores import boundary_scores
from .choices import join_effects, softmax_gradient
from .closure import closure, closure_backward
from .contacts import grid_contacts
from .distances import distance_gradients, distance_scores
from .edges import directed, overlap, undirected
from .entropy import cross_entropy, cross_entropy_backward, region_entropy, region_entropy_backward
from .forests import components, dendrogram, spanning_forest
from .label_means import label_means
from .linear import row_mean, row_mean_backward
from .matrices import (
    dense_pairs,
    raise_equality,
    raise_equality_backward,
    symmetrize,
    symmetrize_backward,
)
from .max_times import max_times, max_times_backward
from .means import neighbor_mean, neighbor_mean_backward, segment_mean, segment_mean_backward
from .pair_scores import pair_scores, pair_scores_backward
from .quotient import quotient
from .selection import ranking, select_edges
from .vectors import flatnonzero, pick

__all__ = [
    "basins",
    "boundary_scores",
    "closure",
    "closure_backward",
    "components",
    "cross_entropy",
    "cross_entropy_backward",
    "dendrogram",
    "dense_pairs",
    "directed",
    "distance_gradients",
    "distance_scores",
    "flatnonzero",
    "grid_contacts",
    "join_effects",
    "label_means",
    "max_times",
    "max_times_backward",
    "neighbor_mean",
    "neighbor_mean_backward",
    "overlap",
    "pair_scores",
    "pair_scores_backward",
    "pick",
    "quotient",
    "raise_equality",
    "raise_equality_backward",
    "ranking",
    "region_entropy",
    "region_entropy_backward",
    "row_mean",
    "row_mean_backward",
    "segment_mean",
    "segment_mean_backward",
    "select_edges",
    "softmax_gradient",
    "spanning_forest",
    "symmetrize",
    "symmetrize_backward",
    "undirected",
]
