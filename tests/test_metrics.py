import itertools
from collections import Counter
from math import log2

import numpy as np
import pytest
from skimage.metrics import variation_of_information

from pyg_merge import metrics


def by_definition(found, true):
    """Every measure from sets of pixels and lists of pairs."""
    n = len(true)
    segments, regions = ([{*np.flatnonzero(ids == k)} for k in set(ids)] for ids in (found, true))
    covering = sum(len(r) * max(len(r & s) / len(r | s) for s in segments) for r in regions) / n
    asa = sum(max(len(r & s) for r in regions) for s in segments) / n
    vi = -sum(
        len(r & s) / n * (log2(len(r & s) / len(r)) + log2(len(r & s) / len(s)))
        for r, s in itertools.product(regions, segments)
        if r & s
    )
    pairs = Counter(
        (found[i] == found[j], true[i] == true[j]) for i, j in itertools.combinations(range(n), 2)
    )
    both, neither, extra, missed = pairs[1, 1], pairs[0, 0], pairs[1, 0], pairs[0, 1]
    chance = (both + extra) * (both + missed) / pairs.total()
    ari = (both - chance) / (both + (extra + missed) / 2 - chance)
    are = 1 - 2 * both / (2 * both + extra + missed)
    return covering, (both + neither) / pairs.total(), vi, ari, asa, are


@pytest.mark.parametrize("seed", range(4))
def test_measures_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    found = rng.choice([-7, 0, 3, 2**40] if seed % 2 else [0, 2, 5], (6, 7))
    truth = rng.choice([-1, 0, 1, 9, 10**9], (3, 6, 7))
    expected = np.mean([by_definition(found[t >= 0], t[t >= 0]) for t in truth], axis=0)
    scores = metrics.compare(found, truth)
    assert scores == pytest.approx(expected)
    assert metrics.covering(found, truth) == pytest.approx(scores.covering)
    assert metrics.variation_of_information(found, truth) == pytest.approx(scores.vi)
    assert metrics.achievable_accuracy(found, truth) == pytest.approx(scores.asa)
    assert metrics.adapted_rand_error(found, truth) == pytest.approx(scores.are)


@pytest.mark.parametrize("labels", [[4], [1, 1, 1], [0, 1, 2], [0, 0, 1]])
def test_agreement_is_perfect_in_degenerate_cases(labels):
    assert metrics.compare(labels, labels) == pytest.approx((1, 1, 0, 1, 1, 0))


def test_an_annotator_who_labelled_nothing_is_left_out():
    assert metrics.covering([0, 0, 1], [[2, 2, 3], [-1, -1, -1]]) == 1


@pytest.mark.parametrize(
    ("truth", "message"), [([0, 1], "shape"), ([0.5, 1, 2], "integers"), ([-1] * 3, "no labels")]
)
def test_bad_truth_is_refused(truth, message):
    with pytest.raises(ValueError, match=message):
        metrics.compare([0, 1, 2], truth)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("iou", [0.5, 0.7])
def test_matches_and_the_parts_of_vi_follow_their_definitions(seed, iou):
    rng = np.random.default_rng(seed)
    truth = rng.choice([0, 0, 3, 4, 9, 10**9], 60)
    found = np.where(rng.random(60) < 0.75, truth * 7, rng.choice([0, 21, 28, 5], 60))
    true, ours = ([ids == k for k in set(ids) - {0}] for ids in (truth, found))
    matched = sum((a & b).sum() > iou * (a | b).sum() for a in true for b in ours)
    assert metrics.match_objects(found, truth, iou) == (matched, len(true), len(ours))
    expected = variation_of_information(
        *(np.unique(ids, return_inverse=True)[1] for ids in (truth, found))
    )
    assert metrics.split_and_merge(found, truth) == pytest.approx(tuple(expected))


def test_a_blank_result_has_a_high_covering_but_no_f1():
    truth, blank = np.array([0] * 18 + [1, 2]), np.zeros(20, int)
    matches = metrics.match_objects(blank, truth)
    assert metrics.covering(blank, truth) > 0.8
    assert (matches.f1, matches.precision, matches.recall) == (0, 0, 0)
    assert metrics.split_and_merge(blank, truth)[0] == 0 < metrics.split_and_merge(blank, truth)[1]
