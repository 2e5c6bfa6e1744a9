"""What a loss on the pooled or unpooled rows teaches."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from pyg_merge import DistanceScorer, MergePooling, PairScorer, grid_pairs, merge_loss
from tests.support import pair_score, random_graph, scramble, seeds

settings = st.sampled_from(
    [{}, {"rounds": None}, {"ratio": 0.4}, {"reduce": "sum"}, {"reduce": "max"}, {"gate": True}]
)


def gradients(pool, x, edge_index, loss, batch=None):
    x = x.double().requires_grad_()
    out, _, _, info = pool.double()(x, edge_index, batch)
    return torch.autograd.grad(loss(out, info), [x, *pool.parameters()])


@given(seeds, settings)
def test_the_backward_pass_is_linear_and_ignores_what_else_was_computed(device, seed, options):
    x, edge_index = random_graph(seed, device=device)
    pool, weight = MergePooling(5, **options).to(device), torch.randn_like(x)

    def pooled(out, info):
        return out.square().sum()

    def unpooled(out, info):
        return (pool.unpool(out.tanh(), info)[0] * weight).sum()

    def both(out, info):
        merge_loss(info, info.labels), pool.unpool(out, info)
        return 3 * pooled(out, info) - unpooled(out, info)

    first, second = (gradients(pool.eval(), x, edge_index, loss) for loss in (pooled, unpooled))
    expected = [3 * a - b for a, b in zip(first, second, strict=True)]
    assert_close(gradients(pool.train(), x, edge_index, both), expected)


@given(seeds, settings, st.sampled_from([0, 2000]))
def test_a_graphs_gradient_ignores_the_rest_of_the_batch(device, seed, options, scale):
    (x, edge_index), (other, more) = (random_graph(seed + i, device=device) for i in range(2))
    pool, weight = MergePooling(5, **options).to(device), torch.randn_like(x)

    def loss(out, info):
        return (pool.unpool(out, info)[0][:20] * weight).sum()

    dx, *expected = gradients(pool, x, edge_index, loss)
    both = torch.cat([x, other * scale]), torch.cat([edge_index, more + 20], dim=1)
    actual = gradients(pool, *both, loss, torch.arange(40, device=device) // 20)
    assert_close(actual, [torch.cat([dx, dx * 0]), *expected])


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min"])
def test_the_features_get_their_exact_gradient(reduce, device):
    x, edge_index = random_graph(0, 12, 3, device=device)
    pool = MergePooling(3, reduce=reduce).to(device, float)

    def run(x):
        out, _, _, info = pool(x, edge_index)
        return out, pool.unpool(out.sin(), info)[0]

    assert torch.autograd.gradcheck(run, x.double().requires_grad_(), nondet_tol=1e-12)


@given(seeds)
def test_unpool_gives_the_gradient_of_a_soft_choice(device, seed):
    x, edge_index = (t.cpu() for t in random_graph(seed))
    pool = MergePooling(5, scorer=scramble(PairScorer(5, 8))).to(device, float)
    info = pool(x.to(device, float), edge_index.to(device)).info
    rows, grad = (torch.randn(n, 2, 3).to(device, float) for n in (len(info.size), 20))
    x, weights, soft = x.to(rows), list(pool.parameters()), 0
    for node in edge_index[0].unique().tolist():
        others = edge_index[1, edge_index[0] == node]
        chance = pair_score(pool.scorer, x[[node] * len(others)], x[others]).logit().softmax(0)
        soft = soft + chance @ (rows[info.cluster[others]] * grad[node]).sum((1, 2))
    actual = torch.autograd.grad(pool.unpool(rows.requires_grad_(), info)[0], weights, grad)
    assert_close(actual, torch.autograd.grad(soft, weights))


def test_the_scorers_second_run_leaves_no_trace(device):
    class Normalised(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(5)

        def forward(self, x, pairs, context):
            return self.norm(x)[pairs].prod(0).sum(1).sigmoid()

    pool, seen = MergePooling(5, scorer=Normalised()).to(device), []
    pool.scorer.norm.weight.register_hook(seen.append)
    pool(*random_graph(0, device=device)).x.square().sum().backward()
    assert pool.scorer.norm.num_batches_tracked == len(seen) == 1 and seen[0].any()


def misleading_image(device):
    """Stripes of four classes in the first channels, and stronger noise in the others."""
    y = torch.randint(4, (8, 1)).expand(8, 32).flatten()
    x = torch.cat([torch.eye(4)[y] + 0.3 * torch.randn(256, 4), 3 * torch.randn(256, 4)], dim=1)
    return x.to(device), y.to(device)


@pytest.mark.parametrize("options", [{}, {"ratio": 0.3}, {"reduce": "sum"}], ids=str)
@pytest.mark.parametrize("undone", [True, False], ids=["unpool", "pooled rows"])
def test_a_task_teaches_the_scorer_to_ignore_noise(options, undone, device):
    torch.manual_seed(0)
    pool, pairs = MergePooling(8, **options).to(device), grid_pairs((8, 32), device=device)
    optimizer, purity = torch.optim.Adam(pool.parameters(), 0.03), []
    for _ in range(120):
        x, y = misleading_image(device)
        out, _, _, info = pool(x, pairs)
        logits = 5 * out[:, :4]
        if undone:
            loss = cross_entropy(pool.unpool(logits, info)[0], y)
        else:  # pure clusters have the most confident rows
            loss = -(
                logits.square().sum(1) * info.size ** (1.0 - 2 * (pool.reduce == "sum"))
            ).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        purity.append(info.pool(torch.eye(4, device=device)[y], "sum").amax(1).sum() / 256)
    assert sum(purity[:5]) / 5 < 0.85 and sum(purity[-5:]) / 5 > 0.93


@pytest.mark.parametrize("rounds", [1, None])
def test_a_task_leaves_the_scale_of_the_distances_alone(rounds, device):
    x, edge_index = random_graph(0, 200, device=device)
    pool = MergePooling(5, rounds=rounds, scorer=DistanceScorer(5)).to(device)
    out, _, _, info = pool(x, edge_index)
    (pool.unpool(out, info)[0] - x).square().sum().backward()
    scale, floor, relative = pool.scorer.coefficients.grad[:3]
    assert scale == floor == 0 != relative
