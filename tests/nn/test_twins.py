"""PyG's dense convolutions are the oracle for their sparse twins and their soft forms."""

import copy

import pytest
import torch
import torch_geometric.nn as gnn
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from pyg_merge import DenseMergeConv, MergePooling, MergeSequential, to_sparse
from pyg_merge.nn.twins.soft import soft_attention, soft_maximum
from tests.support import Closeness, path, random_dense, scramble, seeds, to_edges

CONVS = {
    "sage": lambda: gnn.DenseSAGEConv(4, 4, normalize=True, bias=False),
    "gcn": lambda: gnn.DenseGCNConv(4, 4),
    "gcn improved": lambda: gnn.DenseGCNConv(4, 4, improved=True, bias=False),
    "gin": lambda: gnn.DenseGINConv(nn.Linear(4, 4), eps=0.3),
    "gin trained": lambda: gnn.DenseGINConv(
        gnn.MLP([4, 5, 4], act="tanh", norm=None), train_eps=True
    ),
    "add": lambda: gnn.DenseGraphConv(4, 4, bias=False),
    "mean": lambda: gnn.DenseGraphConv(4, 4, "mean"),
    "max": lambda: gnn.DenseGraphConv(4, 4, "max"),
    "gat": lambda: gnn.DenseGATConv(4, 2, heads=2, dropout=0.5),
    "gat averaged": lambda: gnn.DenseGATConv(4, 4, 3, False, negative_slope=0.5, bias=False),
}
ADD_LOOPS = [name for name in CONVS if name.startswith(("gcn", "gin", "gat"))]
SOFT = {"gat": soft_attention, "gat averaged": soft_attention, "max": soft_maximum}
every_conv = pytest.mark.parametrize("name", CONVS)
few = settings(max_examples=10)


def build(name, device):
    return scramble(CONVS[name]()).to(device, torch.float64).eval()


def inputs(seed, device):
    x, adj, mask = random_dense(seed, device=device)
    return x.double().requires_grad_(), adj.double(), mask


def merge(threshold):
    return DenseMergeConv(4, threshold=threshold, scorer=Closeness())


def convert(model, threshold=0.5, **options):
    return to_sparse(model, threshold=threshold, linkage="all", rounds=1, **options)


def assert_same(x, actual, model, expected, oracle):
    """Compare outputs, and their gradients for `x` and for every weight."""
    assert_close(actual, expected)
    direction, gradients = torch.randn_like(expected), []
    for out, module in ((actual, model), (expected, oracle)):
        leaves = {"x": x, **dict(module.named_parameters())}
        found = torch.autograd.grad(out, list(leaves.values()), direction, materialize_grads=True)
        gradients.append(dict(zip(leaves, found, strict=True)))
    assert_close(*gradients)


@every_conv
@few
@given(seed=seeds, add_loop=st.booleans())
def test_a_twin_reads_directions_loops_and_repeats_as_the_dense_layer(device, name, seed, add_loop):
    x, conv = inputs(seed, device)[0][0], build(name, device)
    edge_index = torch.randint(9, (2, 20)).to(device)
    options = {"add_loop": add_loop} if name in ADD_LOOPS else {}
    if name.startswith("gat") and not add_loop:  # PyG gives NaN for a node with no neighbour
        edge_index = torch.cat([edge_index, path(10, device) % 9], dim=1)
    adj = x.new_zeros(9, 9).index_put(tuple(edge_index), x.new_ones(()), accumulate=True)
    twin = convert(conv)
    assert_same(x, twin(x, edge_index, **options), twin, conv(x, adj, **options)[0], conv)


@every_conv
@few
@given(seed=seeds, threshold=st.sampled_from([0, 0.18, 0.25, 1]), add_loop=st.booleans())
def test_a_twin_follows_a_merge_as_the_dense_layer(device, name, seed, threshold, add_loop):
    (x, adj, mask), conv = inputs(seed, device), build(name, device)
    options = {"add_loop": add_loop} if name in ADD_LOOPS else {}
    dense = merge(threshold)(x, adj, mask)
    padding = torch.diag_embed(~mask)  # loops there keep PyG's softmax finite
    expected = conv(dense.x, dense.adj + padding, mask, **options)[mask]
    sparse, twin = convert(merge(None), threshold)(x[mask], *to_edges(adj, mask)), convert(conv)
    actual = twin(sparse.x, sparse.edge_index, sparse.info, **options)[sparse.info.labels]
    assert_same(x, actual, twin, expected, conv)


@settings(max_examples=60)
@given(
    seeds,
    st.lists(st.sampled_from(list(CONVS)), min_size=3, max_size=3),
    st.lists(st.integers(0, 3), max_size=2),
    st.sampled_from([0.2, 0.3, 0.5]),
)
def test_a_converted_stack_equals_the_thresholded_one(device, seed, names, places, threshold):
    x, adj, mask = inputs(seed, device)
    layers = [build(name, device) for name in names]
    for place in places:
        layers.insert(place, merge(threshold))
    model = MergeSequential(*layers).eval()
    twin = convert(model, threshold)
    dense, sparse = model(x, adj, mask), twin(x[mask], *to_edges(adj, mask))
    steps = [step for layer in sparse.info.layers() for step in layer._record.steps]
    assume(all(((step.score - threshold).abs() > 1e-6).all() for step in steps))

    labels, real = sparse.info.labels, mask.flatten()
    eq, quotient = (torch.block_diag(*m)[real][:, real].bool() for m in (dense.eq, dense.adj))
    edges = torch.eye(len(sparse.x), dtype=torch.bool, device=device)
    edges[tuple(sparse.edge_index)] = True
    assert torch.equal(labels[:, None] == labels, eq)
    assert torch.equal(edges[labels][:, labels], quotient)
    assert not dense.x[~mask].any()
    assert_close(twin.state_dict(), model.state_dict())
    assert_same(x, sparse.x[labels], twin, dense.x[mask], model)


@every_conv
def test_a_stack_equals_the_layers_called_by_hand(name, device):
    (x, adj, mask), conv = inputs(0, device), build(name, device)
    adj = adj * mask[:, :, None] * mask[:, None, :]
    loops = torch.eye(9, device=device)
    assert_close(MergeSequential(conv)(x, adj / 2 + loops, mask).x, conv(x, adj / 2, mask))
    for threshold in (0.2, *([] if name in SOFT else [None])):
        by_hand = conv(*merge(threshold)(x, adj, mask)[:2], mask)
        assert_close(MergeSequential(merge(threshold), conv)(x, adj, mask).x, by_hand)


@every_conv
def test_an_idle_merge_only_adds_loops(name, device):
    """GCN and GAT overwrite the diagonal, so for them it changes nothing."""
    (x, adj, _), conv = inputs(0, device), build(name, device)
    loops = 0 if name.startswith(("gcn", "gat")) else torch.eye(9, device=device)
    assert_close(MergeSequential(merge(1), conv)(x, adj).x, conv(x, adj + loops))


@every_conv
def test_gradients_pass_through_a_soft_adjacency(name, device):
    """The merge's features are held fixed, so only `adj` leads back to the scores."""
    (x, adj, mask), conv = inputs(0, device), build(name, device)
    model = MergeSequential(merge(None), conv)
    model[0].register_forward_hook(lambda _, args, state: state._replace(x=fixed))
    fixed = torch.randn_like(x) * mask[:, :, None]
    (gradient,) = torch.autograd.grad(model(x, adj, mask).x.sin().sum(), x)
    assert gradient.isfinite().all() and gradient.abs().max() > 1e-4
    assert torch.autograd.gradcheck(lambda x: model(x, adj, mask).x, x, fast_mode=True)


@pytest.mark.parametrize("name", SOFT)
@few
@given(seed=seeds)
def test_soft_forms_meet_the_dense_layer_at_a_hard_adjacency(device, name, seed):
    (x, adj, mask), conv = inputs(seed, device), build(name, device)
    merged, hard, _ = merge(0.2)(x, adj, mask)
    expected = conv(merged, hard)[mask]
    assert_close(SOFT[name](conv, merged, hard.clamp(min=1e-30))[mask], expected)
    actual = SOFT[name](conv, *merge(0.2)(x, adj, mask)[:2])[mask]
    assert_same(x, actual, conv, expected, conv)


def test_attention_drops_out_in_training(device):
    (x, adj, mask), conv = inputs(0, device), build("gat", device)
    for model, arguments in (
        (MergeSequential(merge(None), conv), (x, adj)),
        (convert(MergeSequential(conv)), (x[mask], *to_edges(adj, mask))),
    ):
        assert not torch.allclose(model.eval()(*arguments).x, model.train()(*arguments).x)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, gnn.GraphNorm])
def test_a_gins_network_sees_only_the_real_nodes(norm, device):
    x, adj, mask = random_dense(0, device=device)
    inner, (edge_index, batch) = norm(4).to(device), to_edges(adj, mask)
    oracle = copy.deepcopy(inner)
    sums = gnn.GINConv(nn.Identity()).to(device)(x[mask], edge_index)
    expected = oracle(sums, batch) if norm is gnn.GraphNorm else oracle(sums)
    model = MergeSequential(gnn.DenseGINConv(inner)).to(device)
    assert_close(model(x, adj, mask).x[mask], expected)
    assert_close(inner.state_dict(), oracle.state_dict())


class Halve(nn.Module):
    def forward(self, x):
        return x / 2


def test_a_gins_network_must_be_per_node():
    for inner in (gnn.GraphNorm(4), nn.Softmax(dim=0), Halve()):
        model = MergeSequential(gnn.DenseGINConv(nn.Sequential(inner)))
        with pytest.raises(TypeError, match=rf"model\[0\]\.nn\.0 \({type(inner).__name__}\)"):
            convert(model)
    assert isinstance(convert(model, per_node=[Halve])[0].nn[0], Halve)
    with pytest.raises(TypeError, match="`nn` must be a module"):
        MergeSequential(gnn.DenseGINConv(torch.relu))


def test_a_subclass_keeps_its_forward_and_is_not_converted(device):
    class Negated(gnn.DenseGINConv):
        def forward(self, x, adj):
            return -super().forward(x, adj)

    x, adj, _ = random_dense(0, device=device)
    conv = Negated(nn.Identity()).to(device)
    assert_close(MergeSequential(conv)(x, adj).x, conv(x, adj))
    with pytest.raises(TypeError, match="Negated"):
        convert(conv)


@pytest.mark.parametrize("kind", [gnn.DenseGCNConv, gnn.DenseGATConv])
def test_lazy_layers_convert_after_a_call(kind, device):
    x, adj, mask = random_dense(0, device=device)
    model = MergeSequential(merge(None), kind(-1, 2)).to(device)
    with pytest.raises(ValueError, match="lazy"):
        convert(model)
    model(x, adj, mask)
    model[0].threshold = 0.2
    twin = convert(model, 0.2)
    sparse = twin(x[mask], *to_edges(adj, mask))
    assert_close(sparse.x[sparse.info.labels], model(x, adj, mask).x[mask])
    with pytest.raises(ValueError, match="`x` has 3 channels"):
        twin[1](x[0, :, :3], path(9, device))


@every_conv
def test_a_twin_resets_as_the_dense_layer_does(name):
    conv = build(name, "cpu")
    twin = convert(conv)
    for layer in (conv, twin):
        torch.manual_seed(0)
        layer.reset_parameters()
    assert_close(twin.state_dict(), conv.state_dict())


@every_conv
def test_half_precision_keeps_its_dtype(name, device):
    (x, adj, mask), conv = inputs(0, device), build(name, device)
    model = MergeSequential(conv, merge(None), conv).bfloat16()
    dense = model(x.bfloat16(), adj, mask).x
    sparse = convert(model, 0.2)(x[mask].bfloat16(), *to_edges(adj, mask)).x
    assert dense.dtype == sparse.dtype == torch.bfloat16
    assert dense.isfinite().all() and sparse.isfinite().all()


@every_conv
@pytest.mark.parametrize("count", [0, 1, 200_000])
def test_twins_take_no_nodes_and_more_than_a_matrix_could(name, count, device):
    """Away from the ends of a path of equal rows, the outputs are equal too."""
    x = torch.ones(count, 4, dtype=torch.float64, device=device)
    twin, edge_index = convert(build(name, device)), path(count, device)
    merged = MergePooling(4, threshold=1, scorer=Closeness())(x, edge_index)
    for out in (twin(x, edge_index), twin(merged.x, merged.edge_index, merged.info)):
        assert out.shape == (count, 4)
        assert_close(out[3:-3], out[4:-2])


@pytest.mark.parametrize("name", ["gcn", "gin", "max", "gat"])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.9")
def test_a_soft_stack_compiles_whole(name, device):
    x, adj, mask = random_dense(0, device=device)
    model = MergeSequential(DenseMergeConv(4), CONVS[name]()).to(device).eval()
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(x, adj, mask), model(x, adj, mask))
