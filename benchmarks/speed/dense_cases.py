"""The dense layers, their loss and `sparsify`, beside their peers."""

from argparse import Namespace
from collections.abc import Callable, Iterator

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn
from torch_geometric.nn import DenseSAGEConv
from torch_geometric.utils import (
    coalesce,
    dense_to_sparse,
    remove_self_loops,
    scatter,
    to_scipy_sparse_matrix,
)
from tropical_gemm.pytorch import tropical_maxmul_matmul_batched

from benchmarks.speed import inputs
from benchmarks.speed.measure import Case, Work
from benchmarks.transcription import BroadcastMerge
from pyg_merge import (
    DenseMergeConv,
    DenseSAGEAggregate,
    MergeSequential,
    equality_loss,
    ops,
    sparsify,
)
from pyg_merge.datasets import Rectangles


def images(count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
    x, adj, y = Rectangles(count, side, seed=3).dense()
    return inputs.encode(x.flatten(0, 1)).view_as(x).requires_grad_(), adj, y


def three_merges(mode: str) -> MergeSequential:
    scorers = (inputs.trained_pool().scorer for _ in range(3))
    return MergeSequential(*(DenseMergeConv(32, coalesce=mode, scorer=s) for s in scorers))


def training_step(model: MergeSequential, x: Tensor, adj: Tensor, y: Tensor) -> Work:
    return lambda: equality_loss(model(x, adj).eq, y, adj).backward()


def broadcast_step(x: Tensor, adj: Tensor, y: Tensor | None = None) -> Work:
    layers = [BroadcastMerge(32) for _ in range(3)]

    @torch.set_grad_enabled(y is not None)
    def work() -> None:
        state = x, adj[None], torch.eye(len(adj))[None]
        for layer in layers:
            state = layer(*state)
        if y is not None:
            target = (y[:, :, None] == y[:, None]).float()
            nn.functional.binary_cross_entropy(state[2].clamp(0, 1), target).backward()

    return work


def training(args: Namespace) -> Iterator[Case]:
    for side in (args.dense_side // 2, args.dense_side):
        batch = images(32, side)
        peers = {"broadcast transcription": broadcast_step(*batch)}
        for mode in ("exact", "paper"):
            name = f"Dense step, three {mode} merges, 32 of {side}×{side}"
            yield Case(name, training_step(three_merges(mode), *batch), peers)
    side = 2 * args.dense_side
    for mode in ("exact", "paper"):
        name = f"Dense step, three {mode} merges, 8 of {side}×{side}"
        yield Case(name, training_step(three_merges(mode), *images(8, side)), {})


def products(args: Namespace) -> Iterator[Case]:
    def run(product: Callable[[Tensor, Tensor], Tensor], factors: list[list[Tensor]]) -> Work:
        return lambda: [torch.autograd.grad(product(a, b), (a, b), a) for a, b in factors]

    for side in (args.dense_side // 2, args.dense_side):
        states = three_merges("paper").trace(*images(32, side)[:2])
        factors = [[m.detach().requires_grad_() for m in (s.eq, s.adj)] for s in states]
        peers = {"tropical-gemm": run(tropical_maxmul_matmul_batched, factors)}
        name = f"Max-times with backward, E∘A after each merge, 32 of {side}×{side}"
        yield Case(name, run(ops.max_times, factors), peers)


def other_dense(args: Namespace) -> Iterator[Case]:
    x, adj, _ = images(32, args.dense_side)
    state = [t.detach() for t in three_merges("exact")(x, adj)]
    shape = f"32 of {args.dense_side}×{args.dense_side}"
    model, peer = torch.no_grad()(three_merges("exact").forward), broadcast_step(x, adj)
    name = f"Dense inference, three exact merges, {shape}"
    yield Case(name, lambda: model(x, adj), {"broadcast transcription": peer})

    def by_scipy() -> tuple[Tensor, Tensor]:
        links, edges = (dense_to_sparse(m > 0.5)[0] for m in (state[2], state[1]))
        cluster = torch.from_numpy(connected_components(to_scipy_sparse_matrix(links))[1]).long()
        pooled = scatter(state[0].flatten(0, 1), cluster, reduce="mean")
        return pooled, coalesce(remove_self_loops(cluster[edges])[0])

    yield Case(f"sparsify, {shape}", lambda: sparsify(*state), {"PyG and SciPy": by_scipy})

    def convolve(layer: nn.Module) -> Work:
        return lambda: layer(x, state[1]).sum().backward()

    peers = {"DenseSAGEConv": convolve(DenseSAGEConv(32, 32))}
    yield Case(
        f"DenseSAGEAggregate with backward, {shape}", convolve(DenseSAGEAggregate(32, 32)), peers
    )
