"""The model of images: the pixel network, and its settings."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..segment.model import Config, Model, RegionScorer, within
from ..segment.model_file import load_model
from ..segment.region_graph import RegionGraph
from .backbone import Backbone
from .fragments import EDGE_CHANNELS, fragment_graph
from .network import EMBEDDING_CHANNELS, PixelNetwork
from .zoom import choose_zoom

BUILT_IN = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("default", "nuclei")}

_FIRST_LAYER = "network.down.0.0.0.weight"
_SCHEDULE = [*(1 - np.geomspace(0.002, 0.1, 6)), 0.9, 0.9, *np.linspace(0.87, 0.15, 16)]


@dataclass(kw_only=True)
class ImageConfig(Config):
    domain: ClassVar[str] = "image"
    threshold: float = 0.45
    schedule: tuple[float, ...] = tuple(np.round(_SCHEDULE, 4).tolist())
    harmless: float = 30.0
    dimensions: int = 2
    spacing: list[float] | None = None
    channels: int
    chosen_channels: list[int] | None = None
    normalisation: str
    working_pixels: int | None = None
    backbone: str | None = None
    custom_encoder: bool = False

    def checks(self) -> dict[str, bool]:
        return super().checks() | {
            "dimensions": self.dimensions == 2,
            "spacing": self.spacing is None,
            "channels": within(self.channels, 1, 4096, int),
            "chosen_channels": all(within(k, 0, math.inf, int) for k in self.chosen_channels or ()),
            "normalisation": self.normalisation in ("joint", "separate"),
            "working_pixels": self.working_pixels is None
            or within(self.working_pixels, 1024, math.inf, int),
            "backbone": isinstance(self.backbone, str | None),
            "custom_encoder": isinstance(self.custom_encoder, bool),
        }


def new_model(config: ImageConfig, encoder: nn.Module | None = None) -> Model:
    if config.custom_encoder and encoder is None:
        raise ValueError("it has a custom encoder: use Segmenter.load(path, encoder=...)")
    if encoder is None and config.backbone is not None:
        encoder = Backbone(config.backbone, config.channels, pretrained=False)
    elif encoder is not None and not (config.custom_encoder or isinstance(encoder, Backbone)):
        raise ValueError("it was not trained with a custom `encoder`")
    network = PixelNetwork(config.channels, encoder)
    # This layout is faster, but a user's module might not expect it.
    theirs = set(encoder.modules()) if encoder is not None and config.custom_encoder else set()
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module not in theirs:
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Model(config, network, RegionScorer(EMBEDDING_CHANNELS + config.channels, EDGE_CHANNELS))


def load_image_model(path: str | Path, encoder: nn.Module | None = None) -> Model:
    """A file, or a built-in model by its name."""
    file = BUILT_IN.get(path, Path(path)) if isinstance(path, str) else path
    return load_model(file, ImageConfig, lambda config: new_model(config, encoder))


def copy_weights(source: Model, model: Model) -> None:
    """Copy those that fit. With other channels, their mean stands in for brightness."""
    own, theirs = model.state_dict(), source.state_dict()
    fitting = {k: v for k, v in theirs.items() if k in own and v.shape == own[k].shape}
    if _FIRST_LAYER not in fitting:
        both = theirs[_FIRST_LAYER].unflatten(1, (2, -1))  # for the image and its local contrast
        brightness = both[:, :, 0].repeat_interleave(model.config.channels, dim=1)
        fitting[_FIRST_LAYER] = (
            own[_FIRST_LAYER] + brightness.to(model.device) / model.config.channels
        )
    model.load_state_dict(fitting, strict=False)


def describe(
    model: Model,
    image: Tensor,
    valid: NDArray[np.bool_] | None = None,
    superpixels: Tensor | None = None,
    block: int | None = None,
) -> RegionGraph:
    """The `fragment_graph` of a standardised image, at the zoom that suits it."""
    network, config, image = model.network, model.config, image.to(model.device)
    superpixels = None if superpixels is None else superpixels.to(model.device)
    mask = None if valid is None else torch.from_numpy(valid).to(model.device)
    smallest = config.harmless / 3.5 if config.background else None
    with torch.autocast(model.device.type, enabled=False):
        zoom = choose_zoom(
            image,
            config.working_pixels,
            lambda crop: model.hierarchy(fragment_graph(network, crop)).cut(),
        )
        return fragment_graph(network, image, zoom, superpixels, block, mask, smallest)
