import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pyg_merge import GraphSegmenter, Segmenter
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.image.model import BUILT_IN

DEFAULT_MODEL = BUILT_IN["default"]


def header(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["pyg_merge"])


def test_the_built_in_models_are_small():
    assert max(path.stat().st_size for path in BUILT_IN.values()) < 1_000_000


def test_a_saved_model_gives_the_same_segments(tmp_path, device):
    segmenter, photo = Segmenter.load(device=device), dead_leaves(45, 67, seed=10_001)[0]
    segmenter.threshold, segmenter.working_pixels = 0.97, None
    segmenter.save(tmp_path / "model")
    assert header(tmp_path / "model") == {
        "format_version": 3,
        "boundaries": False,
        "settle": False,
        "offsets": None,
        "invert": False,
        "boundary_channel": None,
        "domain": "image",
        "dimensions": 2,
        "spacing": None,
        "normalisation": "joint",
        "schedule": list(segmenter.model.config.schedule),
        "harmless": 30,
        "background": False,
        "chosen_channels": None,
        "channels": 3,
        "threshold": 0.97,
        "working_pixels": None,
        "backbone": None,
        "custom_encoder": False,
    }
    loaded = Segmenter.load(tmp_path / "model", device=device)
    assert np.array_equal(loaded.segment(photo), segmenter.segment(photo))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4, "new": 1}, "version 4.*upgrade"),
        ({"channels": 4}, "altered"),
        ({"threshold": 0.123}, "altered"),
    ],
)
def test_a_changed_header_is_refused(tmp_path, change, message):
    with safe_open(DEFAULT_MODEL, "pt") as file:
        metadata = file.metadata() | {"pyg_merge": json.dumps(header(DEFAULT_MODEL) | change)}
    save_file(load_file(DEFAULT_MODEL), tmp_path / "model", metadata)
    with pytest.raises(ValueError, match=f"(?s)cannot load .*model: .*{message}"):
        Segmenter.load(tmp_path / "model")


@pytest.mark.parametrize(
    "change", [{"threshold": "high"}, {"channels": 10**9}, {"schedule": ()}, {"dimensions": 4}]
)
def test_invalid_settings_are_refused(tmp_path, change):
    segmenter = Segmenter.load()
    vars(segmenter.model.config).update(change)
    segmenter.save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"`{next(iter(change))}` cannot be"):
        Segmenter.load(tmp_path / "model")


def test_a_model_of_another_domain_is_named():
    with pytest.raises(ValueError, match="its domain is 'image': use Segmenter"):
        GraphSegmenter.load(DEFAULT_MODEL)


def test_one_flipped_bit_is_noticed(tmp_path):
    contents = bytearray(DEFAULT_MODEL.read_bytes())
    contents[len(contents) // 8 * 4] ^= 1
    (tmp_path / "model").write_bytes(contents)
    with pytest.raises(ValueError, match="checksum does not match"):
        Segmenter.load(tmp_path / "model")


def test_other_files_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes(DEFAULT_MODEL.read_bytes()[:-100])
    torch.save({"weight": torch.ones(3)}, tmp_path / "pickled")
    save_file({"weight": torch.ones(3)}, tmp_path / "foreign")
    for name, cause in (("cut", "truncated"), ("pickled", "not a model"), ("foreign", "not a pyg")):
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            Segmenter.load(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="missing"):
        Segmenter.load(tmp_path / "missing")
