"""From a dense state to a sparse one."""

import torch
from torch import Tensor

from .. import ops
from ..ops import flatnonzero
from .checks import check_threshold
from .dense import above, read_dense, read_matrix
from .info import SparseState
from .partition import Partition
from .sparse import SparseInput


@torch.compiler.disable
def sparsify(
    x: Tensor, adj: Tensor, eq: Tensor, mask: Tensor | None = None, threshold: float = 0.5
) -> SparseState:
    """Turn a dense state into a sparse one, with a node per component of `eq > threshold`.

    The original nodes are the real ones, graph by graph, in the order of `x[mask]`.
    `info.edge_size` counts the entries of `adj`. A merged `adj` joins all the nodes of two
    neighbouring clusters, so for true boundary lengths pass the model's input adjacency: with
    `coalesce="exact"` it gives the same edges.

    >>> eq = torch.tensor([[1, .9, .2], [.9, 1, .2], [.2, .2, 1]])
    >>> state = sparsify(torch.tensor([[1.], [3.], [8.]]), torch.ones(3, 3), eq)
    >>> state.x.flatten(), state.info.labels
    (tensor([2., 8.]), tensor([0, 0, 1]))
    """
    check_threshold(threshold)
    x, adj, mask = read_dense(x, adj, mask)
    eq = read_matrix("eq", eq, x, mask)
    real = x.new_ones(x.shape[:2], dtype=torch.bool) if mask is None else mask
    node = real.flatten().cumsum(0) - 1
    edges, links = (node[ops.dense_pairs(above(m, threshold).float())] for m in (adj, eq))
    source = SparseInput.read(x[real], edges, flatnonzero(real.flatten()) // max(x.size(1), 1))
    partition = Partition.connected(links, source.graph.num_nodes)
    return source.report(source.graph.contract(partition), partition)
