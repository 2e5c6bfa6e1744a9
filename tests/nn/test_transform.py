import pytest
import torch
from torch_geometric.data import Batch, Data

from pyg_merge import Coarsen, DenseMergeConv, MergePooling, SAGEAggregate
from tests.support import Closeness, path


def test_every_attribute_follows_the_merge():
    data = Data(
        x=torch.tensor([[0.0], [0], [0], [9], [9]]),
        edge_index=path(5),
        edge_attr=torch.tensor([[1.0], [2], [3], [4]]),
        edge_weight=torch.tensor([5.0, 6, 7, 8]),
        pos=torch.arange(10.0).view(5, 2),
        y=torch.tensor([4, 1, 1, 2, 2]),
        train_mask=torch.tensor([True, True, False, False, False]),
        name="five",
    )
    out = Coarsen(MergePooling(1, scorer=Closeness()))(data)
    assert {key: v if key == "name" else v.tolist() for key, v in out.items()} == {
        "x": [[0], [9]],
        "edge_index": [[0, 1], [1, 0]],
        "edge_attr": [[3], [3]],
        "edge_weight": [7, 7],
        "pos": [[2, 3], [7, 8]],
        "y": [1, 2],
        "train_mask": [True, False],
        "name": "five",
        "node_size": [3, 2],
        "edge_size": [1, 1],
        "label_index": [0, 0, 0, 1, 1],
    }
    assert data.num_nodes == 5
    assert Batch.from_data_list([out, out]).label_index.tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]


def test_links_names_and_unlabelled_nodes():
    data = Data(
        x=torch.tensor([[0.0], [0], [0], [9], [9]]),
        adj_t=torch.sparse_coo_tensor(path(5), torch.ones(4), (5, 5), check_invariants=True),
        y=torch.tensor([-1, 3, -1, -1, -1]),
        names=list("abcde"),
        edge_label_index=torch.tensor([[0, 4, 1, 2], [4, 3, 2, 3]]),
        edge_label=torch.tensor([0, 1, 1, 1]),
    )
    out = Coarsen(MergePooling(1, scorer=Closeness()))(data)
    assert (out.y.tolist(), out.names, out.edge_label.tolist()) == (
        [3, -1],
        ["a", "d"],
        [0, 1, 1, 1],
    )
    assert out.edge_label_index.tolist() == [[0, 1, 0, 0], [1, 1, 0, 1]]


def test_other_weights_or_settings_give_another_repr():
    pool = MergePooling(2)
    texts = [repr(Coarsen(pool)), repr(Coarsen(pool)), repr(Coarsen(MergePooling(2)))]
    pool.threshold = 0.7
    assert texts[0] == texts[1] and len({*texts, repr(Coarsen(pool))}) == 3


def test_attributes_that_only_look_like_nodes_or_edges(device):
    coarsen = Coarsen(MergePooling(1))  # it follows the data to its device
    pair = Data(
        x=torch.zeros(2, 1),
        edge_index=path(2),
        y=torch.tensor([3]),
        edge_label=torch.tensor([0, 1]),
        edge_label_index=torch.tensor([[0, 1], [1, 1]]),
        refractive_index=torch.tensor([1.0, 2.0]),
    )
    out = coarsen(pair.to(device))
    assert (out.num_nodes, out.y.tolist(), out.edge_label.tolist()) == (1, [3], [0, 1])
    assert out.refractive_index.tolist() == [1.5]


def test_a_label_on_every_edge_is_pooled():
    data = Data(torch.tensor([[0.0], [0], [9], [9]]), path(4), edge_label=torch.tensor([4, 5, 6]))
    assert Coarsen(MergePooling(1, scorer=Closeness()))(data).edge_label.tolist() == [5, 5]


class Forgetful(MergePooling):
    def forward(self, x, edge_index, batch):
        return super().forward(*super().forward(x, edge_index, batch)[:3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MergePooling(-1), "lazy weights"),
        (lambda: DenseMergeConv(1), "convert it with to_sparse"),
        (lambda: SAGEAggregate(1, 1), "must return a merge's `info`"),
        (lambda: Forgetful(1), "must pass each merge's `info` on"),
    ],
)
def test_unfit_models_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Coarsen(make())(Data(torch.zeros(4, 1), path(4)))
