import itertools
import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from sklearn.metrics import rand_score
from torch_geometric.data import Batch, Data

from benchmarks.meshes import Mesh, average_linkage
from pyg_merge.mesh import FaceGraph, MeshSegmenter, write_mesh
from pyg_merge.mesh.patches import patch_graph
from pyg_merge.segment import graph_segmenter
from tests.scenes import peanut


def mesh(pos, face, **extra):
    pos = torch.tensor(np.array(pos), dtype=torch.float64)
    return Data(pos=pos, face=torch.tensor(np.array(face)).T, **extra)


def graph(pos, face, **extra):
    return FaceGraph()(mesh(pos, face, **extra))


def stair():
    """A closed prism over an L, in which exactly one edge is concave."""
    outline = [(1, 1), (1, 2), (0, 2), (0, 0), (2, 0), (2, 1)]
    pos = [(x, y, z) for z in (0, 1) for x, y in outline]
    face = [(base, base + i, base + i + 1) for base in (0, 6) for i in range(1, 5)]
    for i, j in itertools.pairwise([*range(6), 0]):
        face += [(i, j, j + 6), (i, j + 6, i + 6)]
    return np.array(pos, dtype=float), np.array(face)


def edges(data):
    return dict(zip(map(tuple, data.edge_index.T.tolist()), data.edge_attr.tolist(), strict=True))


def sharing_an_edge(face):
    pairs = itertools.permutations(range(len(face)), 2)
    return {(i, j) for i, j in pairs if len(set(face[i]) & set(face[j])) == 2}


def assert_same(a, b, tolerance=1e-4):
    assert torch.equal(a.edge_index, b.edge_index)
    for key in ("x", "edge_attr", "area"):
        torch.testing.assert_close(a[key], b[key], atol=tolerance, rtol=tolerance)


def test_angles_lengths_and_areas_of_a_known_solid():
    pos, face = stair()
    result = graph(pos, face)
    assert set(edges(result)) == sharing_an_edge(face)
    unit = math.sqrt(14 / result.area.sum())
    for (i, j), (concave, convex, length) in edges(result).items():
        shared = sorted(set(face[i]) & set(face[j]))
        coplanar = np.ptp(pos[[*face[i], *face[j]]], axis=0).min() == 0
        angle = 0 if coplanar else math.pi / 2
        expected = (angle, 0) if shared == [0, 6] else (0, angle)
        assert (concave, convex) == pytest.approx(expected, abs=1e-6)
        assert length * unit == pytest.approx(math.dist(*pos[shared]), rel=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1e6, -1.0])
def test_features_ignore_pose_scale_and_mirroring(scale):
    pos, face, _ = peanut(0, 500)  # more faces than the descriptors sample
    moved = (Rotation.from_rotvec([0.3, -1, 2]).apply(pos) + np.array([5, 7, -3])) * scale
    assert_same(graph(moved, face), graph(pos, face))


def test_winding_does_not_matter_in_any_piece():
    pos, face, _ = peanut(1)
    pos, face = np.vstack([pos, pos / 2 + 5]), np.vstack([face, face + len(pos)])
    shuffled = np.random.default_rng(0).permuted(face, axis=1)
    assert_same(graph(pos, shuffled), graph(pos, face))
    assert_same(graph(pos, face[:, ::-1]), graph(pos, face))


def test_features_follow_the_order_of_faces():
    pos, face, _ = peanut(2)
    order = np.random.default_rng(0).permutation(len(face))
    torch.testing.assert_close(graph(pos, face[order]).x, graph(pos, face).x[order])


def test_loose_triangles_are_welded_and_unused_vertices_ignored():
    pos, face, _ = peanut(3)
    loose = pos[face.ravel()] + np.random.default_rng(0).normal(0, 1e-8, (face.size, 3))
    loose = np.vstack([loose, [[1e9, np.nan, 0]]])
    assert_same(graph(loose, np.arange(face.size).reshape(-1, 3)), graph(pos, face))


def test_repeated_and_collapsed_faces_hang_on_a_real_one():
    pos, face, _ = peanut(4)
    a, b, c = face[0]
    count, clean = len(face), graph(pos, face)
    spare = [(c, b, a), (a, a, b), (c, c, c), [len(pos)] * 3]
    result = graph(np.vstack([pos, [[0, 0, 0]]]), np.vstack([face, spare]))
    assert_same(result.subgraph(torch.arange(count)), clean)
    hosts = {i: j for i, j in edges(result) if i >= count}
    assert hosts.keys() == {count, count + 1, count + 2}
    assert hosts[count] == 0
    for i, host in hosts.items():
        assert set(spare[i - count]) & set(face[host])
        assert torch.equal(result.x[i], result.x[host])
    assert result.area[count:].sum() == 0


def test_a_sliver_on_a_crease_keeps_the_crease():
    pos = [(0, 0, 0), (2, 0, 0), (1, 0, 0), (1, 1, 0), (1, 0, 1)]
    result = edges(graph(pos, [(0, 1, 3), (0, 2, 1), (0, 4, 2), (2, 4, 1)]))
    for path in ([(0, 1), (1, 2)], [(0, 1), (1, 3)]):
        assert sum(sum(result[step][:2]) for step in path) == pytest.approx(math.pi / 2)


def test_every_two_faces_on_a_non_manifold_edge_are_adjacent():
    pos = [(0, 0, 0), (0, 0, 1), (1, 0, 0), (-1, 0, 0), (0, 1, 0)]
    result = edges(graph(pos, [(0, 1, 2), (0, 1, 3), (1, 0, 4)]))
    concave = [result[pair][0] for pair in [(0, 1), (0, 2), (1, 2)]]
    assert concave == pytest.approx([0, math.pi / 2, math.pi / 2], abs=1e-6)


@pytest.mark.parametrize(
    "face",
    [
        [(0, 1, 2)],
        [(0, 1, 2), (3, 4, 5)],
        [(0, 1, 2), (2, 3, 4)],
        [(i, (i + 1) % 5, (i + 2) % 5) for i in range(5)],
    ],
    ids=["one face", "apart", "a shared corner", "Möbius strip"],
)
def test_open_surfaces_go_through_the_model(face):
    result = graph(np.random.default_rng(0).normal(size=(6, 3)), face)
    assert set(edges(result)) == sharing_an_edge(face)
    assert result.x.isfinite().all()
    assert MeshSegmenter()(result).cut(num_segments=len(face)).tolist() == list(range(len(face)))


def test_the_input_and_its_other_attributes_are_kept():
    pos, face, y = peanut(5)
    source = mesh(pos, face, y=y, num_nodes=len(pos))
    result = FaceGraph()(source)
    assert source.face.shape == (3, len(face))
    assert source.num_nodes == len(pos)
    assert result.validate()
    assert result.x.shape == (len(face), FaceGraph.num_features)
    assert torch.equal(Batch.from_data_list([result, result]).y, y.repeat(2))


@pytest.mark.parametrize(
    ("pos", "face", "message"),
    [
        (np.eye(3)[:, :2], [(0, 1, 2)], "`pos` must have shape"),
        (np.eye(3), [(0, 1, 2, 0)], "`face` must have shape"),
        (np.eye(3), np.empty((0, 3), dtype=int), "at least one face"),
        (np.eye(3), [(0, 1, 3)], "names a vertex"),
        (np.eye(3), [(0, 1, -1)], "names a vertex"),
        (np.full((3, 3), np.nan), [(0, 1, 2)], "NaN"),
        (np.ones((3, 3)), [(0, 1, 2)], "no face with an area"),
        (np.arange(9).reshape(3, 3), [(0, 1, 2)], "no face with an area"),
    ],
)
def test_bad_meshes_are_refused(pos, face, message):
    with pytest.raises(ValueError, match=message):
        graph(pos, face)


@pytest.mark.parametrize("far", [30, -9999, 1e10, 1e200])
def test_stray_faces_change_nothing(far):
    pos, face, _ = peanut(4, 200)
    count, n, clean = len(face), len(pos), graph(pos, face)
    strays = [[n] * 3, [n, n + 1, n + 2], [n, n + 1, n + 3]]  # a point, a speck and a line
    strays += [[*face[0, :2], n]] * (abs(far) > 1e5)  # a spike
    speck = far + np.array([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [0.2, 0, 0]])
    result = graph(np.vstack([pos, speck]), np.vstack([face, strays]))
    assert_same(result.subgraph(torch.arange(count)), clean)
    assert result.area[count:].sum() == 0
    assert len(MeshSegmenter()(result).cut()) == count + len(strays)


def test_a_stray_piece_stays_one_part():
    pos, face, _ = peanut(4, 200)
    result = graph(np.vstack([pos, 0.05 * pos + 60]), np.vstack([face, face + len(pos)]))
    assert len(MeshSegmenter()(result).cut()[len(face) :].unique()) == 1


def test_a_coarse_floor_under_a_fine_object_is_no_stray():
    pos, face, _ = peanut(4, 200)
    floor = [(-90, -90, -2), (90, -90, -2), (0, 90, -2)]
    result = graph(np.vstack([pos, floor]), np.vstack([face, len(pos) + np.arange(3)]))
    assert (result.area > 0).all()


@pytest.mark.parametrize("stretch", [1, 3])
def test_patches_are_compact_on_a_regular_mesh(stretch):
    rows, columns = np.indices((41, 41))
    corner = (41 * rows + columns)[:-1, :-1].reshape(-1, 1)
    pos = np.column_stack([stretch * rows.ravel(), columns.ravel(), 0 * rows.ravel()])
    faces = graph(pos, np.vstack([corner + np.array(f) for f in ([0, 1, 41], [1, 42, 41])]))
    assert patch_graph(faces, 200, "cpu").size.max() < 4 * 3200 / 200


def test_patches_cover_the_faces_and_count_their_area():
    faces = graph(*peanut(6, 200)[:2])
    patches, size, leaves, _ = patch_graph(faces, 30, "cpu")
    assert patches.num_nodes == 30
    for patch, weight in enumerate(patches.node_weights.values(torch.float32)):
        members, area = faces.x[leaves == patch], faces.area[leaves == patch]
        assert len(members) == size[patch]
        torch.testing.assert_close(weight, 30 * area.sum() / faces.area.sum())
        torch.testing.assert_close(patches.x[patch], area @ members / area.sum())


def test_loose_bits_take_no_patches_from_the_body():
    pos, face, _ = peanut(6, 200)
    rng = np.random.default_rng(0)
    bits = (rng.normal(size=(40, 1, 3)) + rng.normal(0, 0.01, (40, 3, 3))).reshape(-1, 3)
    loose = len(pos) + np.arange(len(bits)).reshape(-1, 3)
    patches = patch_graph(graph(np.vstack([pos, bits]), np.vstack([face, loose])), 30, "cpu")
    assert len(patches.leaves[: len(face)].unique()) == 30
    assert patches.graph.num_nodes == 70


def test_training_finds_the_lobes_of_unseen_meshes(device, tmp_path, monkeypatch):
    torch.manual_seed(0)
    graphs = [graph(pos, face, y=y) for pos, face, y in (peanut(s, 200) for s in range(7))]
    graphs[0].y = torch.stack([graphs[0].y, 9 - graphs[0].y, torch.full_like(graphs[0].y, -1)])
    model = MeshSegmenter(16, 1, num_patches=50).to(device)

    def score():
        return np.mean([rand_score(g.y, model(g).cut().cpu()) for g in graphs[4:]])

    with monkeypatch.context() as patch:  # the fixed rule finds lobes too, so leave it behind
        patch.setattr(graph_segmenter, "descend", lambda _, loss, steps, rate: iter([0] * steps))
        model.fit(graphs[:4], steps=4, progress=False)
    idle = score()
    model = MeshSegmenter(16, 1, num_patches=50).to(device)
    assert len(model.fit(graphs[:4], steps=100, lr=0.02, progress=False)) == 100
    model.threshold = 0.55
    assert model.model.network.is_measured() and score() > 0.8 > idle
    copy = MeshSegmenter(16, 1, num_patches=50).to(device)
    copy.load_state_dict(model.state_dict())
    model.save(tmp_path / "model")
    for other in (copy, MeshSegmenter.load(tmp_path / "model", device)):
        torch.testing.assert_close(other(graphs[6]).scores, model(graphs[6]).scores)
        assert other.threshold == 0.55
    assert model(graphs[6]).cut(1.0, min_size=40).bincount().min() >= 40


def test_the_model_refuses_what_it_cannot_use():
    pos, face, y = peanut(7)
    model = MeshSegmenter()
    with pytest.raises(ValueError, match="FaceGraph"):
        model(mesh(pos, face))
    with pytest.raises(ValueError, match="`y` must have shape"):
        model.fit([graph(pos, face, y=y[1:])])
    with pytest.raises(ValueError, match="no labelled face"):
        model.fit([graph(pos, face, y=y - 2)])


def test_a_saved_mesh_keeps_map_coordinates(tmp_path):
    trimesh, _ = map(pytest.importorskip, ("trimesh", "plyfile"))
    pos, face = stair()
    pos += [512345.125, 5412345.0625, 0]
    write_mesh(tmp_path / "parts.ply", mesh(pos, face), torch.arange(len(face)))
    saved = trimesh.load_mesh(tmp_path / "parts.ply", process=False)
    assert np.array_equal(saved.triangles, pos[face])
    segments = saved.metadata["_ply_raw"]["face"]["data"]["segment"].ravel()
    assert np.array_equal(segments, np.arange(len(face)) + 1)


def test_with_no_training_a_ball_is_one_part_and_a_peanut_two():
    ball = pytest.importorskip("trimesh").creation.icosphere(3)
    assert MeshSegmenter().segment(graph(ball.vertices, ball.faces)).max() == 0
    pos, face, y = peanut(0, 500)
    assert rand_score(y, MeshSegmenter().segment(graph(pos, face), num_segments=2)) > 0.8


def test_benchmark_rand_error_matches_scikit_learn():
    labels, *y = np.random.default_rng(0).integers(5, size=(4, 200))
    scored = Mesh("", Data(y=torch.tensor(np.stack(y))))
    assert scored.rand_error(labels) == pytest.approx(
        1 - np.mean([rand_score(r, labels) for r in y])
    )
    between = [1 - rand_score(a, b) for a, b in itertools.combinations(y, 2)]
    assert scored.human_error() == pytest.approx(np.mean(between))
    votes = np.mean([row[:, None] == row for row in y], axis=0)[np.triu_indices(200, 1)]
    assert scored.lower_bound() == pytest.approx(np.minimum(votes, 1 - votes).mean())


def test_benchmark_baseline_matches_average_linkage_by_definition():
    rng = np.random.default_rng(0)
    pairs = np.array([(i, j) for i, j in sorted(sharing_an_edge(stair()[1])) if i < j])
    angle, length = rng.uniform(0.1, 1, (2, len(pairs)))
    hierarchy = average_linkage(*map(torch.tensor, (pairs.T, angle, length)), 20)
    labels = np.arange(20)
    for count in range(19, 0, -1):
        ends = np.sort(labels[pairs], axis=1)
        borders = {(a, b): (ends == (a, b)).all(axis=1) for a, b in ends if a != b}
        a, b = min(borders, key=lambda k: np.average(angle, weights=length * borders[k]))
        labels[labels == b] = a
        assert rand_score(labels, hierarchy.cut(num_segments=count)) == 1
