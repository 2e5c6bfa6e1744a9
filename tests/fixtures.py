"""Fixtures for the ways in which the primitives can run."""

import pytest
import torch


@pytest.fixture(scope="module", params=["default", "reference"])
def backend(request):
    """Run a module's tests on the default forms, and again on the plain-PyTorch ones."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "reference":
            patch.setenv("PYG_MERGE_BACKEND", "reference")
        yield


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
