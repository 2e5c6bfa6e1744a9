"""The primitives that every layer, loss and converter is written on.

`reference` specifies each one in plain PyTorch, `cpu` holds the Numba forms, `cuda` the Triton
ones, and `dispatch` picks among them. Primitives trust their arguments:
`pyg_merge.graph` checks them first.

Throughout, `pairs` is an int64 [2, E] list of undirected edges. It is *canonical* if it has each
edge once, with the smaller node first, in sorted order.
"""

from . import forks as forks
from .dense import closure, max_times
from .dispatch import primitive
from .distances import distance_scores, euclidean
from .entropy import cross_entropy, region_entropy
from .linear import linear_relu, row_mean
from .matrices import dense_pairs, raise_equality, symmetrize
from .means import neighbor_mean, segment_mean
from .reference import basins as watershed
from .reference import choices, edges, forests, selection
from .reference.chunks import chunks
from .reference.entropy import EPSILON, region_pairs
from .reference.pages import ones
from .scores import boundary_scores, pair_scores
from .vectors import flatnonzero, pick

undirected = primitive(edges.undirected)
directed = primitive(edges.directed)
quotient = primitive(edges.quotient)
overlap = primitive(edges.overlap)
select_edges = primitive(selection.select_edges)
components = primitive(forests.components)
spanning_forest = primitive(forests.spanning_forest)
dendrogram = primitive(forests.dendrogram)
ranking = primitive(selection.ranking)
join_effects = primitive(choices.join_effects)
softmax_gradient = primitive(choices.softmax_gradient)
basins = primitive(watershed.basins)
grid_contacts = primitive(watershed.grid_contacts)
label_means = primitive(watershed.label_means)

__all__ = [
    "EPSILON",
    "basins",
    "boundary_scores",
    "chunks",
    "closure",
    "components",
    "cross_entropy",
    "dendrogram",
    "dense_pairs",
    "directed",
    "distance_scores",
    "euclidean",
    "flatnonzero",
    "grid_contacts",
    "join_effects",
    "label_means",
    "linear_relu",
    "max_times",
    "neighbor_mean",
    "ones",
    "overlap",
    "pair_scores",
    "pick",
    "quotient",
    "raise_equality",
    "ranking",
    "region_entropy",
    "region_pairs",
    "row_mean",
    "segment_mean",
    "select_edges",
    "softmax_gradient",
    "spanning_forest",
    "symmetrize",
    "undirected",
]
