"""The losses with their backward passes, beside the same losses written with SciPy and PyTorch."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

from benchmarks.speed import dense_cases, inputs
from benchmarks.speed.measure import Case
from pyg_merge import MergeInfo, equality_loss, merge_loss, paper_loss, task_merge_loss


def pieces(y: Tensor, u: Tensor, v: Tensor) -> np.ndarray:
    same = y[u] == y[v]
    links = coo_array(
        (np.ones(int(same.sum())), (u[same].numpy(), v[same].numpy())), shape=(len(y), len(y))
    )
    return connected_components(links, directed=False)[1]


def scipy_merge_loss(info: MergeInfo, y: Tensor) -> Tensor:
    nodes = np.arange(len(y))
    table = coo_array((np.ones(len(y), "f"), (nodes, pieces(y, *info._record.pairs)))).tocsr()
    targets = []
    for step in info._record.steps:
        (u, v), cluster, size = step.pairs.numpy(), step.partition.cluster, step.size.numpy()
        targets.append(table[u].multiply(table[v]).sum(1) / (size[u] * size[v]))
        merge = coo_array((np.ones(len(size), "f"), (cluster.numpy(), nodes[: len(size)])))
        table = merge.tocsr() @ table
    target = torch.from_numpy(np.concatenate(targets, dtype="f")).clamp(max=1)
    return binary_cross_entropy(torch.cat([step.score for step in info._record.steps]), target)


def scipy_equality_loss(eq: Tensor, y: Tensor, adj: Tensor) -> Tensor:
    graphs, n = y.shape
    pairs = (adj.nonzero().T[:, None] + n * torch.arange(graphs)[:, None]).flatten(1)
    region = torch.from_numpy(pieces(y.flatten(), *pairs)).view(y.shape)
    target = (region[:, :, None] == region[:, None]).float()
    return binary_cross_entropy(eq, target, reduction="sum") / (graphs * n * (n - 1))


def losses(args: Namespace) -> Iterator[Case]:
    data = inputs.grid(args.side)
    with torch.no_grad():
        info = inputs.trained_pool()(data.x, data.edge_index).info
    for step in info._record.steps:
        step.score.requires_grad_()
    torch.testing.assert_close(
        merge_loss(info, data.y), scipy_merge_loss(info, data.y), rtol=1e-2, atol=0
    )
    peers = {"SciPy and PyTorch": lambda: scipy_merge_loss(info, data.y).backward()}
    shape = f"with backward, {args.side}² grid"
    yield Case(f"merge_loss {shape}", lambda: merge_loss(info, data.y).backward(), peers)
    yield Case(
        f"task_merge_loss {shape}",
        lambda: task_merge_loss(info, data.x, data.classes).backward(),
        {},
    )

    x, adj, y = dense_cases.images(32, args.dense_side)
    _, merged, eq = (t.detach().requires_grad_() for t in dense_cases.three_merges("exact")(x, adj))
    peers = {"SciPy and PyTorch": lambda: scipy_equality_loss(eq, y, adj).backward()}
    shape = f"with backward, 32 of {args.dense_side}×{args.dense_side}"
    yield Case(f"equality_loss {shape}", lambda: equality_loss(eq, y, adj).backward(), peers)
    yield Case(f"paper_loss {shape}", lambda: paper_loss(eq, merged, y, adj).backward(), {})
