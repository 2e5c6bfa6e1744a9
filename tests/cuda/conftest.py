"""The Triton forms run on the GPU under `--device=cuda`, and otherwise in Triton's interpreter."""

import pytest
import torch


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def forms():
    pytest.importorskip("triton")
    from pyg_merge.ops import cuda

    return cuda


@pytest.fixture
def use(monkeypatch, request, device):
    """A function that switches to the "reference" or the "triton" forms."""

    def switch(backend):
        if backend == "triton":
            request.getfixturevalue("forms")
            backend = "auto" if device.type == "cuda" else "interpreter"
        monkeypatch.setenv("PYG_MERGE_BACKEND", backend)

    return switch


@pytest.fixture(params=["reference", "triton"])
def gpu_backend(request, use):
    """Each set of forms that a GPU can run."""
    use(request.param)
    return request.param


@pytest.fixture
def launches(monkeypatch, forms):
    """The (function, arguments, options) of each distinct launch during the test."""
    kind, seen = type(forms.runtime.span), []
    run = kind.run

    def record(kernel, *args, grid, warmup, **options):
        seen.append((kernel.fn, args, options))
        return run(kernel, *args, grid=grid, warmup=warmup, **options)

    monkeypatch.setattr(kind, "run", record)
    monkeypatch.setattr(forms.runtime, "COMPILED", {})
    return seen


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
