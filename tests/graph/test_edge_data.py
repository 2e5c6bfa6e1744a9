from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import EdgePooling, GCNConv
from torch_geometric.transforms import Cartesian
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_merge import MergePooling, contract, grid_edge_index, grid_pairs, to_adj_t
from tests.cuda.tracing import trace
from tests.support import Closeness, EdgeValue, path, random_graph, random_pairs, seeds

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
DIRECTED = pytest.mark.parametrize("directed", [False, True])


def by_loops(edge_index, attr, weight, labels, directed):
    """The output's `edge_index`, `edge_size`, `edge_attr` and `edge_weight`."""
    columns, between, labels = defaultdict(list), defaultdict(list), labels.tolist()
    for column, (u, v) in enumerate(edge_index.T.tolist()):
        columns[u, v].append(column)
    if not directed:
        columns = {(v, u): listed for (u, v), listed in columns.items()} | columns
    for (u, v), listed in columns.items():
        if labels[u] != labels[v]:
            between[labels[u], labels[v]].append(listed)
    groups = [between[key] for key in sorted(between)]
    behind = [[column for listed in g for column in listed] for g in groups]
    attrs = [(weight[own] @ attr[own] / weight[own].sum()).tolist() for own in behind]
    return (
        edge_index.new_tensor(sorted(between)).view(-1, 2).T,
        edge_index.new_tensor([len(group) for group in groups]),
        attr.new_tensor(attrs).view(-1, *attr.shape[1:]),
        weight.new_tensor([sum(weight[listed].sum().item() for listed in g) for g in groups]),
    )


def edge_data(state):
    return state.edge_index, state.info.edge_size, state.info.edge_attr, state.info.edge_weight


def untidy(seed, device, count=40, dtype=torch.float32):
    """12 nodes, whose edges have repeats, self loops, and one direction or both."""
    torch.manual_seed(seed)
    floats = torch.randn(12, 1), torch.randn(count, 2), torch.rand(count)
    x, attr, weight = (tensor.to(device, dtype) for tensor in floats)
    return x, torch.randint(12, (2, count)).to(device), attr, weight


def halves(x):
    return torch.arange(len(x), device=x.device) // 2


@DIRECTED
@given(seeds, st.sampled_from([0, 1, 10, 60]), st.booleans())
def test_stacks_pool_the_original_edges(device, directed, seed, count, canonical):
    x, edge_index, attr, weight = untidy(seed, device, count)
    if canonical:
        edge_index = random_pairs(12, device=device)[:, :count]
        attr, weight = attr[: edge_index.size(1)], weight[: edge_index.size(1)]
    state, given = (x, edge_index, None, None), (attr, weight)
    for clusters in (12, 6, 3):
        cluster = torch.randint(clusters, (len(state[0]),)).to(device)
        state, given = contract(*state[:2], cluster, *state[2:], *given, directed=directed), ()
        expected = by_loops(edge_index, attr, weight, state.info.labels, directed)
        assert_close(edge_data(state), expected)


@DIRECTED
def test_layers_carry_edge_data_through_many_rounds(directed, device):
    x, edge_index, attr, weight = untidy(0, device)
    settings = {"scorer": Closeness(), "threshold": 0.3, "rounds": 3, "gate": False}
    first, second = (MergePooling(1, max_size=n, directed=directed, **settings) for n in (3, 6))
    state = first(x, edge_index, None, None, attr, weight[:, None])
    plain = MergePooling(1, max_size=3, **settings)(x, edge_index)
    assert_close((state.x, state.info.labels), (plain.x, plain.info.labels))
    assert plain.info.edge_weight is None
    last = second(*state)
    assert 1 < len(last.x) < len(state.x) < 12
    assert_close(edge_data(last), by_loops(edge_index, attr, weight, last.info.labels, directed))


@pytest.mark.parametrize("directed", [(False, True), (True, False)])
def test_one_undirected_layer_makes_a_stack_undirected(directed, device):
    x, edge_index, attr, weight = untidy(0, device)
    nodes = torch.arange(12, device=device)
    x, edges, _, info = contract(
        x, edge_index, nodes, None, None, attr, weight, directed=directed[0]
    )
    state = contract(x, edges, halves(x), info=info, directed=directed[1])
    assert_close(edge_data(state), by_loops(edge_index, attr, weight, halves(x), False))


def test_one_direction_gives_the_weights_of_the_whole_graph(device):
    x, edge_index = random_graph(0, device=device)
    adj = torch.rand(20, 20, device=device)
    adj = (adj + adj.T) * torch.sparse_coo_tensor(
        edge_index, x.new_ones(edge_index.size(1)), (20, 20)
    )
    adj, cluster = adj.to_dense(), torch.arange(20, device=device) % 4
    assign = torch.eye(4, device=device)[cluster]
    expected = (assign.T @ adj @ assign).fill_diagonal_(0)
    conv = GCNConv(5, 2).to(device)
    upward = edge_index[:, edge_index[0] < edge_index[1]]
    for edges in (edge_index, upward, upward.flip(0)):
        out, pooled, _, info = contract(x, edges, cluster, edge_weight=adj[edges[0], edges[1]])
        assert_close(
            conv(out, pooled, info.edge_weight),
            conv(out, expected.nonzero().T, expected[expected > 0]),
        )
        assert_close(info.edge_weight, expected[expected > 0])


def test_relative_positions_keep_their_direction(device):
    pos = torch.cartesian_prod(torch.arange(2.0), torch.arange(4.0)).to(device)
    data = Cartesian(norm=False)(Data(edge_index=grid_edge_index((2, 4), device=device), pos=pos))
    info = contract(pos, data.edge_index, pos[:, 1].long() // 2, edge_attr=data.edge_attr).info
    assert info.edge_attr.tolist() == [[0, -1], [0, 1]]


@DIRECTED
def test_scorers_get_the_mean_of_both_directions(directed, device):
    seen, scorer = [], EdgeValue()
    scorer.register_forward_hook(lambda module, inputs, score: seen.append(score.tolist()))
    pool = MergePooling(1, scorer=scorer, threshold=0.9, rounds=1, directed=directed)
    x, edge_index = torch.zeros(3, 1, device=device), torch.tensor([[0, 1, 2], [1, 0, 1]])
    pool(*pool(x, edge_index.to(device), edge_attr=x.new_tensor([0, 1, 0.25])))
    assert seen == [[0.5, 0.25]] * 2


@DIRECTED
def test_gradients(directed, device):
    x, edge_index, attr, weight = untidy(1, device, 16, torch.float64)

    def run(attr, weight):
        state = contract(x, edge_index, halves(x), None, None, attr, weight, directed=directed)
        state = contract(*state[:2], halves(state.x), info=state.info, directed=directed)
        return edge_data(state)[2:]

    assert gradcheck(run, (attr.requires_grad_(), weight.requires_grad_()), fast_mode=True)


@pytest.mark.parametrize("layout", ["uncoalesced", "coo", "csr", "csc", "SparseTensor"])
def test_a_weighted_adj_t_keeps_its_weights_and_their_gradient(layout, device):
    if layout == "SparseTensor" and not WITH_TORCH_SPARSE:
        pytest.skip("`make test-oldest` has torch-sparse")
    x, edge_index, _, weight = untidy(0, device)
    assign = torch.eye(6, device=device)[halves(x)]
    for values in (weight, weight.clone().requires_grad_()):
        adj_t = torch.sparse_coo_tensor(edge_index.flip(0), values, (12, 12))
        if layout == "SparseTensor":
            adj_t = to_adj_t(edge_index, 12, values)
        elif layout != "uncoalesced":
            adj_t = getattr(adj_t.coalesce(), f"to_sparse_{layout}")()
        _, (a, b), _, info = contract(x, adj_t, halves(x), directed=True)
        adj = x.new_zeros(12, 12).index_put(tuple(edge_index), values, accumulate=True)
        expected = (assign.T @ adj @ assign).fill_diagonal_(0)
        assert_close(torch.stack([a, b]), expected.nonzero().T)
        assert_close(info.edge_weight, expected[a, b])
    assert_close(
        *(torch.autograd.grad(w.square().sum(), values) for w in (info.edge_weight, expected))
    )


def test_which_values_are_weights(device):
    x, edges = torch.zeros(2, 1, device=device), path(2, device)

    def weights(values, **given):
        adj_t = torch.sparse_coo_tensor(edges, torch.tensor(values, device=device))
        adj_t = adj_t.sparse_resize_((2, 2, *adj_t.shape[2:]), 2, adj_t.dense_dim())
        return contract(x, adj_t, edges[:, 0], **given).info.edge_weight

    assert weights([True]) is None and weights([[1.0, 2.0]]) is None
    assert_close(weights([3]), x.new_tensor([3, 3]))
    assert weights([3.0], edge_weight=x.new_tensor([-5])).tolist() == [-5, -5]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_edge_data_keeps_its_dtype_and_sums_are_wide(dtype, device):
    x, edges = torch.zeros(1200, 1, device=device), grid_edge_index((2, 600), device=device)
    ones, rows = x.new_ones(edges.size(1), dtype=dtype), torch.arange(1200, device=device) // 600
    state = contract(x, edges, rows, None, None, ones, ones)
    info = contract(*state[:2], rows[599:601], info=state.info).info
    assert_close((info.edge_attr, info.edge_weight), (ones[:2], 600 * ones[:2]), rtol=0, atol=0)


@DIRECTED
def test_edited_edges_inherit_their_own_data(directed, device):
    x, edge_index, attr, weight = untidy(0, device)
    state = contract(x, edge_index, halves(x), None, None, attr, weight, directed=directed)
    kept, nodes = (state.edge_index != 2).all(0), torch.arange(6, device=device)
    edited = state.edge_index[:, kept].flip(1)
    after = contract(state.x, edited, nodes, info=state.info, directed=directed)
    assert_close(edge_data(after), (edited.flip(1), *(t[kept] for t in edge_data(state)[1:])))


def test_new_edges_need_weights_and_given_ones_replace_the_inherited(device):
    x, nodes = torch.zeros(3, 1, device=device), torch.arange(3, device=device)
    info = contract(x, path(2, device), nodes, edge_weight=x.new_ones(1), directed=True).info
    with pytest.raises(ValueError, match="pass their `edge_weight`"):
        contract(x, path(3, device), nodes, info=info)
    weight = x.new_tensor([4, 5])
    info = contract(x, path(3, device), nodes, info=info, edge_weight=weight, directed=True).info
    assert (info.edge_weight.tolist(), info.edge_size.tolist()) == ([4, 5], [1, 1])


def test_detach_keeps_the_edge_data(device):
    x, edge_index, attr, weight = untidy(0, device)
    given = attr.requires_grad_(), weight.requires_grad_()
    info = contract(x, edge_index, halves(x), None, None, *given, directed=True).info
    kept = info.detach()
    assert_close((kept.edge_attr, kept.edge_weight), (info.edge_attr, info.edge_weight))
    assert not (kept.edge_attr.requires_grad or kept.edge_weight.requires_grad)
    assert all(table.is_meta for table in info.detach("meta")._record.pooled_edges.arcs)


@pytest.mark.parametrize("gate", [False, True])
def test_edge_pooling_can_unpool(gate, device):
    x, edge_index = random_graph(0, device=device)
    batch = edge_index.new_full((20,), 3)
    pool = MergePooling(5, scorer=Closeness(), threshold=0.1, rounds=1, gate=gate)
    out, _, _, info = pool(x, edge_index, batch)
    assert len(out) < 20
    assert_close(EdgePooling(5).unpool(out, info), (pool.unpool(out, info)[0], edge_index, batch))


def test_only_data_that_can_differ_by_direction_is_pooled_again(monkeypatch, device):
    monkeypatch.setenv("PYG_MERGE_BACKEND", "reference")
    x, pairs = torch.zeros(12, 1, device=device), grid_pairs((3, 4), device=device)

    def sorts(**given):
        with trace() as calls:
            state = contract(x, pairs, halves(x), **given)
            contract(*state[:2], halves(state.x), info=state.info)
        return sum("unique" in call.name for call in calls)

    values = x.new_ones(pairs.size(1))
    assert sorts(edge_attr=values) == sorts() == sorts(edge_weight=values) - 4


WEIGHT_FAULTS = {
    r"must have shape \[3\]": lambda w: w[:2],
    r"must have shape \[3\], one per edge, not \[3, 2\]": lambda w: torch.stack([w, w], dim=1),
    "has NaN": lambda w: w * torch.inf,
    "is on meta": lambda w: w.to("meta"),
    "must be a tensor": lambda w: w.tolist(),
    "must hold real": lambda w: w * 1j,
}


@pytest.mark.parametrize("message", WEIGHT_FAULTS)
def test_faulty_weights(message, device):
    x, pool = torch.ones(4, 1, device=device), MergePooling(1, scorer=Closeness())
    for call in (pool, pool.hierarchy):
        with pytest.raises((TypeError, ValueError), match=f"`edge_weight` {message}"):
            call(x, path(4, device), edge_weight=WEIGHT_FAULTS[message](x[:3, 0]))


def test_faulty_values_name_adj_t(device):
    x = torch.ones(2, 1, device=device)
    with pytest.raises(ValueError, match="`adj_t` has NaN"):
        contract(x, x.new_full((2, 2), torch.nan).to_sparse(), halves(x))
