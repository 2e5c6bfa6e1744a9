import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from pyg_merge import DenseMergeConv, MergePooling, choose_threshold, partition_score
from tests.support import Closeness, path

# Scores along the path: 0.8 within the regions, and 1/3 between them.
GRAPH = Data(
    x=torch.tensor([[0], [0.25], [2.25], [2.5]]), edge_index=path(4), y=torch.tensor([7, 7, 1, 1])
)


@pytest.mark.parametrize(
    "model",
    [DenseMergeConv(1, scorer=Closeness()), MergePooling(1, linkage="all", scorer=Closeness())],
)
def test_the_middle_of_the_best_range_wins(model):
    before = model.threshold
    choice = choose_threshold(model, DataLoader([GRAPH] * 3, 2), [0.9, 0.1, 0.4, 0.6, 0.7])
    assert (choice.threshold, choice.score) == (0.6, 1)
    assert choice.scores == {0.1: 0, 0.4: 1, 0.6: 1, 0.7: 1, 0.9: 0}
    assert model.threshold == before


def test_the_score_is_a_mean_over_graphs_of_their_labelled_nodes():
    other = GRAPH.clone()
    other.y = torch.tensor([-1, 2, 2, 3])
    score = partition_score(MergePooling(1, scorer=Closeness()), DataLoader([GRAPH, other], 2))
    assert score == pytest.approx((1 + adjusted_rand_score([2, 2, 3], [0, 1, 1])) / 2)


def test_what_cannot_be_scored_is_named():
    pool = MergePooling(1)
    with pytest.raises(ValueError, match="`metric` returned NaN"):
        choose_threshold(pool, GRAPH, metric=lambda regions, labels: torch.nan)
    with pytest.raises(TypeError, match="convert it with to_sparse"):
        partition_score(DenseMergeConv(1), GRAPH)
    with pytest.raises(TypeError, match="`data` must be a Data, not tuple"):
        partition_score(pool, [(GRAPH.x, GRAPH.edge_index)])
