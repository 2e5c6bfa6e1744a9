import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist

from benchmarks.images import default_model
from benchmarks.images.ablation import average_linkage
from pyg_merge import Segmenter


def test_the_ablation_baseline_is_scipys_average_linkage():
    distance = pdist(np.random.default_rng(0).random((12, 2))) / 2
    pairs = np.array(np.triu_indices(12, 1))
    found = average_linkage(12, pairs, 1 - distance, np.ones_like(distance))
    np.testing.assert_allclose(found, linkage(distance, "average"))


def test_the_recipe_makes_a_model_like_the_default(tmp_path):
    default_model.main(["--out", str(tmp_path / "model"), "--images=2", "--steps=1"])
    assert Segmenter.load(tmp_path / "model").working_pixels == Segmenter.load().working_pixels
