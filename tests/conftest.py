"""Settings for the whole suite. `pytest --device=cuda` runs it on a GPU."""

import os

import pytest
import torch
from hypothesis import HealthCheck, settings

collect_ignore = ["ddp_worker.py", "cuda/build.py", "segment/released"]  # scripts

torch.set_num_threads(1)

settings.register_profile(
    "seeded",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],  # a first call may compile a kernel
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where tests put their tensors")


def pytest_configure(config):
    if config.getoption("--device") == "cpu":  # Triton reads this once, when it is imported
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def device(request):
    """The device under test, with its index, so that it equals a tensor's `device`."""
    return torch.empty(0, device=request.config.getoption("--device")).device
