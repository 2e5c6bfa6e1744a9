import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_undirected

from pyg_merge import GraphSegmenter
from pyg_merge.segment import graph_segmenter, pieces
from pyg_merge.segment.graph_input import read_graph
from pyg_merge.segment.graph_network import GraphNetwork
from tests.scenes import cloud
from tests.support import components, path, random_graph, renumber


def fit(graphs, steps=2, device="cpu", **options):
    return GraphSegmenter(16, 1, device).fit(graphs, steps, 0.02, progress=False, **options)


def unseen_score(model, change=lambda graph: graph):
    graphs = [change(cloud(seed)) for seed in range(100, 108)]
    return np.mean([adjusted_rand_score(graph.y, model.segment(graph)) for graph in graphs])


@pytest.fixture(scope="module")
def model(device):
    return fit([cloud(seed) for seed in range(40)], 150, device)


def test_it_learns_which_channels_matter_from_many_graphs(model):
    assert unseen_score(model) > 0.8
    assert unseen_score(model, lambda graph: graph.update({"x": graph.x.flip(1)})) < 0.6
    assert model.threshold == model.validation.threshold


def test_without_the_updates_it_does_not(monkeypatch):
    monkeypatch.setattr(graph_segmenter, "descend", lambda _, loss, steps, rate: iter([0] * steps))
    assert unseen_score(fit([cloud(seed) for seed in range(40)], 150)) < 0.7


def test_it_learns_from_one_large_graph_with_labels_in_a_part(device):
    graph = cloud(0, 9000, 180)
    graph.y[graph.y % 5 == 0] = -1
    assert unseen_score(fit(graph, 100, device)) > 0.8


def test_it_learns_from_edge_features_whose_sign_follows_their_direction():
    def hide(graph):
        edges = to_undirected(graph.edge_index)
        step = (graph.y[edges[0]] - graph.y[edges[1]]).sign()
        return Data(torch.ones(graph.num_nodes, 1), edges, step * 1e4, y=graph.y)

    assert unseen_score(fit([hide(cloud(seed)) for seed in range(6)], 60), hide) > 0.9


def test_cuts_are_connected_exact_and_large_enough(model):
    graph = cloud(100)
    labels = model.segment(graph, num_segments=9, min_size=5)
    inner = graph.edge_index[:, labels[graph.edge_index].diff(dim=0)[0] == 0]
    assert components(inner, 300) == labels.tolist()
    assert labels.max() == 8 and labels.bincount().min() >= 5
    assert torch.equal(model.hierarchy(graph).cut().cpu(), model.segment(graph))


def test_batches_and_untidy_forms_give_the_same_segments(model):
    graph, other = cloud(100), cloud(101)
    expected = model.segment(graph).tolist()
    assert renumber(model.segment(Batch.from_data_list([other, graph]))[300:]) == expected
    edges = torch.cat([to_undirected(graph.edge_index).flip(1), torch.zeros(2, 1).long()], dim=1)
    assert model.segment(Data(graph.x.double(), edges.int())).tolist() == expected
    adj_t = torch.sparse_coo_tensor(graph.edge_index, torch.ones(1800), (300, 300))
    assert model.segment(Data(graph.x, adj_t=adj_t)).tolist() == expected


def test_min_size_counts_node_weights(model):
    graph = cloud(100)
    graph.node_weight = 1 + torch.rand(300)
    labels = model.segment(graph, threshold=1, min_size=12.5)
    assert labels.max() > 10 and labels.bincount(graph.node_weight).min() >= 12.5


def test_units_do_not_matter():
    def scaled(seed, unit):
        graph = cloud(seed)
        graph.x, graph.node_weight = graph.x * unit, torch.linspace(0.5, 1.5, 300) * unit
        return graph

    models = [fit([scaled(seed, unit) for seed in range(5)], 4) for unit in (1, 2**-20)]
    first, second = (m.segment(scaled(9, u), 20) for m, u in zip(models, (1, 2**-20), strict=True))
    assert torch.equal(first, second)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_graphs_without_edges_pass_through(model, count):
    assert model.segment(Data(torch.ones(count, 4), path(0))).tolist() == list(range(count))


def test_a_saved_model_is_the_same(model, tmp_path, device):
    model.save(tmp_path / "model")
    loaded, graph = GraphSegmenter.load(tmp_path / "model", device), cloud(100)
    assert loaded.threshold == model.threshold
    assert torch.equal(loaded.hierarchy(graph).edges, model.hierarchy(graph).edges)
    loaded.fit([cloud(seed) for seed in range(50, 60)], 1, 1e-9, progress=False)
    assert torch.equal(loaded.segment(graph, 9), model.segment(graph, 9))


def test_a_seed_repeats_for_lists_loaders_and_batches(tmp_path):
    graphs, state = [cloud(seed, 40) for seed in range(6)], torch.get_rng_state()
    forms = graphs, DataLoader(graphs, 4), Batch.from_data_list(graphs), iter(graphs)
    first, *others = (fit(form, checkpoint=tmp_path / "model").state_dict() for form in forms)
    assert torch.equal(state, torch.get_rng_state())
    for other in (*others, GraphSegmenter.load(tmp_path / "model").state_dict()):
        torch.testing.assert_close(other, first, rtol=0, atol=0)


def test_the_convolutions_are_graphsage():
    x, edge_index = random_graph(0, degree=2)
    network, conv, seen = GraphNetwork(5, 0, 8, 1), SAGEConv(8, 8), []
    conv.load_state_dict(network.convs[0].state_dict())
    network.nodes.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    network(read_graph(Data(x, edge_index), x.device).graph)
    x = network.embed(x)
    torch.testing.assert_close(seen[0], x + conv(network.norms[0](x), edge_index))


def test_pieces_around_hubs_keep_their_edges():
    leaves = torch.arange(4, 40_000)
    data = Data(torch.zeros(40_000), torch.cat([path(4), torch.stack([leaves % 4, leaves])], dim=1))
    graph, y = read_graph(data, "cpu").graph, torch.arange(40_000)[None] % 4
    found = [piece for piece, _ in pieces.labelled_pieces(graph, y, np.random.default_rng(0))]
    assert sum(piece.num_edges for piece in found) > 30_000


def test_pieces_are_disjoint_whole_subgraphs(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE", 300)
    data = cloud(0)
    data.x = torch.arange(300.0)
    graph, seen = read_graph(data, "cpu").graph, []
    for piece, _ in pieces.labelled_pieces(graph, data.y[None], np.random.default_rng(0)):
        nodes = piece.x[:, 0].long()
        assert torch.equal(
            nodes[piece.pairs], graph.pairs[:, torch.isin(graph.pairs, nodes).all(0)]
        )
        assert pieces.cost(piece) < 320
        seen += nodes.tolist()
    assert len(seen) == len(set(seen)) > 290


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "`y` must be a tensor"),
        ({"y": torch.zeros(7).long()}, "`y` must have shape"),
        ({"y": torch.rand(40)}, "integers"),
        ({"y": torch.full((40,), -1)}, "no labelled"),
        ({"y": torch.zeros(40).long()}, "no boundary"),
        ({"x": None}, "data.x"),
        ({"x": torch.full((40, 4), torch.nan)}, "NaN"),
        ({"edge_index": None}, "edge_index"),
        ({"node_weight": -torch.ones(40)}, "node_weight"),
    ],
)
def test_bad_training_data_is_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit([Data(**cloud(0, 40).to_dict() | change)])


def test_other_features_than_in_training_are_refused(model):
    graph = cloud(0)
    with pytest.raises(ValueError, match="3 channels"):
        model.segment(Data(graph.x[:, :3], graph.edge_index))
    with pytest.raises(ValueError, match="as they were in training"):
        model.segment(Data(graph.x, graph.edge_index, torch.ones(graph.num_edges)))
    with pytest.raises(RuntimeError, match="untrained"):
        GraphSegmenter().segment(graph)


def test_the_network_gives_the_same_in_chunks(monkeypatch):
    monkeypatch.setattr("pyg_merge.segment.graph_network._ROWS", 1)
    x, edge_index = torch.randn(20_000, 5), path(20_000)
    network, graph = GraphNetwork(5, 0, 8, 2), read_graph(Data(x, edge_index), x.device).graph
    whole = network(graph)
    with torch.no_grad():
        torch.testing.assert_close(network(graph).edge_attr, whole.edge_attr)


@pytest.mark.parametrize("kind", ["standardised", "constant"])
def test_a_model_counts_as_trained_whatever_its_features(kind):
    graph = cloud(0, 150)
    x = graph.x.double()
    graph.x = (
        ((x - x.mean(0)) / x.std(0, correction=0)).float() if kind != "constant" else 0 * x + 1
    )
    model = GraphSegmenter(8, 1).fit(graph, 4, progress=False)
    before = model.model.network.mean.clone()
    graph.x = graph.x + 5
    assert torch.equal(model.fit(graph, 2, progress=False).model.network.mean, before)
