"""Segmentation of images and volumes that learns from labelled examples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from ..graph.checks import check_positive, check_threshold
from ..graph.hierarchy import Hierarchy
from ..segment.estimator import Estimator, check_count
from ..segment.model import Model
from .backbone import Backbone
from .boxes import cells, whole, within
from .fields import boundary_map
from .grid import Grid
from .inputs import as_grid
from .model import ImageConfig, load_image_model, new_model, prepare, suited
from .tiling import describe, tile_fields

Offsets = Sequence[Sequence[int]]


class Segmenter(Estimator):
    """Cuts images and volumes into connected regions, the way that its training labels do.

    A small network predicts boundaries, whose basins are the first fragments. Those then merge
    by a learned scorer. Images are NumPy arrays of any range: [H, W] or [H, W, C], or with `axes`
    volumes and time series. Pixels that are masked, transparent or not finite affect nothing, and
    are labelled 0.

    Args:
        encoder: Extra features for the network: the name of a pretrained timm backbone, or a
            module that maps standardised images [B, C, H, W] to a feature map or a list of them.
        device: Where to train and run.

    >>> image = np.zeros((40, 60))
    >>> image[:, 30:] = 1
    >>> labels = Segmenter.load().segment(image, num_segments=2)
    >>> np.bincount(labels.ravel()).tolist()
    [0, 1200, 1200]
    """

    def __init__(
        self, encoder: nn.Module | str | None = None, device: torch.device | str = "cpu"
    ) -> None:
        super().__init__(device)
        self._encoder = encoder

    @classmethod
    def load(
        cls,
        path: str | Path | None = "default",
        encoder: nn.Module | None = None,
        device: torch.device | str = "cpu",
    ) -> Segmenter:
        """Read a model file, or a built-in model: `"default"` or `"nuclei"`.

        A model that was trained with your own module needs a like `encoder`, whose weights it sets.
        """
        segmenter = cls(encoder, device)
        model = load_image_model(path or "default", encoder)
        segmenter.model = model.to(segmenter.device)
        segmenter._encoder = model.config.backbone or encoder
        return segmenter

    @property
    def config(self) -> ImageConfig | None:
        """The settings of the model, as its file stores them, or None if there is none."""
        return None if self.model is None else self.model.config

    @property
    def background(self) -> bool:
        """Whether the model finds objects, and labels the rest 0."""
        return self._trained().config.background

    @property
    def channels(self) -> list[int] | None:
        """The channels that were chosen in `fit`, if any were."""
        return self._trained().config.chosen_channels

    @property
    def working_pixels(self) -> int | None:
        """Larger images are shrunk towards this size, unless that would lose small objects.

        A model with a `background` shrinks for large objects instead. With None, neither does.
        """
        return self._trained().config.working_pixels

    @working_pixels.setter
    def working_pixels(self, pixels: int | None) -> None:
        self._configure(working_pixels=pixels)

    def fit(
        self,
        images: Iterable[ArrayLike] | None,
        labels: Iterable[ArrayLike],
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        boundaries: Iterable[ArrayLike] | None = None,
        superpixels: Iterable[ArrayLike] | None = None,
        *,
        masks: Iterable[ArrayLike] | None = None,
        offsets: Offsets | None = None,
        invert: bool | None = None,
        boundary_channel: int | None = None,
        background: bool | None = None,
        channels: Sequence[int] | None = None,
        ignore_label: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        from_scratch: bool = False,
        checkpoint: str | Path | None = None,
        progress: bool = False,
    ) -> Segmenter:
        """Learn from labelled images, and keep the model and threshold that do best held out.

        If it is interrupted, the segmenter holds the best model so far.

        Args:
            images: The images or volumes, of any sizes. With `boundaries` they may be None.
            labels: For each image, integers of its shape without channels, or a stack of those
                from several annotators. Each connected piece of a value is a region, so class
                labels serve too. Negative values are unlabelled, and so are a volume's blank
                slices, where the labels stop but the objects go on.
            axes, spacing, offsets, invert, boundary_channel: As in `segment`. The model keeps all
                but the first, and takes those of a model that it starts from.
            boundaries, superpixels, masks: One for each image, as in `segment`. With `boundaries`,
                only the merging is learned.
            background: Whether label 0, or else the unlabelled area, is a background to be written
                as 0. By default it is if a short trial learns to find it in held-out images.
            channels: Learn from only these, numbered from 0. The model keeps the choice, as it
                does that of the model that it starts from.
            ignore_label: A further value that means unlabelled.
            steps: The length of training. The default grows with the data, 1,000 to 16,000.
            seed: The same seed gives the same model on the same CPU.
            from_scratch: Start from random weights, instead of this segmenter's own or, if it
                has none, those of the default model, or for objects of the nuclei model.
            checkpoint: A file in which to keep the best model so far.
            progress: Show progress bars.
        """
        check_positive("steps", steps)
        from .training_data import as_grids

        lists = {
            "image": images,
            "boundaries": boundaries,
            "superpixels": superpixels,
            "mask": masks,
        }
        shared = {"axes": axes, "spacing": spacing, "offsets": offsets, "invert": invert}
        grids, truths = as_grids(
            None if from_scratch else self.config,
            lists,
            labels,
            channels=channels,
            boundary_channel=boundary_channel,
            **shared,
        )
        options = background, steps, seed, from_scratch, checkpoint, progress
        return self._fit(grids, truths, ignore_label, *options)

    def segment(
        self,
        image: ArrayLike | None = None,
        num_segments: int | None = None,
        threshold: float | None = None,
        min_size: int = 1,
        superpixels: ArrayLike | None = None,
        *,
        channels: Sequence[int] | None = None,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
        boundaries: ArrayLike | None = None,
        offsets: Offsets | None = None,
        invert: bool | None = None,
        boundary_channel: int | None = None,
    ) -> NDArray[np.int32]:
        """Labels from 1 on the image's axes, less its channels. 0 is background or no data.

        Segments are connected through the sides of pixels. Time points are segmented one by one.

        Args:
            image: [H, W] or [H, W, C], or as `axes` say. With `boundaries` it may be left out.
            num_segments: Give exactly this many, not counting 0. Of more separate objects than
                that, the largest are kept.
            threshold: Instead, merge what scores above this, from 0 to 1: higher values give more
                segments. The default is the one that `fit` chose.
            min_size: Segments of fewer pixels join a neighbour, or else the background.
            superpixels: Segments to start from, whose connected pieces are never split. Among
                them, 0 is an id like any other.
            channels: Use only these, numbered from 0. The default is the choice made in `fit`.
            axes: The letters of the image's axes, from T, Z, Y, X and C, such as "ZYX".
            spacing: The size of a voxel along each axis of space, in their order and in any unit.
                The default is that of `fit`, or else cubes.
            mask: Only the pixels where this is not 0 are segmented.
            boundaries: A map that is high on boundaries, in place of the network's. Unless the
                model was trained on such maps, fragments merge by average linkage, and the
                segmenter may be untrained. Affinities are a stack of maps.
            offsets: For affinities, the step from a pixel to the other one of each map. The default
                is -1 along each axis in turn.
            invert: The `boundaries` are low on boundaries. The default is as in `fit`.
            boundary_channel: The map to use, of several that are no affinities.
        """
        grid = as_grid(
            self.config,
            image,
            superpixels=superpixels,
            channels=channels,
            axes=axes,
            spacing=spacing,
            mask=mask,
            boundaries=boundaries,
            offsets=offsets,
            invert=invert,
            boundary_channel=boundary_channel,
        )
        return grid.lead.arrange(self._segment(grid, num_segments, threshold, min_size))

    def hierarchy(
        self, image: ArrayLike | None = None, superpixels: ArrayLike | None = None, **inputs: Any
    ) -> Hierarchy:
        """All the segmentations of one time point at once, to be cut cheaply at any level.

        Args:
            image, superpixels, inputs: As in `segment`, from `channels` on.
        """
        grid = as_grid(self.config, image, superpixels=superpixels, **inputs)
        if grid.lead.length("T") > 1:
            raise ValueError("a hierarchy is of one time point: pass them one by one")
        model = self._model_for(grid)
        hierarchy = _hierarchy(model, prepare(model, grid.load()), None)
        return replace(
            hierarchy,
            leaves=np.ascontiguousarray(grid.lead.arrange([np.asarray(hierarchy.leaves)])),
        )

    def boundaries(self, image: ArrayLike, **inputs: Any) -> NDArray[np.float32]:
        """The network's boundary map, from 0 to 1, on the axes of `segment`'s result.

        Args:
            image, inputs: As in `segment`, from `channels` on.
        """
        grid = as_grid(self.config, image, **inputs)
        return grid.lead.arrange(self._boundaries(grid))

    def _fit(
        self,
        grids: list[Grid],
        truths: list[Any],
        ignore_label: int | None,
        background: bool | None,
        steps: int | None,
        seed: int,
        from_scratch: bool,
        checkpoint: str | Path | None,
        progress: bool,
    ) -> Segmenter:
        from .training import train_on_grids  # these take seconds to import
        from .training_data import samples_of

        config, samples = samples_of(grids, truths, ignore_label)
        start = (
            None if from_scratch or (self.model and self.model.config.boundaries) else self.model
        )
        with self._fitting(seed, checkpoint) as (rng, keep):
            options = steps, background, rng, keep, progress, start, from_scratch
            train_on_grids(self._new_model(config), samples, *options)
        return self

    def _model_for(self, grid: Grid) -> Model:
        untrained = self.model is None and grid.boundaries is not None
        return suited(None if untrained else self._trained(), grid, self.device)

    def _segment(
        self, grid: Grid, num_segments: int | None, threshold: float | None, min_size: int
    ) -> list[NDArray[np.int32]]:
        check_positive("num_segments", num_segments)
        check_positive("min_size", min_size)
        if threshold is not None:
            check_threshold(threshold)
        model, area = self._model_for(grid), math.prod(grid.shape)
        if num_segments is not None and num_segments > max(area // min_size, 1):
            raise ValueError(
                f"`num_segments` is {num_segments}, but {area} pixels hold at most "
                f"{max(area // min_size, 1)} segments of `min_size` {min_size}"
            )
        frames = (prepare(model, frame) for frame in grid.load().frames())
        return [_cut(model, frame, num_segments, threshold, min_size) for frame in frames]

    def _boundaries(self, grid: Grid) -> list[NDArray[np.float32]]:
        model, maps = self._model_for(grid), []
        for frame in (prepare(model, frame) for frame in grid.load().frames()):
            maps.append(np.ones(grid.shape, np.float32))
            for tile in cells(frame.box, frame.tile):
                starts = [span.start for span in within(tile, frame.box)]
                maps[-1][tile] = boundary_map(tile_fields(model, frame, tile), starts).cpu().numpy()
        return maps

    def _new_model(self, config: ImageConfig) -> Model:
        encoder = self._encoder
        if isinstance(encoder, str):
            config.backbone, encoder = encoder, Backbone(encoder, config.channels, pretrained=True)
        else:
            config.custom_encoder = encoder is not None
        return new_model(config, encoder).to(self.device)


def _hierarchy(model: Model, grid: Grid, block: int | None, floor: float = -math.inf) -> Hierarchy:
    regions = describe(model, grid, block)
    if grid.box != whole(grid.shape):
        leaves = np.zeros(grid.shape, np.int32)
        leaves[grid.box] = np.asarray(regions.leaves)
        regions = regions._replace(leaves=leaves)
    return model.hierarchy(regions, floor)


def _cut(
    model: Model, grid: Grid, num_segments: int | None, threshold: float | None, min_size: int
) -> NDArray[np.int32]:
    floor = model.config.threshold if threshold is None else threshold
    hierarchy = _hierarchy(model, grid, None, -math.inf if num_segments or min_size > 1 else floor)
    if not grid.superpixels and num_segments and num_segments > hierarchy.max_segments(min_size):
        # There are too few basins, so they are cut along a grid with enough cells.
        block = (int(hierarchy.size.sum()) // num_segments + 1e-6) ** (1 / len(grid.shape))
        hierarchy = _hierarchy(model, grid, max(int(block), 1))
    if model.config.background and (num_segments or min_size > 1):
        labels = _largest_objects(hierarchy, threshold, num_segments, min_size)
    else:
        labels = hierarchy.cut(threshold, num_segments, min_size)
    if num_segments:
        check_count(labels.max(), num_segments, min_size, " pixels")
    return labels


def _largest_objects(
    hierarchy: Hierarchy, threshold: float | None, count: int | None, min_size: int
) -> NDArray[np.int32]:
    """The cut, less the lone objects that are too small or too many."""
    finest = hierarchy.partition(1.0, None, min_size).cluster
    specks = int((finest.bincount(hierarchy.size) < min_size).sum())
    labels = hierarchy.cut(threshold, count and count + specks, min_size)
    areas = np.bincount(labels.ravel())[1:]
    kept = (areas >= min_size) & (np.argsort(-areas, kind="stable").argsort() < (count or np.inf))
    return np.append(0, kept.cumsum() * kept).astype(np.int32)[labels]
