"""Small runs that together use every layer, loss and converter.

Each takes a device, prepares its inputs there, and returns the run. A run returns its results,
gradients included.
"""

import torch
from torch.nn import Linear
from torch_geometric.data import Data

import pyg_merge as pm

SHAPE, NODES, CHANNELS = (3, 5), 15, 4


def image(device, *batch):
    """Features, and region ids with an unlabelled node."""
    generator = torch.Generator().manual_seed(1)
    y = torch.randint(3, (*batch, NODES), generator=generator)
    y[..., 4] = -1
    x = torch.randn(*y.shape, CHANNELS, generator=generator) + y[..., None]
    return x.to(device).requires_grad_(), y.to(device)


def gradients(loss, x, *modules):
    return [loss, *torch.autograd.grad(loss, [x, *(p for m in modules for p in m.parameters())])]


def dense_training(device, coalesce="exact"):
    x, y = image(device, 2)
    mask = torch.arange(NODES, device=device) < torch.tensor([[NODES], [11]], device=device)
    model = pm.MergeSequential(
        pm.DenseMergeConv(CHANNELS, 7, coalesce),
        pm.DenseSAGEAggregate(CHANNELS, 6),
        Linear(6, 3),
        pm.DenseMergeConv(3, 7, coalesce),
    ).to(device)

    def run():
        adj = pm.grid_adjacency(SHAPE, device=device)
        state = model(x, adj, mask)
        loss = pm.equality_loss(state.eq, y, adj, mask) + state.x.mean() + state.adj.mean()
        return [*state, *gradients(loss, x, model)]

    return run


def paper_training(device):
    return dense_training(device, "paper")


def sparse_training(device):
    x, y = image(device)
    edge_index = pm.grid_edge_index(SHAPE, device=device)
    edge_attr = torch.rand(edge_index.size(1), 2).to(device)
    pool = pm.MergePooling(CHANNELS, 7)
    model = pm.SparseSequential(
        pool,
        pm.SAGEAggregate(CHANNELS, 3),
        pm.MergePooling(3, rounds=None, scorer=pm.BoundaryScorer(3, 2), max_size=9),
    ).to(device)

    def run():
        out, edges, batch, info = model(x, edge_index, torch.zeros_like(y), None, edge_attr)
        loss = pm.merge_loss(info, torch.stack([y, y // 2]), 0.5) + pm.task_merge_loss(info, x, y)
        loss = loss + pool.unpool(out, info, None)[0].mean() + out.mean()
        return [out, edges, batch, info.labels, info.edge_attr, *gradients(loss, x, model)]

    return run


def pooling_by_ratio(device):
    x, y = image(device)
    pool = pm.MergePooling(CHANNELS, 7, ratio=0.3, reduce="sum").to(device)

    def run():
        pairs = torch.cat([pm.grid_pairs((1, 5), device=device) + k for k in (0, 5, 10)], dim=1)
        out, _, batch, info = pool(x, pairs, torch.arange(NODES, device=device) // 5)
        loss = (pool.unpool(out, info)[0] * y[:, None]).mean()
        return [out, batch, info.labels, *gradients(loss, x, pool)]

    return run


def directed_edge_data(device):
    x, y = image(device)
    edge_index = pm.grid_edge_index(SHAPE, device=device)[:, 5:]
    nodes = torch.arange(NODES, device=device)

    def run():
        offset = x[edge_index[0]] - x[edge_index[1]]
        data = offset, offset[:, 0].abs()
        state = pm.contract(x, edge_index, nodes // 2, None, None, *data, directed=True)
        info = pm.contract(*state[:2], y[:8], info=state.info, directed=True).info
        results = [info.edge_attr, info.edge_weight, state.info.pool(x, "max")]
        return [*results, info.edge_size, *gradients(sum(r.square().sum() for r in results), x)]

    return run


def conversion(device):
    x, y = image(device)
    model = pm.MergeSequential(pm.DenseMergeConv(CHANNELS, 7)).to(device)
    coarsen = pm.Coarsen(pm.to_sparse(model, linkage="best"))

    def run():
        data = pm.image_to_graph(x.detach().view(*SHAPE, -1), y.view(SHAPE))
        coarse = coarsen(Data(data.x, data.edge_index, y=data.y))
        state = pm.sparsify(*model(x, pm.grid_adjacency(SHAPE, device=device)))
        given = pm.contract(x, data.edge_index, y)
        return [coarse.x, coarse.edge_index, coarse.y, *state[:3], *given[:3]]

    return run


def hierarchy(device):
    x, _ = image(device)
    pool = pm.MergePooling(CHANNELS, 7, "absorb").to(device)

    def run():
        tree = pool.hierarchy(x, pm.grid_pairs(SHAPE, device=device))
        return [tree.scores, tree.cut(), tree.cut(num_segments=3, min_size=2)]

    return run


WORKLOADS = [
    dense_training,
    paper_training,
    sparse_training,
    pooling_by_ratio,
    directed_edge_data,
    conversion,
    hierarchy,
]
