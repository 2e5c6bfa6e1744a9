"""Noisy images of flat regions, as grid graphs. Each is generated when asked for."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data, Dataset

from ..graph.checks import check_positive
from ..graph.grid import grid_adjacency, grid_edge_index, grid_pairs
from ..graph.regions import split_regions


class _Images(Dataset):
    def __init__(
        self,
        num_images: int,
        size: int | tuple[int, int],
        noise: float,
        seed: int,
        channels: int,
        num_classes: int,
        transform: Callable[[Data], Data] | None,
    ) -> None:
        super().__init__(transform=transform)
        self.shape = (size, size) if isinstance(size, int) else size
        for name, value in (("size", min(self.shape)), ("num_classes", num_classes)):
            check_positive(name, value)
        self.num_images, self.noise, self.seed = num_images, noise, seed
        rng = np.random.default_rng(0)
        self.class_vectors = torch.from_numpy(rng.standard_normal((num_classes, channels), "f"))

    @property
    def num_classes(self) -> int:
        return len(self.class_vectors)

    def len(self) -> int:
        return self.num_images

    def get(self, idx: int) -> Data:
        rng = np.random.default_rng([1, self.seed, idx])
        classes = torch.from_numpy(self._paint(rng)).flatten()
        noise = rng.standard_normal((len(classes), self.class_vectors.size(1)), "f")
        x = torch.from_numpy(noise).mul_(self.noise).add_(self.class_vectors[classes])
        y = split_regions(classes, self._edges[0])
        return Data(x=x, edge_index=self._edges[1], y=y, classes=classes)

    def dense(self) -> tuple[Tensor, Tensor, Tensor]:
        """All the images for dense layers: `x` [B, N, D], one `adj` [N, N], and `y` [B, N]."""
        x, y = zip(*((data.x, data.y) for data in self), strict=True)
        return torch.stack(x), grid_adjacency(self.shape), torch.stack(y)

    @cached_property
    def _edges(self) -> tuple[Tensor, Tensor]:
        return grid_pairs(self.shape), grid_edge_index(self.shape)

    @abstractmethod
    def _paint(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """The class of each pixel."""


class Rectangles(_Images):
    """Overlapping rectangles on a background, after the paper's experiment.

    Each has one of `num_classes` vectors drawn from N(0, I), which are the same for every `seed`,
    plus N(0, `noise`²). A graph has `x`, a 4-neighbour `edge_index`, the pixels' `classes`, and in
    `y` their regions: the connected pieces of each class.

    Args:
        num_images: The length of the dataset.
        size: The side of an image, or its height and width.
        noise: The standard deviation σ of the noise.
        seed: Use another for each of training, validation and test.
        num_rectangles: How many to draw, at any offset that touches the image.
        max_side: The longest side of a rectangle; by default three quarters of the image's.

    >>> Rectangles(10)[0]
    Data(x=[64, 32], edge_index=[2, 224], y=[64], classes=[64])
    """

    def __init__(
        self,
        num_images: int,
        size: int | tuple[int, int] = 8,
        noise: float = 1.0,
        seed: int = 0,
        num_rectangles: int = 8,
        max_side: int | None = None,
        channels: int = 32,
        num_classes: int = 32,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(num_images, size, noise, seed, channels, num_classes, transform)
        check_positive("max_side", max_side)
        self.num_rectangles = num_rectangles
        self.max_side = max_side or max(3 * max(self.shape) // 4, 1)

    def _paint(self, rng: np.random.Generator) -> NDArray[np.int64]:
        background, *kinds = rng.integers(self.num_classes, size=self.num_rectangles + 1)
        sides = rng.integers(1, self.max_side + 1, size=(self.num_rectangles, 2))
        corners = rng.integers(1 - sides, self.shape)
        classes = np.full(self.shape, background)
        for kind, low, high in zip(kinds, corners.clip(0), corners + sides, strict=True):
            classes[low[0] : high[0], low[1] : high[1]] = kind
        return classes


class Voronoi(_Images):
    """Images of 2 to `max_cells` Voronoi cells. The rest is as in `Rectangles`."""

    def __init__(
        self,
        num_images: int,
        size: int | tuple[int, int] = 8,
        noise: float = 2.0,
        seed: int = 0,
        max_cells: int = 8,
        channels: int = 32,
        num_classes: int = 32,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(num_images, size, noise, seed, channels, num_classes, transform)
        self.max_cells = max_cells

    def _paint(self, rng: np.random.Generator) -> NDArray[np.int64]:
        centres = rng.uniform(0, self.shape, size=(rng.integers(2, self.max_cells + 1), 2))
        pixels = np.moveaxis(np.indices(self.shape), 0, -1) + 0.5
        cell = ((pixels[:, :, None] - centres) ** 2).sum(-1).argmin(-1)
        return rng.integers(self.num_classes, size=len(centres))[cell]
