"""The model of images and volumes: the pixel network, and its settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ..segment.model import AverageLinkage, Config, Model, RegionScorer, within
from ..segment.model_file import load_model
from .backbone import Backbone
from .grid import Grid, Runner, survey
from .map_fields import BasinLinkage, feature_counts
from .network import EMBEDDING_CHANNELS, SLAB, PixelNetwork
from .network_fields import EDGE_CHANNELS
from .tiling import describe, tile_side
from .zoom import shrink

BUILT_IN = {name: Path(__file__).with_name(f"{name}.safetensors") for name in ("default", "nuclei")}

_NUCLEI_PIXELS = 200_000
_FIRST_LAYER = "network.down.0.0.0.weight"
_SCHEDULE = [*(1 - np.geomspace(0.002, 0.1, 6)), 0.9, 0.9, *np.linspace(0.87, 0.15, 16)]
_SETTLED = (0.98, 0.92, 0.85, 0.78, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)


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
    boundaries: bool = False
    offsets: list[list[int]] | None = None
    invert: bool = False
    boundary_channel: int | None = None

    def doubt(self, thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.boundaries:  # a user's maps have no usual threshold
            return 2 * (thresholds - ImageConfig.threshold) ** 2
        # Two objects in a volume have a wide contact, of which the rim scores as one object.
        return super().doubt(thresholds - 0.2 * (self.background and self.dimensions == 3))

    def checks(self) -> dict[str, bool]:
        return super().checks() | {
            "dimensions": self.dimensions in (2, 3),
            "spacing": all(within(n, 1e-300, 1e300) for n in self.spacing or ()),
            "channels": within(self.channels, int(not self.boundaries), 4096, int),
            "boundaries": isinstance(self.boundaries, bool),
            "offsets": all(within(n, -1e9, 1e9, int) for step in self.offsets or () for n in step),
            "boundary_channel": within(self.boundary_channel or 0, 0, math.inf, int),
            "invert": isinstance(self.invert, bool),
            "chosen_channels": all(within(k, 0, math.inf, int) for k in self.chosen_channels or ()),
            "normalisation": self.normalisation in ("joint", "separate"),
            "working_pixels": self.working_pixels is None
            or within(self.working_pixels, 1024, math.inf, int),
            "backbone": isinstance(self.backbone, str | None),
            "custom_encoder": isinstance(self.custom_encoder, bool),
        }


@dataclass(kw_only=True)
class _LinkageConfig(ImageConfig):
    """For average linkage of the user's boundaries, whose scores are the plain chances."""

    split: ClassVar[float] = 1.0


def new_model(config: ImageConfig, encoder: nn.Module | None = None) -> Model:
    if config.boundaries:
        if encoder is not None:
            raise ValueError("`boundaries` stand in for the network, so there is no `encoder`")
        nodes, edges = feature_counts(config.channels)
        return Model(config, nn.Identity(), RegionScorer(nodes, edges + _far(config.offsets), True))
    if config.custom_encoder and encoder is None:
        raise ValueError("it has a custom encoder: use Segmenter.load(path, encoder=...)")
    if encoder is None and config.backbone is not None:
        encoder = Backbone(config.backbone, config.channels, pretrained=False)
    elif encoder is not None and not (config.custom_encoder or isinstance(encoder, Backbone)):
        raise ValueError("it was not trained with a custom `encoder`")
    network = PixelNetwork(config.channels, encoder, SLAB * (config.dimensions == 3))
    # This layout is faster, but a user's module might not expect it.
    theirs = set(encoder.modules()) if encoder is not None and config.custom_encoder else set()
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module not in theirs:
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Model(config, network, RegionScorer(EMBEDDING_CHANNELS + config.channels, EDGE_CHANNELS))


def load_image_model(path: str | Path, encoder: nn.Module | None = None) -> Model:
    """A file, or a built-in model by its name."""
    file = BUILT_IN.get(path, Path(path)) if isinstance(path, str) else path
    model = load_model(file, ImageConfig, lambda config: new_model(config, encoder))
    if file == BUILT_IN["nuclei"]:  # unlike a user's model, it meets any magnification
        model.config.working_pixels = _NUCLEI_PIXELS
    return model


def copy_weights(source: Model, model: Model) -> None:
    """Copy those that fit. With other channels, their mean stands in for brightness."""
    own, theirs = model.state_dict(), source.state_dict()
    fitting = {k: v for k, v in theirs.items() if k in own and v.shape == own[k].shape}
    if _FIRST_LAYER in theirs and _FIRST_LAYER not in fitting:
        channels = model.config.channels
        both, slab = (
            theirs[_FIRST_LAYER].to(model.device).tensor_split([2 * source.config.channels], dim=1)
        )
        first = own[_FIRST_LAYER].clone()
        if source.config.channels == channels:
            first[:, : 2 * channels] = both
        else:  # for the image and its local contrast
            brightness = both.unflatten(1, (2, -1))[:, :, 0].repeat_interleave(channels, dim=1)
            first[:, : 2 * channels] += brightness / channels
        first[:, 2 * channels :] = slab if slab.size(1) == model.network.slab else 0
        fitting[_FIRST_LAYER] = first
    model.load_state_dict(fitting, strict=False)


def settled(config: ImageConfig, dimensions: int) -> ImageConfig:
    """The settings for a volume or for the user's boundaries, from those for a network on images.

    Their regions hold so many fragments that one round at each threshold would not gather them.
    """
    harmless = config.harmless ** (dimensions / config.dimensions)
    return replace(config, dimensions=dimensions, harmless=harmless, schedule=_SETTLED, settle=True)


def suited(model: Model | None, grid: Grid, device: torch.device) -> Model:
    """The model, or where its scorer has not learned this kind of input, average linkage."""
    dimensions = len(grid.shape)
    if model is not None and model.config.boundaries:
        _check_maps(model.config, grid)
        return model
    if grid.boundaries is not None or model is None:
        config: ImageConfig = _LinkageConfig(channels=1, normalisation="joint", threshold=0.5)
        config = replace(settled(config, dimensions), schedule=(0.9, *_SETTLED[3:]))
        if grid.superpixels is None:
            return Model(config, nn.Identity(), BasinLinkage()).to(device)
        return Model(replace(config, harmless=0.0), nn.Identity(), AverageLinkage()).to(device)
    if model.config.dimensions == dimensions:
        return model
    threshold = 0.6 if model.config.background else 0.75 if dimensions == 3 else 0.5
    config = replace(settled(model.config, dimensions), threshold=threshold, working_pixels=None)
    return Model(config, model.network, AverageLinkage().to(device))


def prepare(model: Model, grid: Grid, runner: Runner | None = None) -> Grid:
    """Decide all that holds for the whole of one time point, for a `suited` model."""
    config, runner = model.config, runner or Runner()
    reads_image = grid.boundaries is None or config.boundaries
    grid = survey(grid, config.channels * reads_image, config.normalisation == "joint", runner)
    segment = partial(_segment_standard, model)
    grid = shrink(grid, config.working_pixels, config.background, segment, runner)
    return replace(grid, tile=tile_side(grid))


def _segment_standard(model: Model, image: torch.Tensor) -> NDArray[np.int32]:
    grid = Grid.standard(image)
    if model.config.background:  # it is given whole images, and not crops
        grid = replace(grid, tile=tile_side(grid))
    return model.hierarchy(describe(model, grid)).cut()


def _far(offsets: Sequence[Sequence[int]] | None) -> bool:
    return any(sum(map(abs, offset)) > 1 for offset in offsets or ())


def _check_maps(config: ImageConfig, grid: Grid) -> None:
    def kind(dimensions: int, offsets: Sequence[Sequence[int]] | None, image: bool) -> str:
        maps = "long-range affinities" if _far(offsets) else "affinities" if offsets else "maps"
        return f"{dimensions}-D boundary {maps}{' with their images' * image}"

    if grid.boundaries is None:
        raise ValueError("the model has no network: give --boundaries (`boundaries`)")
    has_image = config.channels > 0
    learned = kind(config.dimensions, config.offsets, has_image)
    if learned != (given := kind(len(grid.shape), grid.offsets, has_image and bool(grid.image))):
        raise ValueError(f"the model learned to merge on {learned}, not on {given}")
