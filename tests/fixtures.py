"""Fixtures for the ways in which the primitives can run, and for other libraries."""

import importlib.util
import sys
from contextlib import contextmanager
from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch

from pyg_merge.ops import vectors
from pyg_merge.ops.cpu import threads


@contextmanager
def thread_count(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module", params=["default", "split", "reference"])
def backend(request):
    """Run a module's tests on the default forms, on those split in parts, and on the references."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "reference":
            patch.setenv("PYG_MERGE_BACKEND", "reference")
        elif request.param == "split":  # into three parts at any size, which one thread runs
            patch.setattr(threads, "_THREAD_WORK", 1)
            patch.setattr(threads, "get_num_threads", lambda: 3)
            patch.setattr(vectors, "_LONG", 0)
        yield


@pytest.fixture
def two_threads():
    with thread_count(2):
        yield


@pytest.fixture(scope="session")
def timm():
    """PyPI's torchvision lacks two operators beside a CPU build of torch. timm uses neither."""
    if torch.__version__.endswith("+cpu") and "+" not in version("torchvision"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    return importlib.import_module("timm")


@pytest.fixture
def tgp(monkeypatch):
    """torch-geometric-pool. It imports torch-scatter, which only `make test-oldest` has."""
    from torch_geometric.utils import scatter  # any sooner, it would import Triton too early

    if importlib.util.find_spec("torch_scatter") is None:
        names = dict.fromkeys(["scatter_add", "scatter_max", "scatter_min", "scatter_mul"])
        monkeypatch.setitem(sys.modules, "torch_scatter", SimpleNamespace(scatter=scatter, **names))
    return pytest.importorskip("tgp")
