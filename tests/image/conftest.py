import pytest

from pyg_merge import Segmenter
from pyg_merge.datasets.dead_leaves import dead_leaves


@pytest.fixture
def segmenter(device):
    return Segmenter.load(device=device)


@pytest.fixture
def photo():
    return dead_leaves(45, 67, seed=10_001)[0]
