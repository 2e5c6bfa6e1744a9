import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from pyg_merge.ops.cpu import shapes
from pyg_merge.ops.cpu.kd_tree import KDTree

KINDS = {
    "even": lambda rng, n: rng.random((n, 3)),
    "grid": lambda rng, n: rng.integers(6, size=(n, 3)) * 1.0,
    "line": lambda rng, n: rng.random((n, 1)) * [1, 2, 0],
    "uneven": lambda rng, n: rng.normal(size=(n, 3)) * 10 ** rng.uniform(-2, 2, (n, 1)),
    "clumps": lambda rng, n: rng.random((9, 3))[rng.integers(9, size=n)] + rng.random((n, 3)) / 50,
    "map": lambda rng, n: rng.random((n, 3)) + np.array([5e5, 5e6, 0]),
}


@st.composite
def clouds(draw):
    rng, kind = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from([*KINDS]))
    return rng.permutation(np.unique(KINDS[kind](rng, draw(st.integers(1, 400))), axis=0))


@pytest.mark.usefixtures("backend")
@given(clouds(), st.integers(1, 40))
def test_neighbours_are_the_nearest(pos, k):
    tree, k = KDTree.build(pos), min(k, len(pos) - 1)
    assert np.array_equal(tree.points, pos[tree.order])
    assert np.array_equal(tree.points, KDTree.build(pos[::-1]).points)
    distance, found = cdist(tree.points, tree.points), tree.nearest(k)
    expected = np.sort(distance)[:, 1 : k + 1]
    np.testing.assert_allclose(np.take_along_axis(distance, found, 1), expected, rtol=1e-3)
    assert all(len({own, *row}) == k + 1 for own, row in enumerate(found.tolist()))


@given(clouds(), st.integers(1, 4))
def test_bridges_are_a_minimum_spanning_tree_of_the_pieces(pos, k):
    tree, count = KDTree.build(pos), len(pos)
    near = tree.nearest(min(k, count - 1))
    u, v = tree.bridges(near)
    distance, own = cdist(tree.points, tree.points), np.arange(count).repeat(near.shape[1])
    graph = coo_array((np.ones(near.size), (own, near.ravel())), (count, count))
    pieces, piece = connected_components(graph, directed=False)
    between = np.full((pieces, pieces), np.inf)
    np.minimum.at(between, (piece[:, None], piece[None]), distance)
    assert len(u) == pieces - 1
    assert distance[u, v].sum() == pytest.approx(minimum_spanning_tree(between).sum())


@given(clouds())
def test_local_shapes_match_eigenvectors(pos):
    tree = KDTree.build(pos)
    near = tree.nearest(min(9, len(pos) - 1))
    found = shapes.local_shapes(tree.points, near, near.shape[1])
    for own, (others, row) in enumerate(zip(near, found, strict=True)):
        covariance = np.cov((tree.points[[own, *others]] - tree.points[own]).T, bias=True)
        variances, normal = np.linalg.eigvalsh(covariance)[::-1], row[3:6]
        slack = 1e-4 * variances[0]
        np.testing.assert_allclose(row[:3] ** 2, variances, atol=slack)
        assert normal @ covariance @ normal <= variances[2] + slack
        assert normal @ normal == pytest.approx(1, abs=1e-5)
        assert normal[2] >= 0


def test_moments_of_groups_and_of_their_neighbourhoods():
    rng = np.random.default_rng(0)
    pos, group = KINDS["map"](rng, 90), np.arange(90) % 3
    own = shapes.group_moments(pos, group, np.ones(90, bool), 3)
    wide = shapes.widen_moments(*own, np.bincount(group), np.array([0]), np.array([2]))
    for (mean, covariance), members in ((own, group == 0), (wide, group != 1)):
        np.testing.assert_allclose(mean[0], pos[members].mean(0), rtol=1e-14)
        expected = np.cov(pos[members].T, bias=True)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        np.testing.assert_allclose(covariance[0], expected, atol=1e-8)


def test_the_lowest_value_travels_one_hop_at_a_time():
    values, u = np.array([0.0, 5, 4, 3, 9]), np.arange(4)
    assert shapes.lowest_around(values, u, u + 1, 2).tolist() == [0, 0, 0, 3, 3]
