"""Imports wait, since PyG would load Triton before the suite has chosen its interpreter."""

import pytest

import pyg_merge


@pytest.fixture
def segmenter(device):
    return pyg_merge.Segmenter.load(device=device)


@pytest.fixture
def photo():
    from pyg_merge.datasets.dead_leaves import dead_leaves

    return dead_leaves(45, 67, seed=10_001)[0]
