import numpy as np
import pytest
import torch
from hypothesis import given

from pyg_merge import metrics
from pyg_merge.graph.graph import Graph
from pyg_merge.graph.regions import RegionTable
from pyg_merge.segment.graph_input import read_graph
from pyg_merge.segment.model import Config, Model, RegionScorer
from pyg_merge.segment.pieces import labelled_pieces, split_labels
from pyg_merge.segment.region_graph import Contacts, Labelled, RegionGraph, batch_of
from pyg_merge.segment.training import Stage, descend, merging_loss, train
from pyg_merge.segment.validation import Validation, hold_out, validate
from tests.scenes import cloud
from tests.support import scramble, seeds


def example(seed, annotators=1):
    """Fragments of several sizes, with a noisy chance of a boundary, and their regions."""
    torch.manual_seed(seed)
    data = cloud(seed, 120)
    pairs = read_graph(data, "cpu").graph.pairs
    apart = 0.45 * (data.y[pairs[0]] != data.y[pairs[1]]) + 0.55 * torch.rand(pairs.size(1))
    size, length = torch.randint(1, 9, (120,)), torch.randint(1, 5, apart.shape)
    y = torch.stack([data.y // (k + 1) for k in range(annotators)]).masked_fill(size == 1, -1)
    graph = Graph(data.x, pairs, size, length, apart[:, None])
    return Labelled(graph, RegionTable.from_regions(y, size)), y


def model(**settings):
    return Model(Config(**settings), torch.nn.Identity(), RegionScorer(4, 1))


def test_a_new_scorer_is_average_linkage():
    graph, fresh = example(0)[0].graph, model().eval()
    scramble(fresh.scorer.perceptron)
    fresh.scorer.reset()
    hierarchy = fresh.hierarchy(RegionGraph(graph, graph.size))
    for count in (40, 10):
        partition = hierarchy.partition(num_segments=count)
        ends, merged = partition.cluster[graph.pairs].sort(0).values, graph.contract(partition)
        for pair, chance in zip(merged.pairs.T, fresh.scorer(merged).tolist(), strict=True):
            weights = graph.edge_size * (ends == pair[:, None]).all(0)
            assert 1 - chance == pytest.approx(
                np.average(graph.edge_attr[:, 0], weights=weights), abs=1e-5
            )


@pytest.mark.parametrize("harmless", [0, 3])
def test_training_runs_the_rounds_of_inference(harmless):
    labelled, both, sizes = example(0)[0], model(harmless=harmless), []
    scramble(both.scorer.perceptron, 0.3)
    merging_loss(both.train(), labelled, 1)  # it notes the range of the sizes
    both.scorer.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].size.tolist()))
    merging_loss(both, labelled, 1)
    trained, sizes[:] = sizes[:], []
    both.eval().hierarchy(RegionGraph(labelled.graph, labelled.graph.size))
    assert len(trained[-1]) < 30 and trained == sizes[: len(trained)]


def test_a_correction_that_does_harm_is_not_kept():
    held_out, trainee, kept = [example(seed)[0] for seed in range(3)], model(), []
    truth = example(9)[0].truth  # of another graph
    harm = descend(
        trainee, lambda: merging_loss(trainee, held_out[0]._replace(truth=truth), 1), 40, 0.05
    )
    stages = Stage("", iter([0.0]), 1, (1,)), Stage("", harm, 40, (1,))
    train(trainee, stages, lambda: held_out, lambda *both: kept.append(both), False)
    ((best, result),) = kept
    assert not best.scorer.perceptron.lins[-1].weight.any()
    assert validate(trainee, held_out).score < result.score == validate(best, held_out).score


@pytest.mark.parametrize(
    ("slack", "last", "expected"), [(0, 0.8, 0.3), (0.05, 0.76, 0.6), (0.05, 0.74, 0.3)]
)
def test_a_later_stage_may_lose_only_the_slack(monkeypatch, slack, last, expected):
    results, kept = iter([Validation(0.3, 0.8, 0), Validation(0.6, last, 0)]), []
    monkeypatch.setattr("pyg_merge.segment.training.validate", lambda *_: next(results))
    stages = [Stage("", iter([0.0]), 1, (1,)) for _ in range(2)]
    train(model(), stages, list, lambda best, _: kept.append(best), False, slack=slack)
    assert kept[-1].config.threshold == expected


def test_validation_scores_are_those_of_the_pixels():
    (labelled, y), fresh = example(0, annotators=3), model().eval()
    graph = labelled.graph
    threshold, covering, vi, _ = validate(fresh, [labelled])
    pixel = torch.repeat_interleave(graph.size)
    found = fresh.hierarchy(RegionGraph(graph, graph.size, pixel)).cut(threshold)
    scores = metrics.compare(found, y[:, pixel])
    assert (covering, vi) == pytest.approx((scores.covering, scores.vi))


def test_a_batch_has_the_targets_of_its_examples():
    examples = [example(seed, annotators=seed + 1)[0] for seed in range(3)]
    graph, truth = batch_of(examples)
    alone = [t.agreement(g.pairs, torch.float32)[0] for g, t in examples]
    torch.testing.assert_close(truth.agreement(graph.pairs, torch.float32)[0], torch.cat(alone))


@given(seeds)
def test_contacts_combine_in_any_order(seed):
    torch.manual_seed(seed)
    parts = [
        Contacts(torch.randint(6, (2, 9)), torch.randint(1, 9, (9,)), torch.rand(9, 2))
        for _ in range(3)
    ]
    in_steps = Contacts.combine([parts[2], Contacts.combine(parts[1::-1], 6)], 6)
    torch.testing.assert_close(in_steps, Contacts.combine(parts, 6))


@pytest.mark.parametrize(("count", "held"), [(2, 1), (15, 2), (200, 20), (5000, 40)])
def test_held_out_examples_are_not_trained_on(count, held):
    used, held_out = hold_out(
        range(count), lambda _: None, lambda _: True, np.random.default_rng(0)
    )
    assert len(held_out) == held
    assert sorted(used + held_out) == list(range(count))


def test_only_examples_with_a_boundary_are_held_out():
    used, held_out = hold_out(range(100), lambda _: None, lambda k: k < 9, np.random.default_rng(0))
    assert len(used) == 98 and max(held_out) < 9


def test_one_graph_has_a_part_of_its_labels_held_out():
    data, rng = cloud(0, 1000), np.random.default_rng(0)
    examples = list(labelled_pieces(read_graph(data, "cpu").graph, data.y[None], rng))
    parts = hold_out(examples, lambda one: split_labels(one, rng), lambda _: True, rng)
    used, held_out = (part.truth.entries[0] for (part,) in parts)
    assert sorted([*used.tolist(), *held_out.tolist()]) == list(range(1000))
    assert 150 < len(held_out) < 250 and len(data.y[held_out].unique()) > 1
