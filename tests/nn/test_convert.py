import pytest
import torch
import torch_geometric.nn as gnn
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from pyg_merge import (
    BoundaryScorer,
    DenseMergeConv,
    DenseSAGEAggregate,
    DistanceScorer,
    MergePooling,
    MergeSequential,
    SparseSequential,
    sparsify,
    to_sparse,
)
from tests.support import Closeness, random_dense, scramble, seeds, to_edges

LAYERS = {
    "merge": lambda t: DenseMergeConv(4, 8, threshold=t),
    "boundary": lambda t: DenseMergeConv(4, threshold=t, scorer=BoundaryScorer(4, 0, 8)),
    "distance": lambda t: DenseMergeConv(4, threshold=t, scorer=DistanceScorer(4, 8)),
    "user": lambda t: DenseMergeConv(4, threshold=t, scorer=Closeness()),
    "aggregate": lambda t: DenseSAGEAggregate(4, 4),
    "sage": lambda t: gnn.DenseSAGEConv(4, 4, normalize=t > 0.5),
    "mlp": lambda t: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout()),
    "normed": lambda t: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
    "pyg mlp": lambda t: gnn.MLP([4, 4, 4], act=nn.Tanhshrink()),
    "nested": lambda t: MergeSequential(nn.LayerNorm(4), DenseMergeConv(4, 8, threshold=t)),
}


@settings(max_examples=80)
@given(
    seeds,
    st.lists(st.sampled_from(list(LAYERS)), min_size=1, max_size=5),
    st.sampled_from([0, 0.3, 0.5, 0.6, 1 - 1e-8, 1]),
)
def test_a_converted_stack_equals_the_thresholded_one(device, seed, names, threshold):
    x, adj, mask = random_dense(seed, n=11, device=device)
    model = scramble(MergeSequential(*(LAYERS[name](threshold) for name in names)), 2).to(device)
    model.eval()
    with torch.no_grad():
        dense = model(x, adj, mask)
        actual = to_sparse(model)(x[mask], *to_edges(adj, mask))
    scores = [step.score for layer in actual.info.layers() for step in layer._record.steps]
    assume(0 < threshold < 1 or all((s > 0).all() for s in scores))
    assume(not 0 < threshold < 0.9 or all(((s - threshold).abs() > 1e-5).all() for s in scores))

    labels, real = actual.info.labels, mask.flatten()
    eq, quotient = (torch.block_diag(*m)[real][:, real].bool() for m in (dense.eq, dense.adj))
    edges = torch.eye(len(actual.x), dtype=torch.bool, device=device)
    edges[actual.edge_index[0], actual.edge_index[1]] = True
    assert torch.equal(labels[:, None] == labels, eq)
    assert torch.equal(edges[labels][:, labels], quotient)
    assert_close(actual.x[labels], dense.x[mask], atol=1e-4, rtol=1e-4)
    assert_close(sparsify(*dense, mask)[:3], actual[:3], atol=1e-4, rtol=1e-4)


@given(seeds)
def test_a_paper_layer_is_closed_fully(device, seed):
    x, adj, mask = random_dense(seed, device=device)
    conv = DenseMergeConv(4, coalesce="paper", scorer=Closeness())
    expected = sparsify(*conv(x, adj, mask), mask, 0.25).info.labels
    assert torch.equal(
        to_sparse(conv, 0.25, "all")(x[mask], *to_edges(adj, mask)).info.labels, expected
    )


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        (None, {}, (0.5, "absorb", None)),
        (None, {"threshold": 0.7}, (0.7, "absorb", None)),
        (None, {"linkage": "best"}, (0.5, "best", None)),
        (None, {"linkage": "all"}, (0.5, "all", 1)),
        (None, {"linkage": "all", "rounds": None}, (0.5, "all", None)),
        (None, {"rounds": 2}, (0.5, "absorb", 2)),
        (0.0, {}, (0.0, "all", 1)),
        (0.8, {"threshold": 0.6}, (0.6, "all", 1)),
        (0.8, {"linkage": "absorb"}, (0.8, "absorb", None)),
    ],
)
def test_each_omitted_setting_takes_its_default(own, given, expected):
    pool = to_sparse(DenseMergeConv(4, threshold=own), **given)
    assert (pool.threshold, pool.linkage, pool.rounds) == expected


def test_a_lone_sage_conv_reads_directions_and_loops_as_the_dense_one_does(device):
    x, _, mask = random_dense(0, device=device)
    adj, conv = (torch.rand(3, 9, 9) < 0.3).float().to(device), gnn.DenseSAGEConv(4, 2).to(device)
    edge_index, _ = to_edges(adj, mask.fill_(True))
    assert_close(to_sparse(conv)(x[mask], edge_index), conv(x, adj)[mask])


def test_weights_are_copied_and_the_mode_is_kept():
    model = MergeSequential(nn.Linear(4, 4), DenseMergeConv(4), DenseSAGEAggregate(4, 2)).eval()
    sparse = to_sparse(model, linkage="best", rounds=None)
    assert_close(sparse.state_dict(), model.state_dict())
    assert not {p.data_ptr() for p in sparse.parameters()} & {
        p.data_ptr() for p in model.parameters()
    }
    assert not sparse.training and not any(layer.training for layer in sparse)
    assert (sparse[1].linkage, sparse[1].rounds, sparse[1].gate) == ("best", None, False)


class Centre(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


@pytest.mark.parametrize(
    "layer",
    [
        gnn.DenseGCNConv(4, 4),
        nn.BatchNorm1d(4, track_running_stats=False),
        gnn.LayerNorm(4),
        nn.Softmax(dim=0),
        Centre(4, 4),
    ],
)
def test_what_mixes_rows_is_refused_by_name(layer):
    with pytest.raises(TypeError, match=rf"model\[1\]\.0 \({type(layer).__name__}\)"):
        to_sparse(MergeSequential(DenseMergeConv(4), nn.Sequential(layer)))


def test_users_can_vouch_for_their_modules():
    assert isinstance(to_sparse(MergeSequential(Centre(4, 4)), per_node=[Centre])[0], Centre)


def test_lazy_and_mixed_stacks_are_refused():
    with pytest.raises(ValueError, match="lazy"):
        to_sparse(DenseMergeConv(-1))
    with pytest.raises(TypeError, match="use SparseSequential"):
        MergeSequential(MergePooling(4))
    with pytest.raises(TypeError, match="to_sparse"):
        SparseSequential(DenseMergeConv(4))
    with pytest.raises(TypeError, match="cannot hold GCNConv"):
        MergeSequential(gnn.GCNConv(4, 4))


def test_a_slice_of_a_stack_is_a_stack(device):
    model = MergeSequential(DenseMergeConv(4), nn.Linear(4, 2)).to(device)
    inputs = random_dense(0, device=device)
    assert_close(model[:1](*inputs), model[0](*inputs))
