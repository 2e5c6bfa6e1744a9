"""Graphs large enough that threads, on the CPU or a GPU, really run side by side."""

import threading

import pytest
import torch
from torch.testing import assert_close

from pyg_merge import grid_pairs, ops
from pyg_merge.ops.cpu import threads
from pyg_merge.ops.reference import edges, forests, means, selection, vectors
from tests.fixtures import thread_count
from tests.support import components, path

N = 300**2


@pytest.fixture(params=["torch's threads", "pool"], autouse=True)
def four_threads(request, monkeypatch):
    if request.param == "pool":
        monkeypatch.setattr(threads, "_parallel_for", None)
    with thread_count(4):
        yield


def test_parts_run_at_once_and_errors_come_back():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(threads.each(meeting.wait, [(), ()])) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        threads.each(lambda n: 1 / n, [(1,), (0,)])


GRAPHS = {
    "grid": lambda: grid_pairs((300, 300)),
    "shuffled path": lambda: torch.randperm(N)[path(N)],
    "star": lambda: torch.stack([torch.arange(N - 1), torch.full((N - 1,), N - 1)]),
    "tangle": lambda: torch.randint(N, (2, 8 * N)),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_round_equals_the_references(graph, device):
    def both(reference, *args):
        expected = reference(*args)
        assert_close(getattr(ops, reference.__name__)(*args), expected)
        return expected

    torch.manual_seed(0)
    pairs = both(edges.undirected, GRAPHS[graph]().to(device), N)
    assert torch.equal(ops.undirected(ops.directed(pairs, N)[0], N), pairs)
    x, size = torch.randn(N, 5, device=device), torch.randint(1, 9, (N,), device=device)
    score = torch.randint(100, pairs.shape[1:], device=device) / 100
    both(vectors.pick, score, both(selection.ranking, score))
    both(selection.select_edges, score, pairs, x.round(), size, 0.2, True)
    both(
        vectors.flatnonzero,
        chosen := both(selection.select_edges, score, pairs, x, None, 0.2, False),
    )
    assert ops.components(pairs, None, N)[0].tolist() == components(pairs, N)
    cluster, first = both(forests.components, pairs, chosen, N)
    both(edges.quotient, pairs, cluster, len(first), size[pairs[0]])
    both(means.segment_mean, x, cluster, size, len(first))
    both(means.segment_mean, score[:, None], cluster[pairs[0]], chosen, len(first))
    both(means.neighbor_mean, x, pairs, size)


@pytest.mark.parametrize("bad", [-1, N, 2**40])
def test_take_refuses_an_index_out_of_range(bad):
    index = torch.arange(N)
    index[-1] = bad
    with pytest.raises(IndexError):
        ops.pick(torch.ones(N), index)
