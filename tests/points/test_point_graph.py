import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score, jaccard_score
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.nn import avg_pool

from benchmarks.points.data import majority_miou
from pyg_merge import GraphSegmenter, metrics
from pyg_merge.points import PointGraph, point_graph, untrained
from pyg_merge.points import cloud as cloud_module
from pyg_merge.segment import graph_segmenter
from tests.points.clouds import carpet, corner


def cut(cloud, count=12, model=None):
    model = GraphSegmenter() if model is None else model
    return model.segment(PointGraph()(cloud), num_segments=count)


def fit(device="cpu"):
    graphs = [PointGraph()(carpet(seed)) for seed in range(10)]
    return GraphSegmenter(16, 1, device).fit(graphs, 200, 0.02, progress=False)


def unseen_score(model):
    clouds = [carpet(seed) for seed in range(100, 106)]
    return np.mean([adjusted_rand_score(c.y, model.segment(PointGraph()(c))) for c in clouds])


@pytest.fixture(scope="module")
def model(device):
    return fit(device)


@pytest.fixture(params=["untrained", "trained"])
def either(request, device):
    trained = request.param == "trained"
    return request.getfixturevalue("model") if trained else GraphSegmenter(device=device)


def test_edges_come_from_the_nearest_points_and_the_input_is_kept():
    cloud = carpet(0)
    graph = PointGraph(5)(cloud)
    nearest = KDTree(cloud.pos).query(cloud.pos, 6)[1][:, 1:]
    expected = {(j, i) for i, row in enumerate(nearest.tolist()) for j in row}
    found = set(map(tuple, graph.edge_index.T.tolist()))
    assert expected <= found and len(found - expected) < 10
    assert graph.validate() and cloud.edge_index is None
    assert torch.equal(graph.x[:, PointGraph.num_features :], cloud.x)
    assert torch.equal(graph.pos, cloud.pos) and torch.equal(graph.y, cloud.y)


def test_features_tell_floors_from_walls():
    graph = PointGraph()(corner(0))
    inner = graph.pos.sort().values[:, 1] > 0.15
    assert (graph.normal.gather(1, graph.y[:, None])[inner].abs() > 0.99).all()
    torch.testing.assert_close(graph.x[inner, 3], (graph.y[inner] < 2).float(), atol=0.1, rtol=0)


def test_with_no_training_it_finds_planes_and_colours():
    assert adjusted_rand_score(corner(1).y, cut(corner(1), 3)) > 0.75
    assert metrics.achievable_accuracy(cut(carpet(1), 30), carpet(1).y) > 0.95
    labels = GraphSegmenter().segment(PointGraph()(corner(1)))
    assert labels.max() < 100 and metrics.achievable_accuracy(labels, corner(1).y) > 0.93


def test_it_learns_which_channel_matters(model):
    assert unseen_score(model) > 0.85


def test_without_the_updates_it_does_not(monkeypatch):
    monkeypatch.setattr(graph_segmenter, "descend", lambda _, loss, steps, rate: iter([0] * steps))
    assert unseen_score(fit()) < 0.7


def test_order_and_repeats_change_nothing(either):
    cloud = carpet(2)
    cloud.pos = (cloud.pos * 200).round()  # with ties, as in a LAS file
    cloud = cloud.subgraph(torch.tensor(np.unique(cloud.pos, axis=0, return_index=True)[1]))
    count, rng = len(cloud.pos), np.random.default_rng(0)
    rows = rng.permutation(np.r_[:count, rng.integers(count, size=900), [7] * 500])
    other = Data(pos=cloud.pos[rows], x=cloud.x[rows])
    assert adjusted_rand_score(cut(cloud, 12, either)[rows], cut(other, 12, either)) == 1


@pytest.mark.parametrize(("scale", "origin"), [(1, 5412345.0), (1e-6, 0), (1000, -3e6)])
def test_units_origin_and_the_scale_of_colours_change_nothing(either, scale, origin):
    cloud = carpet(3)
    other = Data(pos=cloud.pos * scale + origin, x=cloud.x * 257)
    assert adjusted_rand_score(cut(cloud, 12, either), cut(other, 12, either)) > 0.98


@pytest.mark.parametrize("far", [30, -9999, 1e10, 3e38, 1e200])
def test_strays_leave_the_rest_alone(either, far):
    cloud = carpet(4)
    strays = far * torch.tensor([[1, 1, 1], [0, 0, 1], [-1, 0, 0]], dtype=torch.float64)
    other = Data(pos=torch.cat([cloud.pos, strays]), x=torch.cat([cloud.x, cloud.x[:3] * 1e4]))
    clean, found = (either.segment(PointGraph()(c)) for c in (cloud, other))
    assert adjusted_rand_score(clean, found[:-3]) > 0.9


def test_uneven_density_keeps_planes_apart():
    cloud = corner(5, 20_000)
    kept = np.random.default_rng(0).random(20_000) < 30 ** -cloud.pos[:, 0].numpy()
    cloud = cloud.subgraph(torch.tensor(kept))
    assert metrics.achievable_accuracy(cut(cloud, 30), cloud.y) > 0.96


@pytest.mark.parametrize(
    "pos", [[[0, 0, 0]], [[1, 2, 3]] * 50, [[0, 0, 0], [0, 0, 1]], [[i, 0, 0] for i in range(40)]]
)
def test_tiny_and_degenerate_clouds(either, pos):
    cloud = Data(pos=torch.tensor(pos), x=torch.ones(len(pos), 3))
    assert cut(cloud, 1, either).tolist() == [0] * len(pos)


def test_a_regular_grid_gives_small_fragments():
    pos = torch.cartesian_prod(torch.arange(80.0), torch.arange(80.0), torch.zeros(1))
    assert PointGraph()(Data(pos=pos)).fragment.bincount().max() < 80


def test_blocks_and_chunks_keep_the_quality(either, monkeypatch):
    cloud = carpet(6)
    graph = PointGraph()(cloud)
    whole = either.segment(graph)
    monkeypatch.setattr(cloud_module, "_CHUNK", 1600)
    assert adjusted_rand_score(whole, either.segment(graph)) > 0.99
    monkeypatch.setattr(point_graph, "_CHUNK", 100)
    torch.testing.assert_close(PointGraph()(cloud).to_dict(), graph.to_dict())
    monkeypatch.setattr(untrained, "_BLOCK", 600)
    assert metrics.achievable_accuracy(cut(cloud, 40, either), cloud.y) > 0.95


def test_a_batch_is_cut_as_its_clouds_are(either):
    graphs = [PointGraph()(carpet(seed, 600 + 300 * seed)) for seed in range(3)]
    graphs[1].pos += 6e6
    labels = either.segment(Batch.from_data_list(graphs), num_segments=9)
    alone = [either.segment(graph, num_segments=9) + 9 * i for i, graph in enumerate(graphs)]
    assert adjusted_rand_score(labels, torch.cat(alone)) > 0.99


def test_levels_nest_and_pyg_pools_over_them():
    graph = PointGraph()(carpet(7))
    hierarchy, pooled = GraphSegmenter().hierarchy(graph), graph
    labels = torch.arange(graph.num_nodes)
    for count, cluster in zip((90, 20, 4), hierarchy.levels([90, 20, 4], 5), strict=True):
        pooled, labels = avg_pool(cluster, pooled), cluster[labels]
        assert pooled.num_nodes == count
        assert torch.equal(labels, hierarchy.cut(num_segments=count, min_size=5))
    with pytest.raises(ValueError, match="must not rise"):
        hierarchy.levels([4, 20])


def test_a_subgraph_and_a_stored_graph_can_be_cut(model, tmp_path):
    graph = PointGraph()(carpet(101))
    half = graph.subgraph(graph.pos[:, 0] < 0.6)
    assert adjusted_rand_score(half.y, model.segment(half)) > 0.7
    InMemoryDataset.save([graph, graph], str(tmp_path / "data.pt"))
    (dataset := InMemoryDataset()).load(str(tmp_path / "data.pt"))
    model.save(tmp_path / "model")
    assert torch.equal(
        GraphSegmenter.load(tmp_path / "model", model.device).segment(dataset[1]),
        model.segment(graph),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pos": None}, "`pos` must be a tensor"),
        ({"pos": torch.zeros(50, 2)}, "`pos` must have shape"),
        ({"pos": torch.zeros(0, 3)}, "at least one point"),
        ({"pos": torch.full((50, 3), torch.nan)}, "`pos` has NaN"),
        ({"pos": torch.zeros(1, 3).expand(2**28, 3)}, "at most"),
        ({"x": torch.zeros(49)}, "a row for each"),
        ({"x": torch.full((50,), torch.inf)}, "`x` has NaN"),
        ({"batch": torch.zeros(50)}, "is a batch"),
    ],
)
def test_bad_clouds_are_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PointGraph()(Data(**corner(0, 50).to_dict() | change))


def test_graphs_unlike_those_of_training_are_refused(model):
    with pytest.raises(ValueError, match="reads 3 features of a point, not 0"):
        model.segment(PointGraph()(corner(0)))
    with pytest.raises(ValueError, match=r"k=8.*k=5"):
        model.segment(PointGraph(5)(carpet(0)))
    graph = PointGraph()(carpet(0))
    graph.edge_index[0, 0] = graph.num_nodes
    with pytest.raises(ValueError, match="`edge_index` has a number out of range"):
        model.segment(graph)


def test_benchmark_miou_matches_scikit_learn():
    rng = np.random.default_rng(0)
    segments, y = rng.integers(60, size=300), rng.integers(-1, 4, size=300)
    found = [np.bincount(y[(segments == s) & (y >= 0)]).argmax() for s in segments[y >= 0]]
    expected = jaccard_score(y[y >= 0], found, average="macro")
    assert majority_miou(segments, y) == pytest.approx(expected)


def test_counts_are_exact_up_to_the_number_of_places(either):
    cloud = carpet(0, 600)
    graph = PointGraph()(Data(pos=cloud.pos.repeat(2, 1), x=cloud.x.repeat(2, 1)))
    for count in (200, 600):
        labels = either.segment(graph, count)
        assert labels.unique().tolist() == list(range(count))
        assert torch.equal(labels[:600], labels[600:])
    sizes = either.segment(graph, 120, min_size=4).bincount()
    assert len(sizes) == 120 and sizes.min() >= 4
    with pytest.raises(ValueError, match="is 601, but the finest cut has 600"):
        either.segment(graph, 601)


def test_only_the_clouds_of_a_batch_that_need_them_get_finer_fragments(either):
    graphs = [PointGraph()(carpet(seed, count)) for seed, count in enumerate((300, 2500))]
    labels = either.segment(Batch.from_data_list(graphs), 100)
    alone = [either.segment(graph, 100) + 100 * i for i, graph in enumerate(graphs)]
    assert labels.max() == 199 and adjusted_rand_score(labels, torch.cat(alone)) > 0.99


def test_a_far_site_is_cut_as_a_near_one_is():
    def first_site(distance):
        pos = torch.cat([corner(0).pos, corner(1, 4000).pos + distance])
        return GraphSegmenter().segment(PointGraph()(Data(pos=pos)))[:3000]

    assert adjusted_rand_score(first_site(6e6), first_site(1e4)) > 0.99


@pytest.mark.filterwarnings("error:float32 has rounded")
def test_map_coordinates_that_float32_has_rounded_are_reported():
    pos, origin = 10 * corner(0).pos, torch.tensor([5e5, 6.5e6, 0])
    for intact in (pos + origin, pos.float(), ((3 * pos).round() + origin).float()):
        PointGraph()(Data(pos=intact))
    with pytest.warns(UserWarning, match="y coordinates to steps of 0.5"):
        PointGraph()(Data(pos=(pos + origin).float()))
