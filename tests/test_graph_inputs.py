"""Untidy graphs give the clean graph's result, and wrong ones a clear error."""

from functools import partial

import pytest
import torch
from hypothesis import given
from torch import nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.nn import DenseSAGEConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_merge import (
    BoundaryScorer,
    DenseMergeConv,
    DenseSAGEAggregate,
    MergePooling,
    MergeSequential,
    SAGEAggregate,
    SparseSequential,
    equality_loss,
    grid_adjacency,
    grid_pairs,
    merge_loss,
    sparsify,
    to_adj_t,
    to_sparse,
)
from tests.support import (
    Closeness,
    path,
    random_dense,
    random_graph,
    renumber,
    scramble,
    seeds,
    to_edges,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
MODES = pytest.mark.parametrize("coalesce", ["exact", "paper"])


def sparse_model(device):
    torch.manual_seed(0)
    pools = MergePooling(5, ratio=0.7), MergePooling(5, max_size=6, scorer=BoundaryScorer(5))
    return scramble(SparseSequential(pools[0], SAGEAggregate(5, 5), pools[1])).to(device)


def dense_model(device, coalesce="exact"):
    torch.manual_seed(0)
    first, second = (DenseMergeConv(4, coalesce=coalesce) for _ in range(2))
    layers = first, nn.BatchNorm1d(4), DenseSAGEAggregate(4, 4), second
    return scramble(MergeSequential(*layers)).to(device)


def outputs(state):
    return *state[:3], state.info.labels, state.info.size, state.info.edge_size


def coo(edges):
    return torch.sparse_coo_tensor(edges.flip(0), torch.ones_like(edges[0]).float(), (20, 20))


EDGE_FORMS = {
    "upward": lambda e: e[:, e[0] < e[1]],
    "downward": lambda e: e[:, e[0] > e[1]],
    "repeats": lambda e: torch.cat([e, e[:, :9]], dim=1),
    "loops": lambda e: torch.cat([e[:1].expand(2, -1), e], dim=1),
    "shuffled": lambda e: e[:, torch.randperm(e.size(1))],
    "int32": lambda e: e.int(),
    "strided": lambda e: e.T.contiguous().T,
    "EdgeIndex": lambda e: EdgeIndex(e, sparse_size=(20, 20), sort_order="row"),
    "int32 EdgeIndex": lambda e: EdgeIndex(e.int()[:, e[0] > e[1]]),
    "coo": coo,
    "uncoalesced": lambda e: coo(torch.cat([e.flip(1), e[:1].expand(2, -1), e[:, :9]], dim=1)),
    "csr": lambda e: coo(e).to_sparse_csr(),
    "csc": lambda e: coo(e).to_sparse_csc(),
}


@pytest.mark.parametrize("form", EDGE_FORMS)
def test_edge_forms(form, device):
    x, edge_index = random_graph(0, device=device)
    model = sparse_model(device)
    untidy = model(x.T.contiguous().T, EDGE_FORMS[form](edge_index), x.new_zeros(20).int())
    assert_close(outputs(untidy), outputs(model(x, edge_index)))
    assert 1 < len(untidy.x) < 20


@pytest.mark.skipif(not WITH_TORCH_SPARSE, reason="`make test-oldest` has torch-sparse")
def test_sparse_tensor_in_and_out(device):
    from torch_geometric.nn import SAGEConv

    x, edge_index = random_graph(0, device=device)
    model, conv = sparse_model(device), SAGEConv(5, 2).to(device)
    state = model(x, SparseTensor.from_edge_index(edge_index, sparse_sizes=(20, 20)))
    assert_close(outputs(state), outputs(model(x, edge_index)))
    adj_t = to_adj_t(state.edge_index, len(state.x))
    assert_close(conv(state.x, adj_t), conv(state.x, state.edge_index))


@MODES
@pytest.mark.parametrize(
    "form",
    [
        torch.triu,
        lambda a: a * 3,
        lambda a: a + torch.eye(9).to(a) * 0.3,
        torch.Tensor.bool,
        torch.Tensor.long,
        torch.Tensor.double,
        lambda a: a.mT,
    ],
)
def test_adjacency_forms(form, coalesce, device):
    x, adj, mask = random_dense(0, device=device)
    model = dense_model(device, coalesce)
    assert_close(model(x.mT.contiguous().mT, form(adj), mask.float()), model(x, adj, mask))


@MODES
def test_dense_broadcasting(coalesce, device):
    x, adj, mask = random_dense(0, device=device)
    model = dense_model(device, coalesce).eval()
    assert_close(model(x[0], adj[0], mask[0]), model(x[:1], adj[:1], mask[:1]))
    for shared in (adj[0], adj[:1]):
        assert_close(model(x, shared), model(x, adj[:1].repeat(3, 1, 1)))
        assert_close(model(x, shared, mask), model(x, adj[:1].repeat(3, 1, 1), mask))
    assert_close(model(x[0], adj), model(x[:1].repeat(3, 1, 1), adj))


@MODES
def test_masked_rows_have_no_effect(coalesce, device):
    x, adj, mask = random_dense(0, device=device)
    mask[1] = False
    y, real = torch.randint(2, (3, 9), device=device), mask[:, :, None] & mask[:, None, :]

    def results(filler):
        model, features = dense_model(device, coalesce), x.masked_fill(~mask[..., None], filler)
        untidy = adj.masked_fill(~real, filler)
        state = model(features.requires_grad_(), untidy, mask)
        loss = equality_loss(state.eq, y, untidy, mask) + state.x.sum()
        grads = torch.autograd.grad(loss, [features, *model.parameters()])
        return state, loss, grads, model[1].running_var

    expected = results(0)
    for filler in (torch.nan, -torch.inf, 7):
        assert_close(results(filler), expected)
    assert not any(t[~mask].any() for t in expected[0])


@MODES
def test_a_padded_graph_equals_the_graph_alone(coalesce, device):
    x, adj, mask = random_dense(0, device=device)
    model, real = dense_model(device, coalesce).eval(), mask[2]
    batched, alone = model(x, adj, mask), model(x[2, real], adj[2, real][:, real])
    assert_close((batched.x[2, real], batched.eq[2, real][:, real]), (alone.x[0], alone.eq[0]))


@pytest.mark.parametrize("num_nodes", [0, 1, 6])
def test_no_edges(num_nodes, device):
    x = torch.randn(num_nodes, 4, device=device, requires_grad=True)
    y = torch.zeros(num_nodes, dtype=torch.long, device=device)
    pool = MergePooling(4, rounds=None).to(device)
    state = pool(x, path(0, device))
    assert torch.equal(state.x, x) and state.edge_index.shape == (2, 0)
    assert state.x.data_ptr() != x.data_ptr() or num_nodes == 0
    results = [(pool, state.x.sum() + merge_loss(state.info, y))]
    for coalesce in ("exact", "paper"):
        conv, adj = DenseMergeConv(4, coalesce=coalesce).to(device), x.new_zeros(len(x), len(x))
        out = conv(x, adj)
        assert torch.equal(out.x[0], x) and torch.equal(sparsify(*out).x, x)
        results.append((conv, out.x.sum() + equality_loss(out.eq, y, adj)))
    for layer, loss in results:
        dx, *dweights = torch.autograd.grad(loss, [x, *layer.parameters()])
        assert (dx == 1).all() and not any(grad.any() for grad in dweights)


def test_no_graphs_and_no_real_nodes(device):
    x, adj, mask = random_dense(0, device=device)
    model = dense_model(device)
    assert model(x[:0], adj[:0], mask[:0]).eq.shape == (0, 9, 9)
    assert len(sparsify(*model(x, adj, mask & False), mask & False).x) == 0
    assert len(sparse_model(device)(x.new_zeros(0, 5), path(0, device)).x) == 0


def test_isolated_nodes_empty_graphs_and_full_collapse(device):
    x, batch = torch.ones(6, 1, device=device), torch.tensor([0, 0, 0, 3, 3, 5], device=device)
    edge_index = torch.tensor([[0, 1, 3], [1, 2, 4]], device=device)
    pool = MergePooling(1, scorer=Closeness())
    state = pool(*pool(x, edge_index, batch))
    assert (state.batch.tolist(), state.info.size.tolist()) == ([0, 3, 5], [3, 2, 1])
    assert state.x.flatten().tolist() == [1, 1, 1]


@MODES
def test_dense_isolated_nodes_and_full_collapse(coalesce, device):
    x = torch.tensor([[2.0], [2], [2], [2], [5]], device=device, requires_grad=True)
    adj = torch.block_diag(torch.ones(3, 3), torch.zeros(2, 2)).to(device)
    conv = DenseMergeConv(1, coalesce=coalesce, scorer=Closeness())
    state = MergeSequential(conv, conv)(x, adj)
    assert torch.equal(state.eq[0], adj.maximum(torch.eye(5, device=device)))
    assert_close(state.x[0], x)
    assert_close(torch.autograd.grad(state.x.sum(), x)[0], torch.ones_like(x))


@given(seeds)
def test_permuted_nodes_with_tied_scores(device, seed):
    torch.manual_seed(seed)
    x, order = torch.randn(3, 5)[torch.randint(3, (30,))].to(device), torch.randperm(30).to(device)
    adj = grid_adjacency((5, 6), device=device)
    graphs = (x, adj), (x[order], adj[order][:, order])
    for linkage in ("best", "absorb", "all"):
        pool = scramble(MergePooling(5, linkage=linkage, threshold=0.3)).to(device)
        labels, permuted = (pool(x, adj.nonzero().T).info.labels for x, adj in graphs)
        assert renumber(labels[order]) == permuted.tolist()
    for coalesce in ("exact", "paper"):
        conv = DenseMergeConv(5, coalesce=coalesce, scorer=pool.scorer)
        state, permuted = (conv(*graph) for graph in graphs)
        assert torch.equal(state.eq[0, order][:, order], permuted.eq[0])
        assert_close(state.x[0, order], permuted.x[0])


@given(seeds)
def test_permuted_nodes_and_unsorted_batches(device, seed):
    (x, edge_index), (other, more) = (random_graph(seed + i, device=device) for i in range(2))
    model, order = sparse_model(device), torch.randperm(40).to(device)
    both = torch.cat([x, other])[order], order.argsort()[torch.cat([edge_index, more + 20], dim=1)]
    state = model(*both, order // 20)
    assert (
        renumber(state.info.labels[order.argsort()][:20])
        == model(x, edge_index).info.labels.tolist()
    )
    assert torch.equal(state.batch[state.info.labels], order // 20)


@pytest.mark.parametrize("boundary", [False, True])
def test_a_flat_image_merges_at_once(boundary, device):
    pool = MergePooling(3, threshold=0.5, scorer=BoundaryScorer(3) if boundary else None).to(device)
    x = torch.tensor([0.1, 0.7, 0.3], device=device).repeat(37 * 41, 1)
    assert len(pool(x, grid_pairs((37, 41), device=device)).x) == 1


class LinearScorer(nn.Linear):
    def forward(self, x, pairs, context):
        return super().forward(x[pairs[0]] * x[pairs[1]]).sigmoid()[:, 0]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("user", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_features_keep_their_dtype_and_scores_are_wide(dtype, user, autocast, device):
    x, edge_index = random_graph(0, 300, device=device)
    x, pool = x.to(dtype), MergePooling(5, rounds=2, scorer=LinearScorer(5, 1) if user else None)
    pool.to(device, dtype)
    conv = DenseMergeConv(5, scorer=pool.scorer)
    adj = torch.ones(8, 8, device=device)
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=autocast):
        state, dense = pool(x, edge_index, edge_attr=x[edge_index[0]]), conv(x[:8], adj)
        loss = merge_loss(state.info, torch.arange(300, device=device))
    (loss + state.x.sum() + dense.x.sum()).backward()
    assert state.x.dtype == dense.x.dtype == state.info.edge_attr.dtype == dtype
    assert all(weight.grad.dtype == dtype for weight in pool.parameters())
    wide = torch.promote_types(dtype, torch.float32)
    pool.to(wide)
    again = pool(x.to(wide), edge_index, edge_attr=x[edge_index[0]].to(wide))
    assert torch.equal(state.info.labels, again.info.labels)
    assert torch.equal(dense.eq, conv(x[:8].to(wide), adj).eq)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_stacks_keep_the_dtype(dtype, device):
    x, adj, mask = random_dense(0, device=device)
    layers = DenseMergeConv(4), DenseSAGEAggregate(4, 4), DenseSAGEConv(4, 4), DenseMergeConv(4)
    model = MergeSequential(*layers).to(device, dtype)
    dense = model(x.to(dtype), adj, mask)
    sparse = to_sparse(model)(x[mask].to(dtype), *to_edges(adj, mask))
    assert dense.x.dtype == sparse.x.dtype == sparsify(*dense, mask).x.dtype == dtype
    assert dense.eq.dtype == dense.adj.dtype == torch.promote_types(dtype, torch.float32)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_means_cover_large_clusters(dtype, device):
    """The sums, and the sparse count, are past float16's range and bfloat16's precision."""
    x, star = torch.full((70_001, 1), 300, dtype=dtype, device=device), path(70_001, device)
    star[0] = 0
    state = MergePooling(1, scorer=Closeness())(x, star)
    assert (state.x.tolist(), state.info.size.tolist()) == ([[300]], [70_001])
    conv, adj = DenseMergeConv(1, scorer=Closeness()), x.new_ones(301, 301)
    assert (conv(x[:301], adj).x == 300).all()
    aggregate = SAGEAggregate(1, 8).to(x)
    assert_close(aggregate(x, star)[:1], aggregate(x[:1], path(0, device)))


def changed(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


SPARSE_FAULTS = {
    "negative index -1": lambda x, e: {"edge_index": changed(e, (1, 3), -1)},
    "index 20, but `x` has 20 nodes": lambda x, e: {"edge_index": changed(e, (0, 0), 20)},
    r"`edge_index` must have shape \[2, edges\]": lambda x, e: {"edge_index": e.T},
    "`edge_index` must hold integers": lambda x, e: {"edge_index": e.float()},
    "`edge_index` must be a tensor": lambda x, e: {"edge_index": e.tolist()},
    "`edge_index` is on meta": lambda x, e: {"edge_index": e.to("meta")},
    "`adj_t` has shape": lambda x, e: {"x": x[:19], "edge_index": coo(e)},
    "at most 2147483644": lambda x, e: {"edge_index": e[:, :1].expand(2, 2**31)},
    r"`x` must have shape \[nodes, channels\]": lambda x, e: {"x": x[None]},
    "`x` must be a dense tensor": lambda x, e: {"x": x.to_sparse()},
    "`x` must be floating": lambda x, e: {"x": x.long()},
    "`x` has 3 channels": lambda x, e: {"x": x[:, :3]},
    "`x` has NaN": lambda x, e: {"x": changed(x, (4, 1), torch.nan)},
    "`x` has NaN or infinite": lambda x, e: {"x": changed(x, (19, 4), -torch.inf)},
    "between two graphs": lambda x, e: {"batch": torch.arange(20).to(e)},
    "`batch` must have shape": lambda x, e: {"batch": e[0]},
    "`batch` is on meta": lambda x, e: {"batch": e.new_zeros(20, device="meta")},
    "`batch` must hold integers": lambda x, e: {"batch": x[:, 0]},
    "negative graph id": lambda x, e: {"batch": e.new_full((20,), -1)},
    "`edge_attr` must have shape": lambda x, e: {"edge_attr": x},
    "`edge_attr` has NaN": lambda x, e: {"edge_attr": e[0] * torch.nan},
    "edge features go in `edge_attr`": lambda x, e: {"info": x},
    "`info` describes": lambda x, e: {"info": MergePooling(5).to(x)(x, e).info},
}


@pytest.mark.parametrize("message", SPARSE_FAULTS)
def test_sparse_faults(message, device):
    x, edge_index = random_graph(0, device=device)
    arguments = {"x": x, "edge_index": edge_index} | SPARSE_FAULTS[message](x, edge_index)
    layers = [MergePooling(5)] + [SAGEAggregate(5, 2)] * arguments.keys().isdisjoint(
        {"batch", "edge_attr"}
    )
    for layer in layers:
        with pytest.raises((ValueError, TypeError), match=message):
            layer.to(device)(**arguments)


DENSE_FAULTS = {
    "`adj` has negative": lambda x, a: {"adj": changed(a, (0, 1, 2), -1)},
    "`adj` has negative or NaN": lambda x, a: {"adj": changed(a, (2, 1, 2), torch.nan)},
    "`adj` must have shape": lambda x, a: {"adj": a[:, :8]},
    r"not \[2, 9, 9\]": lambda x, a: {"adj": a[:2]},
    "`adj` is on meta": lambda x, a: {"adj": a.to("meta")},
    "`mask` must have shape": lambda x, a: {"mask": a[0]},
    "`mask` is on meta": lambda x, a: {"mask": a[:, 0].to("meta")},
    "`adj` must be a tensor": lambda x, a: {"adj": a.tolist()},
    "`x` must be floating": lambda x, a: {"x": x.long()},
    "`x` must have shape": lambda x, a: {"x": x[None]},
    "`x` has NaN": lambda x, a: {"x": changed(x, (0, 0, 0), torch.inf)},
    "`x` has 3 channels": lambda x, a: {"x": x[..., :3]},
    "Use MergePooling": lambda x, a: {"x": x[:1, :1].expand(4096, 30_000, 4)},
    "at most 32767 nodes": lambda x, a: {"x": x[:1, :1].expand(1, 2**15, 4)},
}


@pytest.mark.parametrize("message", DENSE_FAULTS)
def test_dense_faults(message, device):
    x, adj, _ = random_dense(0, device=device)
    layers = DenseMergeConv(4), DenseSAGEAggregate(4, 2), MergeSequential(DenseSAGEConv(4, 2))
    calls = [layer.to(device) for layer in layers]
    calls += [partial(sparsify, eq=adj)] * ("channels" not in message)
    for call in calls:
        with pytest.raises((ValueError, TypeError), match=message):
            call(**{"x": x, "adj": adj} | DENSE_FAULTS[message](x, adj))


def test_a_wrong_eq_is_refused(device):
    x, adj, _ = random_dense(0, device=device)
    for call in (DenseMergeConv(4).to(device), sparsify):
        for eq in (adj[:, :8], -adj, adj * torch.nan, adj.to("meta")):
            with pytest.raises(ValueError, match="`eq`"):
                call(x, adj, eq=eq)


def test_a_layer_on_another_device_is_refused(device):
    sparse, dense = random_graph(0, channels=4, device=device), random_dense(0, device=device)
    for layer in (
        MergePooling(4),
        SAGEAggregate(4, 2),
        DenseMergeConv(4),
        DenseSAGEAggregate(4, 2),
    ):
        inputs = sparse if isinstance(layer, MergePooling | SAGEAggregate) else dense
        with pytest.raises(ValueError, match=r"`x` is on .* meta"):
            layer.to("meta")(*inputs)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda s: s * torch.nan, "NaN"),
        (lambda s: s + 1, "outside"),
        (lambda s: s[:, None], "shape"),
    ],
)
def test_scorer_faults(result, message, device):
    scorer = Closeness()
    scorer.register_forward_hook(lambda module, inputs, score: result(score))
    with pytest.raises(ValueError, match=message):
        MergePooling(5, scorer=scorer)(*random_graph(0, device=device))
    with pytest.raises(ValueError, match=message):
        DenseMergeConv(4, scorer=scorer)(*random_dense(0, device=device))


def test_missing_or_wrong_edge_features(device):
    x, edge_index = random_graph(0, device=device)
    pool = MergePooling(5, scorer=BoundaryScorer(5, 2)).to(device)
    with pytest.raises(ValueError, match="`edge_attr` is missing"):
        pool(x, edge_index)
    with pytest.raises(ValueError, match="`edge_attr` has 5 channels"):
        pool(x, edge_index, edge_attr=x[edge_index[0]])
