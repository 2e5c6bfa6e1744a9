import pytest
import torch
import torch_geometric.nn as gnn
from torch import nn
from torch.testing import assert_close

from pyg_merge import DenseMergeConv, MergePooling, MergeSequential, SparseSequential, to_sparse
from tests.support import random_dense, to_edges

NORMS = {
    "GraphNorm": lambda: gnn.GraphNorm(4),
    "LayerNorm": lambda: gnn.LayerNorm(4),
    "MLP": lambda: gnn.MLP([4, 4, 4], norm="instance_norm"),
}


@pytest.mark.filterwarnings("ignore:std")  # of no rows
@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("masked", [False, True])
def test_graph_wise_norms_keep_graphs_apart(name, masked, device):
    x, adj, mask = random_dense(0, device=device)
    mask |= not masked
    norm = NORMS[name]().to(device)
    dense, sparse = MergeSequential(norm), SparseSequential(norm)
    alone = torch.cat([norm(rows[real]) for rows, real in zip(x, mask, strict=True)])
    close = {"atol": 1e-4, "rtol": 1e-4}
    assert_close(dense(x, adj, mask if masked else None).x[mask], alone, **close)
    assert_close(sparse(x[mask], *to_edges(adj, mask)).x, alone, **close)
    assert not dense(x, adj, mask & False).x.any()


def test_a_norm_after_a_merge_gets_the_merged_batch(device):
    x, adj, mask = random_dense(0, device=device)
    model = SparseSequential(MergePooling(4), gnn.GraphNorm(4)).to(device)
    inputs = x[mask], *to_edges(adj, mask)
    merged = model[0](*inputs)
    assert_close(model(*inputs).x, model[1](merged.x, merged.batch))


def test_a_traced_state_outlasts_an_in_place_layer(device):
    x, adj, _ = random_dense(0, device=device)
    model = MergeSequential(DenseMergeConv(4), nn.ReLU(inplace=True)).to(device)
    assert_close(model.trace(x, adj)[0], model[0](x, adj))


def test_a_slice_keeps_the_mode():
    assert not MergeSequential(nn.ReLU(), nn.Dropout()).eval()[1:].training


@pytest.mark.parametrize("layer", [nn.ReLU, torch.relu, [nn.ReLU()]])
def test_only_modules_are_layers(layer):
    with pytest.raises(TypeError, match="must be a module instance"):
        MergeSequential(layer)


@pytest.mark.parametrize(
    "kind", [gnn.DenseSAGEConv, gnn.DenseGCNConv, gnn.DenseGraphConv, gnn.DenseGATConv]
)
def test_both_forms_of_a_conv_check_their_features(kind, device):
    x, adj, mask = random_dense(0, device=device)
    dense = MergeSequential(kind(4, 4)).to(device)
    sparse = to_sparse(dense[0], threshold=0.5, linkage="all", rounds=1)
    for bad, message in ((x[..., :3], "`x` has 3 channels"), (x * torch.nan, "`x` has NaN")):
        with pytest.raises(ValueError, match=message):
            dense(bad, adj)
        with pytest.raises(ValueError, match=message):
            sparse(bad[mask], to_edges(adj, mask)[0])
