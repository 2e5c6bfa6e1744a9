import torch
from hypothesis import given
from torch.testing import assert_close

from pyg_merge import DenseSAGEAggregate, SAGEAggregate
from tests.support import random_dense, seeds, to_edges


@given(seeds)
def test_both_forms_equal_plain_loops(device, seed):
    x, adj, mask = random_dense(seed, device=device)
    dense, sparse = DenseSAGEAggregate(4, 3).to(device), SAGEAggregate(4, 3).to(device)
    sparse.load_state_dict(dense.state_dict())
    expected = x.new_zeros(3, 9, 3)
    for b, i in mask.nonzero().tolist():
        near = [j for j in range(9) if mask[b, j] and (i == j or adj[b, i, j])]
        expected[b, i] = dense.lin(torch.cat([x[b, i], x[b, near].mean(0)])).relu()
    assert_close(dense(x, adj, mask), expected)
    assert_close(sparse(x[mask], to_edges(adj, mask)[0]), expected[mask])
