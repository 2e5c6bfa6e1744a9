import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_merge import BoundaryScorer, MergePooling, PairScorer, grid_pairs, merge_loss
from tests.support import (
    Closeness,
    EdgeValue,
    path,
    random_graph,
    rounds_by_loops,
    scorers,
    scramble,
    scrambled_pool,
    seeds,
)


@pytest.mark.usefixtures("backend")
@given(seeds, scorers, st.sampled_from(["best", "all", "absorb"]), st.sampled_from([1, 2, None]))
def test_equals_plain_loops(device, seed, kind, linkage, rounds):
    x, edge_index = random_graph(seed, device=device)
    pool = scrambled_pool(kind, x.double(), edge_index, linkage=linkage, rounds=rounds)
    labels, _ = rounds_by_loops(x.double(), edge_index, pool.scorer, linkage, rounds)
    out, edges, batch, info = pool.float()(x, edge_index)
    assert info.cluster.tolist() == info.labels.tolist() == labels
    assert info.size.tolist() == [labels.count(c) for c in range(len(out))]
    assert_close(out, torch.stack([x[info.labels == c].mean(0) for c in range(len(out))]))
    crossing = [(labels[u], labels[v]) for u, v in edge_index.T.tolist() if labels[u] != labels[v]]
    assert list(map(tuple, edges.T.tolist())) == sorted(set(crossing))
    assert info.edge_size.tolist() == [crossing.count(e) for e in sorted(set(crossing))]
    assert batch.tolist() == [0] * len(out)


def scored_path(scores, device, **options):
    x = torch.ones(len(scores) + 1, 1, device=device)
    pool = MergePooling(1, scorer=EdgeValue(), **options)
    return pool(x, path(len(x), device), edge_attr=x.new_tensor(scores))


def test_best_linkage_skips_a_bridge_and_the_threshold_is_strict(device):
    scores = [0.9, 0.6, 0.8, 0.5]
    assert scored_path(scores, device).info.labels.tolist() == [0, 0, 1, 1, 2]
    assert scored_path(scores, device, linkage="all").info.labels.tolist() == [0, 0, 0, 0, 1]


def test_absorb_keeps_a_sliver_from_joining_its_two_sides(device):
    scores = [0.99, 0.6, 0.7, 0.99]
    for linkage, labels in (("best", [0] * 5), ("absorb", [0, 0, 1, 1, 1])):
        state = scored_path(scores, device, linkage=linkage, threshold=[0.9, 0.5], rounds=2)
        assert state.info.labels.tolist() == labels


def test_a_schedule_goes_on_past_an_idle_round(device):
    state = scored_path([0.7, 0.4, 0.2], device, threshold=[0.9, 0.6, 0.3], rounds=None)
    assert state.info.labels.tolist() == [0, 0, 0, 1]


def test_the_gate_is_the_mean_score_of_the_merges(device):
    state = scored_path([0.9, 0.6, 0.75, 0.1, 0.2, 0.7], device, rounds=None, gate=True)
    assert state.x.flatten().tolist() == pytest.approx([0.75, 1, 0.7])
    state = scored_path([0.9, 0.1], device, gate=True, add_to_edge_score=0.5)
    assert state.x.flatten().tolist() == pytest.approx([1.4, 1])


@pytest.mark.parametrize("scorer", [None, PairScorer(3, 4), BoundaryScorer(3, 2, 4)])
def test_gradcheck_through_the_gate_and_edge_features(scorer, device):
    x, edge_index = random_graph(1, 12, 3, device=device)
    pool = scramble(MergePooling(3, 4, rounds=2, threshold=0.1, gate=True, scorer=scorer)).to(
        device, float
    )
    edge_attr = torch.randn(edge_index.size(1), 2).to(device, float).requires_grad_()

    def run(x, edge_attr, *weights):
        out = pool(x, edge_index, edge_attr=edge_attr)
        return out.x, out.info.edge_attr

    inputs = (x.double().requires_grad_(), edge_attr, *pool.parameters())
    assert torch.autograd.gradcheck(run, inputs, nondet_tol=1e-12)


@given(seeds, st.sampled_from([0.01, 1, 10]), st.booleans())
def test_a_fresh_layer_merges_and_any_loss_reaches_its_scorer(device, seed, scale, boundary):
    x, edge_index = random_graph(seed, degree=6, device=device)
    pool = MergePooling(5, scorer=BoundaryScorer(5) if boundary else None).to(device)
    out = pool(x * scale, edge_index).x
    assert len(out) <= 0.6 * len(x)
    (out * torch.randn_like(out)).sum().backward()
    assert all(weight.grad is not None for weight in pool.parameters())
    assert all(weight.grad.any() for weight in pool.parameters() if weight.dim() == 2)


def test_unpool_through_two_layers(device):
    x, edge_index = random_graph(0, 40, device=device)
    first, second = MergePooling(5, gate=True).to(device), MergePooling(5).to(device)
    middle = first(x, edge_index)
    top = second(*middle)
    back = second.unpool(top.x, top.info)
    assert_close(back, (top.x[top.info.cluster], middle.edge_index, middle.batch))
    means = torch.stack([x[middle.info.cluster == c].mean(0) for c in middle.info.cluster])
    assert_close(
        first.unpool(middle.x, middle.info), (means, edge_index, torch.zeros(40).to(edge_index))
    )
    assert_close(second.unpool(top.x, top.info, None), first.unpool(back[0], middle.info))
    with pytest.raises(ValueError, match="`layers` is 3"):
        second.unpool(top.x, top.info, 3)
    with pytest.raises(ValueError, match="`info` describes"):
        first.unpool(x, middle.info)


def test_a_scorer_sees_each_edge_once_with_its_context(device):
    seen = []

    class Spy(Closeness):
        def forward(self, x, pairs, context):
            seen.append([t.tolist() for t in (pairs, context.size, context.edge_size)])
            return super().forward(x, pairs, context)

    x = torch.tensor([[0.0], [0], [5], [5]], device=device)
    MergePooling(1, rounds=2, scorer=Spy())(x, grid_pairs((2, 2), device=device).flip(0))
    assert seen == [[[[0, 0, 1, 2], [1, 2, 3, 3]], [1] * 4, [1] * 4], [[[0], [1]], [2, 2], [2]]]


def test_max_size_on_a_flat_image(device):
    pool = MergePooling(1, rounds=None, max_size=50).to(device)
    info = pool(torch.ones(1600, 1, device=device), grid_pairs((40, 40), device=device)).info
    assert info.size.max() == 50 and len(info.size) <= 64 and len(info._record.steps) < 5


@pytest.mark.parametrize(
    "options",
    [
        {"linkage": "single"},
        {"rounds": 0},
        {"threshold": 1.5},
        {"threshold": [0.9, 0.5]},
        {"max_size": 0},
        {"ratio": 0},
        {"ratio": 2},
        {"ratio": 0.5, "threshold": 0.5},
        {"reduce": "median"},
        {"dropout": 1.5},
        {"add_to_edge_score": -1},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        MergePooling(4, **options)


@pytest.mark.parametrize("threshold", [0.5, 1])
def test_the_output_may_be_changed_in_place(threshold, device):
    x, edge_index = random_graph(0, device=device)
    pool, before = MergePooling(5, rounds=None, threshold=threshold).to(device), x.clone()
    out, _, _, info = pool(x, edge_index)
    out.relu_()
    (pool.unpool(out, info)[0].relu_().sum() + merge_loss(info, info.labels)).backward()
    assert torch.equal(x, before)


def test_a_detached_info_unpools_and_copies(device):
    pool = MergePooling(5).to(device)
    x, _, _, info = pool(*pool(*random_graph(0, device=device)))
    kept = copy.deepcopy(info.detach("cpu"))
    assert_close(pool.unpool(x.cpu(), kept, None), pool.unpool(x, info, None), check_device=False)
    assert not any(layer._record.steps for layer in kept.layers())


@pytest.mark.parametrize("max_size", [None, 5])
@pytest.mark.parametrize("bad", [torch.nan, -0.5, 7.0, torch.inf])
def test_a_bad_score_in_a_later_round_is_refused(device, bad, max_size):
    class Spoilt(Closeness):
        def forward(self, x, pairs, context):
            return super().forward(x, pairs, context).masked_fill(context.size[pairs[0]] > 1, bad)

    x, edge_index = random_graph(0, device=device)
    pool = MergePooling(5, rounds=None, threshold=0.1, scorer=Spoilt(), max_size=max_size)
    for call in (pool, pool.hierarchy):
        with pytest.raises(ValueError, match="the scorer returned NaN or a score outside"):
            call(x, edge_index)
