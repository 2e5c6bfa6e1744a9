import copy
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from pyg_merge import BoundaryScorer, DenseMergeConv, DistanceScorer, MergePooling, PairScorer
from tests.support import Closeness, path, random_dense, random_graph


@pytest.mark.parametrize("kind", [PairScorer, BoundaryScorer])
def test_a_direct_call_is_checked_and_widened(kind, device):
    scorer, x = kind(3).to(device), torch.randn(4, 3, device=device).bfloat16()
    context = SimpleNamespace(size=x.new_ones(4), edge_size=x.new_ones(3), edge_attr=None)
    pairs = path(4, device)
    assert torch.equal(scorer(x, pairs.int(), context), scorer(x.float(), pairs.flip(0), context))
    with pytest.raises(ValueError, match="`pairs` has the index 4"):
        scorer(x, pairs + 1, context)
    if kind is BoundaryScorer:
        with pytest.raises(ValueError, match="`context` must have"):
            scorer(x, pairs[:, :2], context)


class Normalised(Closeness):
    def __init__(self, channels):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(channels)

    def forward(self, x, pairs, context):
        return super().forward(self.norm(x) * context.size[:, None], pairs, context)


def test_a_half_precision_scorer_updates_its_buffers(device):
    x, edge_index = random_graph(0, device=device)
    pool = MergePooling(5, scorer=Normalised(5)).to(device, torch.bfloat16)
    pool((x + 5).bfloat16(), edge_index).x.sum().backward()
    assert_close(pool.scorer.norm.running_mean.float(), (x.mean(0) + 5) / 10, atol=0.01, rtol=0)


def test_a_users_scorer_never_sees_padding(device):
    x, adj, mask = (t[0] for t in random_dense(0, device=device))
    mask[:3] = False
    conv = DenseMergeConv(4, scorer=Normalised(4)).to(device)
    assert_close(conv(x, adj, mask).eq[0, mask][:, mask], conv(x[mask], adj[mask][:, mask]).eq[0])


class Adapted(torch.nn.Module):
    """Like LoRA's wrapper, it shows the weights of the layer inside as its own."""

    def __init__(self, base):
        super().__init__()
        self.base, self.change = base, torch.nn.Parameter(torch.randn_like(base.weight) / 4)

    weight = property(lambda self: self.base.weight)
    bias = property(lambda self: self.base.bias)

    def forward(self, x):
        return self.base(x) + x @ self.change.T


@pytest.mark.parametrize(("kind", "name"), [(PairScorer, "lins.0"), (DistanceScorer, "mixing")])
def test_a_wrapper_on_a_linear_layer_counts_and_learns(kind, name):
    torch.manual_seed(0)
    scorer, x, pairs = kind(5), torch.randn(9, 5), torch.randint(9, (2, 20))
    scorer(x, pairs)
    merged, wrapper = copy.deepcopy(scorer), Adapted(scorer.get_submodule(name))
    scorer.set_submodule(name, wrapper)
    (weight := merged.get_submodule(name).weight).data += wrapper.change.data
    found, expected = scorer(x, pairs), merged(x, pairs)
    assert_close(found, expected)
    (found.sum() + expected.sum()).backward()
    assert_close(wrapper.change.grad, weight.grad)
