import itertools

import numpy as np
import pytest
import torch

from pyg_merge import graph_to_image, grid_adjacency, grid_edge_index, grid_pairs, image_to_graph


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 5), (5, 1), (2, 2), (3, 4), (2, 3, 2), (3, 1, 2), (0, 3)]
)
@pytest.mark.parametrize("diagonal", [False, True])
def test_neighbours_are_at_distance_one(shape, diagonal, device):
    points = list(itertools.product(*map(range, shape)))
    distance = max if diagonal else sum
    expected = [
        [i, j]
        for (i, p), (j, q) in itertools.product(enumerate(points), repeat=2)
        if distance(abs(a - b) for a, b in zip(p, q, strict=True)) == 1
    ]
    assert grid_edge_index(shape, diagonal, device).T.tolist() == expected
    assert grid_pairs(shape, diagonal, device).T.tolist() == [[i, j] for i, j in expected if i < j]
    loops = [[i, i] for i in range(len(points))]
    assert grid_adjacency(shape, diagonal, device).nonzero().tolist() == sorted(expected + loops)


@pytest.mark.parametrize(("shape", "ndim"), [((3, 4), 2), ((3, 4, 2), 2), ((3, 4, 2), 3)])
def test_images_come_back(shape, ndim):
    image = np.arange(np.prod(shape), dtype=">u2").reshape(shape)[::-1]
    labels = np.arange(np.prod(shape[:ndim])).reshape(shape[:ndim])
    data = image_to_graph(image, labels, ndim=ndim)
    assert data.x.dtype == torch.float32
    assert np.array_equal(graph_to_image(data.x, shape[:ndim]).reshape(shape), image)
    assert np.array_equal(graph_to_image(data.y, shape[:ndim]), labels)


def test_bad_shapes_are_refused():
    with pytest.raises(ValueError, match="`labels` must have shape"):
        image_to_graph(torch.zeros(3, 4), torch.zeros(4, 3, dtype=torch.long))
    with pytest.raises(ValueError, match="`image` must have 2 or 3 axes"):
        image_to_graph(torch.zeros(3))
    with pytest.raises(ValueError, match="does not hold 5 pixels"):
        graph_to_image(torch.zeros(5), (2, 2))
    for make in (grid_pairs, grid_edge_index, grid_adjacency):
        with pytest.raises(ValueError, match="more than"):
            make(np.array([2**16, 2**16], dtype=np.int32))
        with pytest.raises(ValueError, match="at least 0"):
            make((-2, 3))
        with pytest.raises(TypeError, match="`shape` must list integers"):
            make(8)
