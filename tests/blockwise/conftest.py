"""Small tiles and a low limit on what is gathered, so that small inputs take every path."""

import pytest


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch, tmp_path):
    pytest.importorskip("zarr", minversion="3")
    from pyg_merge.blockwise import merging
    from pyg_merge.image import tiling

    monkeypatch.setitem(tiling.TILE, 2, 32)
    monkeypatch.setitem(tiling.TILE, 3, 24)  # and so 16
    monkeypatch.setattr(merging, "GATHERED", 250)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def in_process():
    pytest.importorskip("distributed")
    from pyg_merge.blockwise.cluster import connect

    with connect(None, None, processes=False) as client:
        yield client


@pytest.fixture(scope="session")
def two_workers():
    pytest.importorskip("distributed")
    from pyg_merge.blockwise.cluster import connect

    with connect(None, 2, processes=True) as client:
        yield client
