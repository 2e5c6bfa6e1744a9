import torch
from torch_geometric.data import Batch, Data

from pyg_merge import Coarsen, MergePooling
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
