from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.measure import label

from pyg_merge import Segmenter
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.image import tiling
from pyg_merge.image.inputs import as_grid
from pyg_merge.image.model import prepare


def described(segmenter, image=None, zoom=1, **inputs):
    grid = as_grid(None, image, **inputs)
    model = segmenter._model_for(grid)
    grid = prepare(model, grid)
    if zoom > 1:
        small = torch.nn.functional.avg_pool2d(grid.read(grid.box).image, zoom, ceil_mode=True)
        grid = replace(grid, zoom=zoom, small=small.numpy())
        grid = replace(grid, tile=tiling.tile_side(grid))
    return tiling.describe(model, grid), grid


def contacts(labels, value=lambda one, other, axis: 0):
    """For each two labels that touch, the `value` of each two pixels at which they do."""
    found = defaultdict(list)
    for here in np.ndindex(labels.shape):
        for axis in np.flatnonzero(here):
            there = (*here[:axis], here[axis] - 1, *here[axis + 1 :])
            if labels[here] != labels[there]:
                pair = sorted([labels[here] - 1, labels[there] - 1])
                found[tuple(pair)].append(value(here, there, axis))
    return [found[pair] for pair in sorted(found)], list(map(list, sorted(found)))


@pytest.mark.parametrize("zoom", [1, 3])
def test_a_tiled_graph_describes_its_pixels(segmenter, monkeypatch, zoom):
    monkeypatch.setitem(tiling.TILE, 2, 48)
    (graph, area, labels, _), grid = described(segmenter, dead_leaves(70, 101, seed=5)[0], zoom)
    assert label(labels, connectivity=1).max() == len(graph.x)
    assert area.tolist() == np.bincount(labels.ravel())[1:].tolist()
    assert graph.node_weights.values(torch.float64).sum().item() == pytest.approx(
        labels.size / zoom**2
    )
    places, pairs = contacts(labels)
    assert graph.pairs.T.tolist() == pairs
    lengths = graph.edge_weights.values(torch.float64).cpu() * zoom
    np.testing.assert_allclose(lengths, list(map(len, places)))
    small = torch.nn.functional.avg_pool2d(grid.read(grid.box).image, zoom, ceil_mode=True).mean(0)
    seen = ndimage.zoom(small.numpy(), zoom, order=1, mode="nearest", grid_mode=True)[:70, :101]
    brightness = np.bincount(labels.ravel(), seen.ravel())[1:] / area.cpu().numpy()
    np.testing.assert_allclose(graph.x[:, -3].cpu(), brightness, atol=1e-4)


@pytest.mark.parametrize("affinities", [False, True])
@pytest.mark.parametrize("shape", [(19, 37), (18, 5, 35)])
def test_contacts_are_the_means_of_a_users_maps(monkeypatch, shape, affinities, device):
    monkeypatch.setitem(tiling.TILE, len(shape), 16)
    rng = np.random.default_rng(0)
    maps = rng.random((len(shape), *shape) if affinities else shape, np.float32)
    ids = rng.integers(3, size=[-(-n // 3) for n in shape])[
        np.ix_(*(np.arange(n) // 3 for n in shape))
    ]
    inputs = {"boundaries": maps, "superpixels": ids, "spacing": (2, 1, 1)[-len(shape) :]}
    (graph, area, labels, _), grid = described(Segmenter(device=device), **inputs)
    pieces = label(ids + 1, connectivity=1)
    assert len(np.unique(pieces * 10**6 + labels)) == pieces.max() == labels.max()
    assert area.tolist() == np.bincount(labels.ravel())[1:].tolist()

    def value(here, there, axis):
        face = np.prod(grid.stretch) / grid.stretch[axis]
        return maps[axis][here] if affinities else max(maps[here], maps[there]), face

    rows, pairs = contacts(labels, value)
    assert graph.pairs.T.tolist() == pairs
    means = [np.average(chances, weights=faces) for chances, faces in map(np.transpose, rows)]
    np.testing.assert_allclose(graph.edge_attr[:, 0].cpu(), means, atol=1e-6)
    assert graph.edge_size.tolist() == [np.sum(row, axis=0)[1] for row in rows]


@pytest.mark.parametrize("zoom", [1, 2])
def test_tiles_do_not_change_the_features(segmenter, monkeypatch, zoom):
    shape = 237 * zoom + 1, 283 * zoom + 1  # more than a tile and its halo, at either zoom
    image = dead_leaves(*shape, seed=10_001)[0]
    rows, columns = np.indices(shape) // 8
    squares = rows * (columns.max() + 1) + columns
    whole = described(segmenter, image, zoom, superpixels=squares)[0]
    monkeypatch.setitem(tiling.TILE, 2, 112 * zoom)
    tiled = described(segmenter, image, zoom, superpixels=squares)[0]
    node = np.zeros(whole.graph.num_nodes, int)
    node[whole.leaves - 1] = tiled.leaves - 1
    pairs = np.sort(node[whole.graph.pairs.cpu()], axis=0)
    order = np.lexsort(pairs[::-1])
    assert np.array_equal(pairs[:, order], tiled.graph.pairs.cpu())
    # The network sees faintly past the halo.
    torch.testing.assert_close(tiled.graph.x[node], whole.graph.x, atol=0.1, rtol=0)
    torch.testing.assert_close(
        tiled.graph.edge_attr, whole.graph.edge_attr[order], atol=0.1, rtol=0
    )
