from collections import Counter

import numpy as np
import pytest
import torch
from skimage.measure import label

from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.image import fragments
from pyg_merge.image.arrays import prepare


def descend(strength, place, block):
    i, j = place
    near = [(i, j), (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]
    near = [p for p in near if 0 <= p[0] < strength.shape[0] and 0 <= p[1] < strength.shape[1]]
    near = [p for p in near if (p[0] // block, p[1] // block) == (i // block, j // block)]
    lowest = min(near, key=lambda p: (strength[p], p))
    return i * strength.shape[1] + j if lowest == place else descend(strength, lowest, block)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (8, 1), (11, 13)])
@pytest.mark.parametrize("levels", [1, 3, 1000])
@pytest.mark.parametrize("block", [None, 1, 4])
def test_basins_follow_the_steepest_descent(shape, levels, block, device):
    strength = np.random.default_rng(0).integers(levels, size=shape).astype(np.float32)
    minima = [descend(strength, place, block or 99) for place in np.ndindex(shape)]
    found = fragments.basins(torch.from_numpy(strength).to(device), block)
    assert (found - 1).flatten().tolist() == np.unique(minima, return_inverse=True)[1].tolist()


@pytest.mark.parametrize("zoom", [1, 3])
def test_a_tiled_graph_describes_its_pixels(segmenter, monkeypatch, zoom, device):
    monkeypatch.setattr(fragments, "TILE", 48)
    image = prepare(dead_leaves(70, 101, seed=5)[0], 3, True, None)[0].to(device)
    graph, area, labels, _ = fragments.fragment_graph(segmenter.model.network, image, zoom)
    labels -= 1
    assert label(labels + 1, connectivity=1).max() == len(graph.x)
    assert area.tolist() == np.bincount(labels.ravel()).tolist()
    assert graph.node_weights.values(torch.float64).sum().item() == pytest.approx(
        labels.size / zoom**2
    )
    lengths = Counter()
    for plane in (labels, labels.T):
        meeting = np.sort([plane[1:].ravel(), plane[:-1].ravel()], axis=0).T.tolist()
        lengths.update((u, v) for u, v in meeting if u != v)
    edges = zip(
        graph.pairs.T.tolist(), graph.edge_weights.values(torch.float64).tolist(), strict=True
    )
    assert {(u, v): round(n * zoom) for (u, v), n in edges} == lengths
    small = torch.nn.functional.avg_pool2d(image, zoom, ceil_mode=True).mean(0).cpu()
    seen = np.kron(small.numpy(), np.ones((zoom, zoom)))[:70, :101]
    brightness = np.bincount(labels.ravel(), seen.ravel()) / np.bincount(labels.ravel())
    np.testing.assert_allclose(graph.x[:, -3].cpu(), brightness, atol=1e-4)


@pytest.mark.parametrize("zoom", [1, 2])
def test_tiles_do_not_change_the_features(segmenter, monkeypatch, zoom, device):
    shape = 237 * zoom + 1, 283 * zoom + 1  # more than a tile and its halo, at either zoom
    image = prepare(dead_leaves(*shape, seed=10_001)[0], 3, True, None)[0].to(device)
    rows, columns = np.indices(shape) // 5
    squares = torch.from_numpy(rows * (columns.max() + 1) + columns + 1).int().to(device)
    whole = fragments.fragment_graph(segmenter.model.network, image, zoom, squares).graph
    monkeypatch.setattr(fragments, "TILE", 112 * zoom)
    tiled = fragments.fragment_graph(segmenter.model.network, image, zoom, squares).graph
    for name in ("pairs", "size", "edge_size"):
        assert torch.equal(getattr(tiled, name), getattr(whole, name))
    # The network sees faintly past the halo.
    torch.testing.assert_close(tiled.x, whole.x, atol=0.1, rtol=0)
    torch.testing.assert_close(tiled.edge_attr, whole.edge_attr, atol=0.1, rtol=0)
