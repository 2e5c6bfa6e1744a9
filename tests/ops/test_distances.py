import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_merge import ops
from tests.support import distance_inputs, path, random_pairs, seeds

pytestmark = pytest.mark.usefixtures("backend")


def test_gradcheck(device):
    torch.manual_seed(0)
    x, _, size, stretch, units, weights = distance_inputs(9, 8, 3, 2, device, torch.float64)

    def run(x, size, stretch, *weights):
        return ops.distance_scores(x, path(9, device), size, stretch, units, list(weights))[:2]

    inputs = [t.requires_grad_() for t in (x, size, stretch, *weights)]
    assert torch.autograd.gradcheck(run, inputs, nondet_tol=1e-12)


@given(seeds, st.sampled_from([(0, 0, 3, 5), (1, 1, 1, 1), (150, 200, 19, 33), (70, 90, 70, 5)]))
def test_float32_has_the_values_and_gradients_of_float64(device, seed, sizes):
    results = []
    for dtype in (torch.float32, torch.float64):
        torch.manual_seed(seed)
        x, pairs, size, stretch, units, weights = distance_inputs(*sizes, device, dtype)
        inputs = [t.requires_grad_() for t in (x, size, stretch, *weights)][seed % 2 :]
        x.requires_grad_(seed % 2 == 0)
        outputs = ops.distance_scores(x, pairs, size, stretch, units, weights)[:2]
        grads = torch.randn(2, pairs.size(1)).to(x).unbind()
        results.append(
            [t.float() for t in (*outputs, *torch.autograd.grad(outputs, inputs, grads))]
        )
    assert_close(*results, rtol=1e-3, atol=2e-4)


def test_equal_pairs_tie_in_any_place_and_order(device):
    torch.manual_seed(0)
    rows, _, size, _, *rest = distance_inputs(2, 0, 19, 35, device)
    arguments = rows.repeat(137, 1), path(274, device), size.repeat(137), None, *rest
    assert len(ops.distance_scores(*arguments)[0].unique()) == 1


@given(seeds, st.booleans())
def test_the_gradient_of_a_choice_is_that_of_a_softmax(device, seed, centred):
    torch.manual_seed(seed)
    pairs, cluster = random_pairs(12, 4), torch.randint(5, (12,))
    rows, (offers, centres) = torch.randn(12, 19), torch.randn(2, 5, 19)
    logit = (3 * torch.randn(pairs.size(1)) + 200).requires_grad_()
    loss = logit.sum() * 0
    for node in range(12):
        edges = (pairs == node).any(0)
        joined = cluster[pairs[:, edges].sum(0) - node]
        effects = ((rows[node] - centred * centres[joined]) * offers[joined]).sum(1)
        loss = loss + logit[edges].softmax(0) @ effects
    rows, offers, centres, cluster, pairs, logits = (
        t.detach().to(device) for t in (rows, offers, centres, cluster, pairs, logit)
    )
    effects = ops.join_effects(rows, offers, centres if centred else None, cluster, pairs)
    actual = ops.softmax_gradient(logits, effects, pairs, 12).cpu()
    assert_close(actual, torch.autograd.grad(loss, logit)[0], rtol=1e-4, atol=1e-4)
