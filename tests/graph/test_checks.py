import pytest
import torch

from pyg_merge.graph import checks


def test_a_recorded_check_still_refuses_without_the_private_assertion(monkeypatch):
    monkeypatch.setattr(checks, "is_recorded", lambda tensor: True)
    monkeypatch.delattr(torch, "_assert_async")
    with pytest.raises(ValueError, match="it has a zero"):
        checks.require(torch.tensor(False), "it has a zero")
