"""The convolutional network that turns pixels into node and edge features."""

import math
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

STRIDE = 16
"""The sides of the network's input are multiples of this."""
EMBEDDING_CHANNELS = 13
REACHES = (3, 8)
"""How far to either side the wide boundary detectors compare, in pixels."""
OFFSET_UNIT = 8
"""The pixels in which the way to an object's centre is given."""
SLAB = 4
"""The planes by which a slice of a volume shows its neighbours: far and near, on each side."""

_WIDTHS = (16, 32, 48, 64)
# Brightness, and two colour differences brought to a like scale.
_COLOR_BASIS = ((1 / 3, 1 / 3, 1 / 3), (1.5, -1.5, 0.0), (0.75, 0.75, -1.5))


class Outputs(NamedTuple):
    """What the network predicts for a batch of images [B, C, H, W]."""

    boundary: Tensor
    """[B, 2, H, W]: logits of a boundary to the left of each pixel, and above it."""
    wide: Tensor
    """[B, 2 × reaches, H/4, W/4]: logits of one within each reach, across and down."""
    embedding: Tensor
    """[B, EMBEDDING_CHANNELS, H/4, W/4]: vectors that lie close together within a region."""
    objects: Tensor | None
    """[B, 3, H, W], if asked for: logits of lying in an object, and the way to its centre."""


class _Conv(nn.Sequential):
    """A convolution, BatchNorm and ReLU. For inference, the first two are one."""

    def __init__(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gap: int = 1
    ) -> None:
        conv = nn.Conv2d(inputs, outputs, size, stride, padding=gap, dilation=gap, bias=False)
        super().__init__(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    def forward(self, x: Tensor) -> Tensor:
        conv, norm, relu = cast(Any, self)
        if norm.training or torch.is_grad_enabled():
            return super().forward(x)
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        weight, bias = fuse_conv_bn_weights(conv.weight, None, *statistics)
        return relu(F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation))


class _Residual(nn.Module):
    def __init__(self, width: int, gap: int = 1) -> None:
        super().__init__()
        self.change = _Conv(width, width, gap=gap)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.change(x)


def resize(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bring maps [B, C, h, w] to `size` bilinearly."""
    return x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear")


def _unfold(x: Tensor) -> Tensor:
    """`pixel_shuffle` by 2, into whole planes, which is faster to do and to read."""
    return (
        x.unflatten(1, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3).contiguous().flatten(4).flatten(2, 3)
    )


def local_contrast(x: Tensor) -> Tensor:
    """Images relative to the mean and spread of their surroundings, so that dim parts show too."""

    def around(values: Tensor) -> Tensor:
        cells = F.avg_pool2d(values, STRIDE)
        return F.avg_pool2d(cells, 5, stride=1, padding=2, count_include_pad=False)

    mean = around(x)
    variance = (around(x.square()) - mean.square()).clamp(min=0).mean(1, keepdim=True)
    return (x - resize(mean, x.shape[2:])) * resize((variance + 0.01).rsqrt(), x.shape[2:])


class PixelNetwork(nn.Module):
    """A small U-Net, whose four levels run from half to a sixteenth of the resolution.

    Args:
        channels: The channels of the images.
        encoder: A module that maps images to a feature map, or a list of them. Each map is
            added to the level nearest to it in resolution.
        slab: How many planes follow the channels: 0, or for slices of volumes `SLAB`.
    """

    color_basis: Tensor

    def __init__(self, channels: int, encoder: nn.Module | None = None, slab: int = 0) -> None:
        super().__init__()
        self.slab = slab
        a, b, c, d = _WIDTHS
        color_basis = torch.tensor(_COLOR_BASIS) if channels == 3 else torch.eye(channels)
        self.register_buffer("color_basis", color_basis, persistent=False)
        self.down = nn.ModuleList(
            [
                nn.Sequential(_Conv(2 * channels + slab, a, size=4, stride=2), _Conv(a, a)),
                nn.Sequential(_Conv(a, b, stride=2), _Residual(b)),
                nn.Sequential(_Conv(b, c, stride=2), _Residual(c), _Residual(c)),
                nn.Sequential(_Conv(c, d, stride=2), _Residual(d), _Residual(d, gap=2)),
            ]
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, narrow, 1, bias=False) for wide, narrow in ((b, a), (c, b), (d, c))
        )
        self.up = nn.ModuleList(_Conv(width, width) for width in (a, b, c))
        self.boundary = nn.Conv2d(a, 2 * 4, 3, padding=1)
        self.objects = nn.Conv2d(a, 3 * 4, 3, padding=1)
        self.wide = nn.Conv2d(b, 2 * len(REACHES), 1)
        self.embedding = nn.Conv2d(b, EMBEDDING_CHANNELS, 1)
        # Boundaries are rare, and the sub-pixel outputs start alike so that no grid shows.
        for weight in (self.boundary.weight, *self.objects.parameters()):
            nn.init.zeros_(weight)
        assert self.boundary.bias is not None
        nn.init.constant_(self.boundary.bias, -3)

        self.encoder = encoder
        self.adapters = nn.ModuleList()
        self._adapter_levels: list[int] = []
        if encoder is not None:
            self._attach(encoder, channels)

    @torch.no_grad()
    def _attach(self, encoder: nn.Module, channels: int) -> None:
        """Run the encoder once to learn the shapes of its maps."""
        side = 4 * STRIDE
        encoder.to(self.color_basis.device).eval()
        for features in self._encode(self.color_basis.new_zeros(1, channels, side, side)):
            level = min(max(round(math.log2(side / features.size(3))) - 1, 0), len(_WIDTHS) - 1)
            adapter = nn.Conv2d(features.size(1), _WIDTHS[level], 1, bias=False)
            norm = nn.BatchNorm2d(_WIDTHS[level])
            nn.init.constant_(norm.weight, 0.2)
            self.adapters.append(nn.Sequential(adapter, norm))
            self._adapter_levels.append(level)

    def _encode(self, image: Tensor) -> list[Tensor]:
        maps = [] if self.encoder is None else self.encoder(image)
        maps = list(maps) if isinstance(maps, list | tuple) else [maps]
        if not all(isinstance(features, Tensor) and features.dim() == 4 for features in maps):
            raise ValueError("`encoder` must return a tensor [B, C, h, w], or a list of them")
        return maps

    def forward(self, image: Tensor, objects: bool = False) -> Outputs:
        image, slab = image.tensor_split([len(self.color_basis)], dim=1)
        extras = list(zip(self._adapter_levels, self.adapters, self._encode(image), strict=True))
        x = (self.color_basis @ image.flatten(2)).reshape(image.shape)
        x = torch.cat([x, local_contrast(x.float()).to(x.dtype), slab.to(x.dtype)], dim=1)
        x, levels = x.contiguous(memory_format=torch.channels_last), []
        for level, stage in enumerate(self.down):
            x = stage(x)
            for _, adapter, features in (extra for extra in extras if extra[0] == level):
                x = x + resize(adapter(features), x.shape[2:])
            levels.append(x)
        for level in (2, 1, 0):
            coarse = resize(self.narrow[level](levels[level + 1]), levels[level].shape[2:])
            levels[level] = self.up[level](levels[level] + coarse)
        half, quarter = levels[:2]
        boundary = _unfold(self.boundary(half).float())
        found = _unfold(self.objects(half).float()) if objects else None
        wide, embedding = self.wide(quarter).float(), self.embedding(quarter).float()
        return Outputs(boundary, wide, embedding, found)
