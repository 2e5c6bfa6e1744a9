import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from skimage.data import chelsea, coffee
from skimage.segmentation import find_boundaries
from sklearn.cluster import KMeans
from torch import nn

from pyg_merge import Segmenter, metrics
from pyg_merge.image import network_training
from pyg_merge.image.arrays import as_regions
from pyg_merge.image.backbone import Backbone
from pyg_merge.image.muon import orthogonalise
from pyg_merge.segment import training
from tests.scenes import cells

IMAGES, LABELS = zip(*map(cells, range(12)), strict=True)


def fit(segmenter=None, count=2, **options):
    return (segmenter or Segmenter()).fit(IMAGES[:count], LABELS[:count], **{"steps": 2} | options)


def unseen_covering(segmenter, channels=(0, 1)):
    """About 0.95 if it follows the right channel, 0.6 if both, and 0.5 if the wrong one."""
    scores = []
    for x, y in (cells(seed, 2) for seed in range(100, 106)):
        scores.append(metrics.covering(segmenter.segment(x[..., channels]), y))
    return np.mean(scores)


@pytest.mark.parametrize("bfloat16", [True, False])
def test_it_learns_which_channel_matters(bfloat16, device, monkeypatch):
    if bfloat16 and not network_training._has_bfloat16(device):
        pytest.skip("needs bfloat16")
    monkeypatch.setattr(network_training, "_has_bfloat16", lambda _: bfloat16)
    images, labels = zip(*(cells(seed, 2) for seed in range(12)), strict=True)
    segmenter = Segmenter(device=device).fit(images, labels, steps=70)
    assert unseen_covering(segmenter) > 0.8
    assert unseen_covering(segmenter, channels=(1, 0)) < 0.65
    assert segmenter.threshold == segmenter.validation.threshold


def test_it_learns_from_outlined_and_partly_labelled_images(device):
    images, labels = zip(*(cells(seed, 2) for seed in range(12)), strict=True)
    patches = [np.where(find_boundaries(y), -1, y) for y in labels]
    for y in patches:
        y[:, 36:] = -1
    assert unseen_covering(Segmenter(device=device).fit(images, patches, steps=70)) > 0.8


def test_a_seed_repeats_and_leaves_the_global_one_alone():
    state = torch.get_rng_state()
    first, again, other = (fit(seed=seed).model.network.wide.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("checks", [3, 9], ids=["interrupted", "finished"])
def test_the_best_model_is_kept(tmp_path, monkeypatch, checks):
    rows = [(0.3, 0.5), (0.4, 0.9), *[(0.6, 0.8)] * (checks - 2)]
    results = iter([training.Validation(t, c, 1) for t, c in rows])

    def validate(*_):
        for result in results:
            return result
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "validate", validate)
    segmenter = Segmenter()
    with pytest.raises(KeyboardInterrupt) if checks == 3 else nullcontext():
        fit(segmenter, steps=10, checkpoint=tmp_path / "model")
    saved = Segmenter.load(tmp_path / "model")
    assert saved.threshold == segmenter.threshold == 0.4
    assert np.array_equal(saved.segment(IMAGES[3], 9), segmenter.segment(IMAGES[3], 9))


def test_a_custom_encoder_is_trained_saved_and_required(tmp_path):
    encoder = nn.Conv2d(5, 6, 3, stride=4, padding=1)
    before = encoder.weight.detach().clone()
    segmenter = fit(Segmenter(encoder), checkpoint=tmp_path / "model")
    loaded = Segmenter.load(tmp_path / "model", nn.Conv2d(5, 6, 3, stride=4, padding=1))
    assert not torch.equal(loaded.model.network.encoder.weight, before)
    assert np.array_equal(loaded.segment(IMAGES[3], 9), segmenter.segment(IMAGES[3], 9))
    with pytest.raises(ValueError, match="custom encoder"):
        Segmenter.load(tmp_path / "model")


def test_a_backbone_is_frozen_and_saved(tmp_path, timm, monkeypatch):
    published, create = timm.create_model("test_resnet").state_dict(), timm.create_model

    def offline(name, pretrained=False, **options):
        source = {"pretrained_cfg_overlay": {"state_dict": dict(published)}} if pretrained else {}
        return create(name, pretrained, **options, **source)

    monkeypatch.setattr(timm, "create_model", offline)
    segmenter = fit(Segmenter("test_resnet"), checkpoint=tmp_path / "model")
    loaded = Segmenter.load(tmp_path / "model")
    for name, weight in loaded.model.network.encoder.network.layer2.state_dict().items():
        assert torch.equal(weight, published[f"layer2.{name}"])
    assert np.array_equal(loaded.segment(IMAGES[3], 9), segmenter.segment(IMAGES[3], 9))


@pytest.mark.parametrize("name", ["test_vit", "swin_tiny_patch4_window7_224", "test_mambaout"])
def test_backbones_of_other_kinds_give_maps_at_any_size(timm, name):
    maps = Backbone(name, 2, pretrained=False)(torch.randn(1, 2, 48, 80))
    assert maps[-1].shape[2:] == (3, 5)


@pytest.mark.parametrize("name", ["mixer_s32_224", "no_such_net", "hf-hub:timm/resnet18.a1_in1k"])
def test_a_backbone_that_cannot_work_is_refused_by_name(timm, name):
    with pytest.raises(ValueError, match=name):
        Backbone(name, 3, pretrained=False)


def test_a_pretrained_transformer_knows_what_belongs_together(timm):
    name = "vit_small_patch14_dinov2.lvd142m"
    try:
        timm.create_model(name, pretrained=True)
    except OSError:
        pytest.skip("needs the weights from the model hub")
    halves = [
        torch.tensor(photo[100:260, 150:310]).permute(2, 0, 1) for photo in (chelsea(), coffee())
    ]
    halves = [(half - half.float().mean()) / half.float().std() for half in halves]
    with torch.no_grad():
        tokens = Backbone(name, 3, pretrained=True)(torch.cat(halves, 2)[None])[-1][0]
    assert tokens.shape == (384, 10, 20)
    side = KMeans(2, n_init=3, random_state=0).fit_predict(
        nn.functional.normalize(tokens.flatten(1).T)
    )
    assert metrics.covering(side.reshape(10, 20), np.indices((10, 20))[1] // 10) > 0.85


def test_a_backbone_without_timm_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ValueError, match=r"needs timm.*pyg-merge\[backbone\]"):
        fit(Segmenter("resnet18"))


def test_mixed_sizes_kinds_and_annotators_train_together():
    colour, ids = IMAGES[0][..., :3], LABELS[0]
    images = [colour, colour[:1, :30, 0], colour[:1, :1], colour[:35]]
    labels = [[ids, ids // 2], ids[:1, :30], ids[:1, :1], 0 * ids[:35] - 1]
    segmenter = Segmenter().fit(images, labels, steps=4)
    assert all(weight.isfinite().all() for weight in segmenter.model.parameters())
    assert segmenter.segment(colour, 3).max() == 3


def test_a_network_does_not_inherit_how_to_read_boundary_maps():
    maps = [1.0 - find_boundaries(y) for y in LABELS[:2]]
    segmenter = Segmenter().fit(None, LABELS[:2], boundaries=maps, invert=True, steps=1)
    assert segmenter.config.invert
    assert not fit(segmenter, background=False).config.invert


def test_class_labels_are_split_along_ignored_lines():
    cell = 255 * (1 - np.eye(4, dtype=np.uint8))
    expected = np.triu(np.zeros((4, 4)) + 1, 1) + np.tril(np.zeros((4, 4)) + 2, -1) - 1
    assert np.array_equal(as_regions(cell, (4, 4), 0, "labels"), [expected])


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ([], [], "0 `images`"),
        (IMAGES[:2], LABELS[:1], "2 `images` and 1 `labels`"),
        (IMAGES[0], LABELS[0], "are lists"),
        (IMAGES[:1], [LABELS[0][1:]], r"`labels\[0\]` must have the image's shape"),
        (IMAGES[:1], [LABELS[0] / 2], "whole numbers"),
        (IMAGES[:1], [LABELS[0] * 0], "no boundary"),
        ([IMAGES[0], IMAGES[1][..., :2]], LABELS[:2], "different numbers of channels"),
    ],
)
def test_bad_training_data_is_refused(images, labels, message):
    with pytest.raises(ValueError, match=message):
        Segmenter().fit(images, labels)


def test_orthogonalising_levels_the_singular_values():
    matrix = torch.randn(8, 40, generator=torch.Generator().manual_seed(0))
    matrix *= torch.logspace(0, -1.5, 8)[:, None]
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(
        left.T @ orthogonalise(matrix) @ right.T, torch.eye(8), atol=0.35, rtol=0
    )
