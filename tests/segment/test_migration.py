"""What commit 3c0d337 saved opens whole, and segments as well as it did."""

import json

import pytest
import torch
from safetensors import safe_open

from pyg_merge import Segmenter
from pyg_merge.mesh import MeshSegmenter
from tests.segment.released.make import FOLDER, encoder, load, score

SCORES = json.loads((FOLDER / "scores.json").read_text())


@pytest.fixture
def name(request):
    if request.param == "backbone":
        request.getfixturevalue("timm")
    return request.param


@pytest.mark.parametrize("name", SCORES, indirect=True)
def test_it_segments_as_well_as_before(name):
    assert score(name, load(name)) > SCORES[name] - 0.02 > 0.6


@pytest.mark.parametrize("name", sorted(SCORES.keys() - {"mesh"}), indirect=True)
def test_weights_and_settings_outlast_a_new_save(name, tmp_path):
    load(name).save(tmp_path / "new")
    model = Segmenter.load(tmp_path / "new", encoder() if name == "encoder" else None).model
    with safe_open(FOLDER / f"{name}.safetensors", "pt") as file:
        settings, keys = json.loads(file.metadata()["pyg_merge"]), file.keys()
        weights = {key: file.get_tensor(key) for key in keys}
    assert settings.pop("format_version") == 1
    assert settings.items() <= vars(model.config).items()
    unused = "none" if weights.pop("scorer.learned") else "scorer.perceptron.lins.2"
    for key, weight in weights.items():
        own = model.state_dict()[key]
        if own.shape != weight.shape:  # the first layer has further inputs
            own, added = own.chunk(2, dim=1)
            assert not added.any()
        assert key.startswith(unused) or torch.equal(own, weight)


def test_mesh_weights_load_inside_a_larger_module():
    weights = {f"0.{key}": value for key, value in torch.load(FOLDER / "mesh.pt").items()}
    whole = torch.nn.Sequential(MeshSegmenter(16, 1, num_patches=50))
    whole.load_state_dict(weights)
    torch.testing.assert_close(whole[0].state_dict(), load("mesh").state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        MeshSegmenter().load_state_dict(torch.load(FOLDER / "mesh.pt"))
