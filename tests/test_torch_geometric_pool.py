"""The manual's pooler beside the library's own operators."""

import pytest
import torch
from torch.testing import assert_close

from tests.support import random_graph
from tests.test_docs import PAGES, python_blocks


@pytest.mark.usefixtures("tgp")
def test_the_librarys_operators_agree_with_the_pooler(device):
    from tgp.connect import SparseConnect
    from tgp.lift import BaseLift
    from tgp.reduce import BaseReduce

    exec(python_blocks(PAGES["torch-geometric-pool.md"])[0], recipe := {"__name__": "recipe"})
    x, edge_index = random_graph(0, 40, device=device)
    weight, batch = torch.rand_like(edge_index[0], dtype=x.dtype), edge_index.new_zeros(40)
    pooler = recipe["MergePooler"](5, reduce="sum").to(device)
    out = pooler(x=x, adj=edge_index, edge_weight=weight[:, None], batch=batch)
    assert pooler.is_sparse and pooler.is_trainable and not pooler.has_loss and len(out.x) < 20
    assert_close((out.x, out.batch), BaseReduce()(x, out.so, batch=batch))
    connected = SparseConnect()(edge_index, out.so, edge_weight=weight)
    assert_close((out.edge_index, out.edge_weight), connected)
    assert_close(pooler(x=out.x, so=out.so, lifting=True), BaseLift()(out.x, out.so))
