"""A whole model: the pixel network, the region scorer and their settings."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .backbone import Backbone
from .fragments import FragmentGraph, fragment_graph
from .merger import ImageHierarchy, RegionScorer
from .network import EMBEDDING_CHANNELS, PixelNetwork

_FIRST_LAYER = "network.down.0.0.0.weight"


@dataclass
class Config:
    """What a model file stores besides the weights. docs/model-format.md defines the fields."""

    channels: int = 3
    threshold: float = 0.5
    working_pixels: int | None = None
    backbone: str | None = None
    custom_encoder: bool = False

    def __post_init__(self) -> None:
        valid = {
            "channels": type(self.channels) is int and 1 <= self.channels <= 4096,
            "threshold": type(self.threshold) in (int, float) and 0 <= self.threshold <= 1,
            "working_pixels": self.working_pixels is None
            or (type(self.working_pixels) is int and self.working_pixels >= 1024),
            "backbone": isinstance(self.backbone, str | None),
            "custom_encoder": isinstance(self.custom_encoder, bool),
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise ValueError(f"`{name}` cannot be {getattr(self, name)!r}")


class Model(nn.Module):
    """Turns a standardised image [C, H, W] into a hierarchy of segmentations."""

    def __init__(self, config: Config, encoder: nn.Module | None = None) -> None:
        super().__init__()
        if encoder is None and config.backbone is not None:
            encoder = Backbone(config.backbone, config.channels, pretrained=False)
        self.config = config
        self.network = PixelNetwork(config.channels, encoder)
        self.scorer = RegionScorer(EMBEDDING_CHANNELS + config.channels)
        # This layout is faster, but a user's module might not expect it.
        theirs = set(encoder.modules()) if encoder is not None and config.custom_encoder else set()
        for module in self.network.modules():
            if isinstance(module, nn.Conv2d) and module not in theirs:
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def device(self) -> torch.device:
        return self.network.color_basis.device

    def start_from(self, other: "Model") -> None:
        """Copy the weights that fit. With other channels, their mean stands in for brightness."""
        own, theirs = self.state_dict(), other.state_dict()
        fitting = {k: v for k, v in theirs.items() if k in own and v.shape == own[k].shape}
        if _FIRST_LAYER not in fitting:
            brightness = theirs[_FIRST_LAYER][:, :1].to(self.device) / self.config.channels
            fitting[_FIRST_LAYER] = own[_FIRST_LAYER] + brightness
        self.load_state_dict(fitting, strict=False)

    def zoom(self, height: int, width: int) -> int:
        """The whole factor that brings an image nearest to `config.working_pixels`."""
        if self.config.working_pixels is None:
            return 1
        factor = round(math.sqrt(height * width / self.config.working_pixels))
        return min(max(factor, 1), height, width)

    def fragments(
        self, image: Tensor, superpixels: Tensor | None = None, block: int | None = None
    ) -> FragmentGraph:
        """See `fragment_graph`."""
        if superpixels is not None:
            superpixels = superpixels.to(self.device)
        zoom = self.zoom(*image.shape[1:])
        with torch.autocast(self.device.type, enabled=False):
            return fragment_graph(
                self.network.eval(), image.to(self.device), zoom, superpixels, block
            )

    def hierarchy(self, graph: FragmentGraph) -> ImageHierarchy:
        return ImageHierarchy.build(graph, self.scorer, self.config.threshold)
