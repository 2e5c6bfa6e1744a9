import pytest
import torch
from skimage.measure import label

from pyg_merge.datasets import Rectangles, Voronoi
from tests.support import renumber


@pytest.mark.parametrize("kind", [Rectangles, Voronoi])
def test_regions_are_connected_pieces_of_noisy_classes(kind):
    dataset = kind(20, size=(9, 14), noise=0.3, num_classes=3)
    for data in dataset:
        pieces = label(data.classes.view(9, 14).numpy(), background=-1, connectivity=1)
        assert data.y.tolist() == renumber(pieces.ravel())
        noise = data.x - dataset.class_vectors[data.classes]
        assert noise.std().item() == pytest.approx(0.3, rel=0.1)


def test_seeds_change_the_images_but_not_the_classes():
    a, b = Rectangles(4), Rectangles(4, seed=1)
    assert torch.equal(a.class_vectors, b.class_vectors)
    assert torch.equal(a[3].x, Rectangles(9)[3].x) and not torch.equal(a[3].x, b[3].x)
    x, adj, y = a[2:].dense()
    assert torch.equal(x[1], a[3].x) and torch.equal(y[0], a[2].y) and adj.sum() == 64 + 224
