import numpy as np
import pytest
import torch
from hypothesis import given
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_merge import (
    Coarsen,
    DenseMergeConv,
    MergePooling,
    SAGEAggregate,
    SparseSequential,
    contract,
)
from tests.support import Closeness, path, seeds

NAN = float("nan")


def merge_equals(**settings):
    """A layer that merges neighbours with equal features."""
    return MergePooling(1, scorer=Closeness(), threshold=0.9, rounds=1, **settings)


class ById(torch.nn.Module):
    """Merges the nodes whose features are equal, in two steps."""

    def __init__(self, directed=False):
        super().__init__()
        self.directed = directed

    def forward(self, x, edge_index, batch, edge_attr=None, edge_weight=None):
        nodes = torch.arange(len(x), device=x.device)
        x, edges, batch, info = contract(
            x, edge_index, nodes, batch, None, edge_attr, edge_weight, directed=self.directed
        )
        return contract(x, edges, x[:, 0].long(), batch, info, directed=self.directed)


def chain(ids, **attributes):
    """A path whose nodes `ById` merges as `ids` says. Lists become tensors."""
    tensors = {k: torch.tensor(v) if isinstance(v, list) else v for k, v in attributes.items()}
    return Data(torch.tensor(ids).float()[:, None], path(len(ids)), **tensors)


def ring(**attributes):
    """Four nodes and four edges, which merge into two nodes."""
    data = chain([0, 0, 1, 1], **attributes)
    data.edge_index = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
    return data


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
    out = Coarsen(ById())(data)
    assert {key: v if key == "name" else v.tolist() for key, v in out.items()} == {
        "x": [[0], [9]],
        "edge_index": [[0, 1], [1, 0]],
        "edge_attr": [[3], [3]],
        "edge_weight": [7, 7],
        "pos": [[2, 3], [7, 8]],
        "y": [4, 2],  # the third node is not for training, and a tie goes to the larger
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
    out = Coarsen(merge_equals())(data)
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
    options = {}, {"node_attrs": ["a"]}, {"edge_attrs": ["a"]}, {"label_attrs": ["a"]}
    assert len({repr(Coarsen(pool, **option)) for option in options}) == 4


def test_attributes_that_only_look_like_nodes_or_edges(device):
    coarsen = Coarsen(merge_equals())  # it follows the data to its device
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
    assert Coarsen(merge_equals())(data).edge_label.tolist() == [5, 5]


def test_a_node_joins_one_split_and_takes_that_splits_labels(device):
    split = torch.tensor([2, 2, 0, 1, 2, 1, 2, 3, 3, 2, 3])
    y = [7, 7, 1, 7, 8, 2, 8, 9, 9, 3, 4]
    data = chain(
        [0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3],
        test_mask=split == 2,
        val_mask=(split == 1).byte(),
        train_mask=(split == 0).numpy(),
        y=y,
        soft_label=[float(label) for label in y],
        target=np.array(y),
        price=[float(label) for label in y],
        height=[float(label) for label in y],
    )
    out = Coarsen(ById(), label_attrs="price")(data.to(device))
    masks = [out[f"{name}_mask"].tolist() for name in ("train", "val", "test")]
    assert masks == torch.eye(3, 4).tolist()
    for key in ("y", "soft_label", "target", "price"):
        assert out[key].tolist() == [1, 2, 3, 4]
    assert out.height.tolist() == [5.5, 6, 7, 4]


@given(seeds)
def test_no_label_crosses_any_of_several_splits(device, seed):
    torch.manual_seed(seed)
    split = torch.randint(4, (20, 3))
    masks = {f"{name}_mask": split == i for i, name in enumerate(["train", "val", "test"])}
    data = chain(torch.randint(5, (20,)).tolist(), y=torch.eye(20), **masks).to(device)
    out = Coarsen(ById())(data)
    assert (sum(out[key].long() for key in masks) <= 1).all()
    for node, sources in enumerate(out.y > 0):
        assert sources.any() and (out.label_index[sources] == node).all()
        for key in masks:
            assert (data[key][sources] == out[key][node]).all()


def test_splits_given_as_ids(device):
    data = chain(
        [0, 0, 1, 1, 2], train_idx=[1], test_index=[4, 0, 3], test_y=[5, 6, 7], y=[6, 1, 9, 7, 5]
    )
    out = Coarsen(ById())(data.to(device))
    assert (out.train_idx.tolist(), out.test_index.tolist()) == ([0], [2, 1])
    assert (out.test_y.tolist(), out.y.tolist()) == ([5, 7], [1, 7, 5])


def test_splits_of_edges(device):
    data = ring(
        edge_train_mask=[False, True, False, False],
        edge_test_mask=[True, False, True, True],
        edge_label=[9, 1, 9, 9],
    )
    out = Coarsen(ById())(data.to(device))
    assert (out.edge_train_mask.tolist(), out.edge_test_mask.tolist()) == ([1, 1], [0, 0])
    assert out.edge_label.tolist() == [1, 1]


def test_nan_is_unlabelled(device):
    data = chain([0, 0, 0, 1], y=[[1, NAN], [NAN, NAN], [2, 5], [NAN, 3]]).to(device)
    assert_close(Coarsen(ById())(data).y, data.y.new_tensor([[1.5, 5], [NAN, 3]]), equal_nan=True)


def test_only_node_ids_are_mapped(device):
    kept = {"index": [3], "graph_index": 2, "sample_index": [1], "scan_index": [99]}
    mapped = {"root_index": [3], "pair_index": [[0, 2], [3, -1]], "pos_edge_index": [[1], [2]]}
    data = chain(
        [0, 0, 1, 1],
        class_index=[3, 3, 2, 2],
        pos_edge_attr=[1.0],
        **{key: torch.tensor(value) for key, value in (kept | mapped).items()},
    )
    out = Coarsen(ById())(data.to(device))
    assert {key: out[key].tolist() for key in kept} == kept
    assert [out[key].tolist() for key in mapped] == [[1], [[0, 1], [1, -1]], [[0], [1]]]
    assert (out.class_index.tolist(), out.pos_edge_attr.tolist()) == ([3, 2], [1])


@pytest.mark.parametrize(
    ("key", "value", "results"),
    [
        ("bond_type", [1, 2, 3, 2], {"node": [2, 3], "edge": [2, 2]}),
        ("tags", np.array([1, 2, 3, 4]), {"node": [1, 3], "edge": [2, 2]}),
        ("anchor_index", [3], {"index": [1], "graph": [3]}),
    ],
)
def test_an_ambiguous_attribute_must_be_named(key, value, results, device):
    data, options = ring(**{key: value}).to(device), " or ".join(f"`{k}_attrs`" for k in results)
    with pytest.raises(ValueError, match=f"`{key}`.*{options}"):
        Coarsen(ById())(data)
    for kind, expected in results.items():
        assert Coarsen(ById(), **{f"{kind}_attrs": [key]})(data)[key].tolist() == expected


def test_names_settle_as_many_edges_as_nodes(device):
    keys = {"y": [2, 3], "pos": [2, 3], "node_type": [2, 3], "edge_type": [2, 2], "e_id": [2, 2]}
    out = Coarsen(ById())(ring(**{key: [1, 2, 3, 2] for key in keys}).to(device))
    assert {key: out[key].tolist() for key in keys} == keys


def test_a_batch_with_as_many_graphs_as_edges(device):
    graphs = [chain([i, i], y=[5 + i], index=[i]) for i in range(2)]
    out = Coarsen(ById())(Batch.from_data_list(graphs).to(device))
    assert (out.y.tolist(), out.batch.tolist()) == ([5, 6], [0, 1])
    assert out.index.tolist() == [0, 3]  # batching added the first graph's two nodes


def test_wrong_names_are_refused():
    with pytest.raises(ValueError, match="`a` is in `node_attrs` and `graph_attrs`"):
        Coarsen(ById(), node_attrs=["a"], graph_attrs=["a"])
    with pytest.raises(ValueError, match="`a` must have 4 rows, one per edge, not 2"):
        Coarsen(ById(), edge_attrs=["a"])(ring(a=[1, 2]))
    with pytest.raises(ValueError, match="`root_index` must be a tensor of node ids, below 4"):
        Coarsen(ById())(ring(root_index=[4]))


def test_a_subclass_says_where_the_rows_are():
    class Custom(Data):
        def __cat_dim__(self, key, value, *args, **kwargs):
            return {"votes": 1, "summary": None}.get(key, 0)

    votes = torch.tensor([[1.0, 3, 5, 7], [0, 2, 2, 4]])
    out = Coarsen(ById())(Custom(**chain([0, 0, 1, 1], votes=votes, summary=votes[0]).to_dict()))
    assert (out.votes.tolist(), out.summary.tolist()) == ([[2, 6], [1, 3]], [1, 3, 5, 7])


@pytest.mark.parametrize("directed", [False, True])
@given(seeds)
def test_edge_attributes_are_pooled_as_the_layers_pool_them(device, directed, seed):
    torch.manual_seed(seed)
    count = seed % 30
    x, edge_index = torch.randint(4, (9, 1)).float(), torch.randint(9, (2, count))
    offset, weight = torch.randn(count, 2), torch.rand(count, 1)
    data = Data(x, edge_index, offset, edge_offset=offset, edge_weight=weight).to(device)
    data.edge_ends = [tuple(ends) for ends in edge_index.T.tolist()]
    out = Coarsen(ById(directed))(data)
    given = data.edge_attr, data.edge_weight
    _, edges, _, info = contract(
        data.x, data.edge_index, data.x[:, 0].long(), None, None, *given, directed=directed
    )
    assert_close((out.edge_index, out.edge_size), (edges, info.edge_size))
    assert_close((out.edge_attr, out.edge_offset), (info.edge_attr, info.edge_attr))
    assert_close(out.edge_weight, info.edge_weight[:, None])
    for ends, column in zip(out.edge_ends, edges.T.tolist(), strict=True):
        assert info.labels[list(ends)].tolist() in (column, column if directed else column[::-1])


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_a_weighted_adj_t_through_a_directed_stack(device):
    adj = torch.tensor([[0, 1, 2.0, 0], [0, 0, 3, 0], [0, 0, 0, 0], [0, 0, 7, 0]])
    data = Data(torch.tensor([[0.0], [0], [5], [9]]), adj_t=adj.T.to_sparse_csr()).to(device)
    out = Coarsen(SparseSequential(merge_equals(directed=True), merge_equals(directed=True)))(data)
    assert (out.edge_index.T.tolist(), out.edge_weight.tolist()) == ([[0, 1], [2, 1]], [5, 7])


def test_edge_attributes_cannot_follow_edited_edges():
    class Pruning(torch.nn.Module):
        def forward(self, x, edge_index, batch):
            x, edge_index, batch, info = merge_equals()(x, edge_index, batch)
            return merge_equals()(x, edge_index[:, :1], batch, info)

    assert Coarsen(Pruning())(chain([0, 1, 2])).num_edges == 2
    with pytest.raises(ValueError, match=r"edits edges.*edge_type"):
        Coarsen(Pruning())(chain([0, 1, 2], edge_type=[4, 5]))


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
