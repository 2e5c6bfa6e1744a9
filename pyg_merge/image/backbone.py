"""Pretrained networks from timm, as encoders."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..segment.extras import import_extra
from .network import STRIDE


class Backbone(nn.Module):
    """The frozen feature maps of a timm network, down to a sixteenth of the resolution.

    Args:
        name: A timm model that supports `features_only` and any image size, such as
            "resnet18.a1_in1k" or "vit_small_patch14_dinov2.lvd142m".
        channels: The channels of the images.
        pretrained: Download the published weights. A saved model has its own copy of them.
    """

    def __init__(self, name: str, channels: int, pretrained: bool) -> None:
        super().__init__()
        timm = import_extra("timm", "backbone")
        # timm also takes addresses and paths, which a model file must not be able to name.
        if not timm.is_model(name) or ":" in name or "/" in name:
            raise ValueError(f"timm has no model named {name!r}")
        try:
            plain = timm.create_model(name, features_only=True)
            options, self.patch = _options(plain)
            self.network = timm.create_model(
                name, pretrained, features_only=True, in_chans=channels, **options
            )
            self.network.requires_grad_(False)
            for height, width in ((2, 2), (3, 7)):
                self(torch.zeros(1, channels, height * STRIDE, width * STRIDE))
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # timm refuses by assertions and errors of many types
            raise ValueError(f"cannot use {name!r} as a backbone: {error}") from error

    def forward(self, image: Tensor) -> list[Tensor]:
        if self.patch is not None:  # so that each patch lies on one cell of the U-Net
            size = [side // STRIDE * self.patch for side in image.shape[2:]]
            image = F.interpolate(image, size, mode="bilinear", antialias=True)
        maps = self.network.eval()(image.contiguous(memory_format=torch.channels_last))
        channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return [m.movedim(3, 1) for m in maps] if channels_last else maps


def _options(plain: Any) -> tuple[dict[str, Any], int | None]:
    """How to make a network like `plain` for any size, and the side of its patches, if any."""
    strides, inner = plain.feature_info.reduction(), getattr(plain, "model", plain)
    if len(set(strides)) == 1 and hasattr(inner, "dynamic_img_size"):  # a vision transformer
        depth = len(inner.blocks)
        levels = sorted({depth // 4, depth // 2, 3 * depth // 4, depth - 1})
        return {"out_indices": levels, "dynamic_img_size": True}, strides[0]
    options: dict[str, Any] = {"out_indices": [k for k, s in enumerate(strides) if s <= STRIDE]}
    if getattr(getattr(inner, "patch_embed", None), "strict_img_size", False):
        options["strict_img_size"] = False
    return options, None
