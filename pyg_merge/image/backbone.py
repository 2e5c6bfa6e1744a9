"""Pretrained networks from timm, as encoders."""

import torch
from torch import Tensor, nn

from .network import STRIDE


class Backbone(nn.Module):
    """The frozen feature maps of a timm network, down to a sixteenth of the resolution.

    Args:
        name: A timm model that supports `features_only`, such as "resnet18.a1_in1k".
        channels: The channels of the images.
        pretrained: Download the published weights. A saved model has its own copy of them.
    """

    def __init__(self, name: str, channels: int, pretrained: bool) -> None:
        super().__init__()
        try:
            import timm
        except ModuleNotFoundError as error:
            raise ValueError(f"the backbone {name!r} needs timm: pip install timm") from error
        # timm also takes addresses and paths, which a model file must not be able to name.
        if not timm.is_model(name) or ":" in name or "/" in name:
            raise ValueError(f"timm has no model named {name!r}")
        try:
            strides = timm.create_model(name, features_only=True).feature_info.reduction()
            levels = [level for level, stride in enumerate(strides) if stride <= STRIDE]
            self.network = timm.create_model(
                name, pretrained, features_only=True, in_chans=channels, out_indices=levels
            )
        except RuntimeError as error:
            raise ValueError(f"cannot use {name!r} as a backbone: {error}") from error
        self.network.requires_grad_(False)

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.network.eval()(image.contiguous(memory_format=torch.channels_last))
