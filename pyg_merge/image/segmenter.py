"""Image segmentation that learns from labelled examples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import find_objects
from torch import nn

from ..graph.checks import check_positive, check_threshold
from ..graph.hierarchy import Hierarchy
from ..segment.estimator import Estimator
from ..segment.model import Model
from .arrays import (
    UNLABELLED,
    as_ids,
    as_image,
    as_regions,
    as_superpixels,
    choose_channels,
    model_channels,
    prepare,
)
from .backbone import Backbone
from .crops import Example
from .model import ImageConfig, describe, load_image_model, new_model
from .training import train_on_images


class Segmenter(Estimator):
    """Cuts images into connected regions, the way that its training labels do.

    A small network predicts boundaries, whose basins are the first fragments. Those then merge
    by a learned scorer. Images are NumPy arrays, [H, W] or [H, W, C], of any range.
    Pixels that are masked, transparent or not finite affect nothing, and are labelled 0.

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
    def background(self) -> bool:
        """Whether the model finds objects, and labels the rest 0."""
        return self._trained().config.background

    @property
    def channels(self) -> list[int] | None:
        """The channels that were chosen in `fit`, if any were."""
        return self._trained().config.chosen_channels

    @property
    def working_pixels(self) -> int | None:
        """Larger images are shrunk towards this size, unless that would lose small objects."""
        return self._trained().config.working_pixels

    @working_pixels.setter
    def working_pixels(self, pixels: int | None) -> None:
        self._configure(working_pixels=pixels)

    def fit(
        self,
        images: Iterable[ArrayLike],
        labels: Iterable[ArrayLike],
        *,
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
            images: The images, of any sizes.
            labels: For each image, integers [H, W] or [annotators, H, W]. Each connected piece of
                a value is a region, so class labels serve too. Negative values are unlabelled.
            background: Whether label 0, or else the unlabelled area, is a background to be written
                as 0. By default it is if a short trial learns to find it in held-out images.
            channels: Learn from only these, numbered from 0. The model keeps the choice.
            ignore_label: A further value that means unlabelled.
            steps: The length of training. The default grows with the data, 1,000 to 16,000.
            seed: The same seed gives the same model on the same CPU.
            from_scratch: Start from random weights, instead of this segmenter's own or, if it
                has none, those of the default model, or for objects of the nuclei model.
            checkpoint: A file in which to keep the best model so far.
            progress: Show progress bars.
        """
        check_positive("steps", steps)
        config, examples = _read_examples(images, labels, ignore_label, channels)
        with self._fitting(seed, checkpoint) as (rng, keep):
            model, start = self._new_model(config), None if from_scratch else self.model
            options = steps, background, rng, keep, progress, start, from_scratch
            train_on_images(model, examples, *options)
        return self

    def hierarchy(
        self,
        image: ArrayLike,
        superpixels: ArrayLike | None = None,
        *,
        channels: Sequence[int] | None = None,
    ) -> Hierarchy:
        """All the image's segmentations at once, to be cut cheaply at any level.

        Args:
            image: [H, W] or [H, W, C].
            superpixels: Segments [H, W] to start from, whose connected pieces are never split.
            channels: Use only these, numbered from 0. The default is the choice made in `fit`.
        """
        return self._hierarchy(as_image(image), superpixels, channels, None)

    def segment(
        self,
        image: ArrayLike,
        num_segments: int | None = None,
        threshold: float | None = None,
        min_size: int = 1,
        superpixels: ArrayLike | None = None,
        *,
        channels: Sequence[int] | None = None,
    ) -> NDArray[np.int32]:
        """A label image [H, W] of 4-connected segments from 1, with 0 for background or no data.

        Args:
            image, superpixels, channels: As in `hierarchy`.
            num_segments: Give exactly this many, not counting 0. Of more separate objects than
                that, the largest are kept.
            threshold: Instead, merge what scores above this, from 0 to 1: higher values give more
                segments. The default is the one that `fit` chose.
            min_size: Segments of fewer pixels join a neighbour, or else the background.
        """
        pixels = as_image(image)
        area = pixels.shape[0] * pixels.shape[1]
        check_positive("num_segments", num_segments)
        check_positive("min_size", min_size)
        if threshold is not None:
            check_threshold(threshold)
        if num_segments is not None and num_segments > max(area // min_size, 1):
            raise ValueError(
                f"`num_segments` is {num_segments}, but {area} pixels hold at most "
                f"{max(area // min_size, 1)} segments of `min_size` {min_size}"
            )
        hierarchy = self._hierarchy(pixels, superpixels, channels, None)
        if superpixels is None and num_segments and num_segments > hierarchy.max_segments(min_size):
            # The image has too few basins, so they are cut along a grid with enough cells.
            block = max(math.isqrt(int(hierarchy.size.sum()) // num_segments), 1)
            hierarchy = self._hierarchy(pixels, None, channels, block)
        if self.background and (num_segments or min_size > 1):
            labels = _largest_objects(hierarchy, threshold, num_segments, min_size)
        else:
            labels = hierarchy.cut(threshold, num_segments, min_size)
        if num_segments and (count := labels.max()) != num_segments:
            sized = f" of {min_size} pixels or more" if min_size > 1 else ""
            cause = f"the finest cut has {count} segments{sized}"
            cause = f"the data lies in {count} separate pieces" if count > num_segments else cause
            raise ValueError(f"`num_segments` is {num_segments}, but {cause}")
        return labels

    def _hierarchy(
        self,
        pixels: NDArray[Any],
        superpixels: ArrayLike | None,
        chosen: Sequence[int] | None,
        block: int | None,
    ) -> Hierarchy:
        model = self._trained()
        chosen = model.config.chosen_channels if chosen is None else chosen
        image, valid = prepare(
            pixels, model.config.channels, model.config.normalisation == "joint", chosen
        )
        start = None if superpixels is None else as_superpixels(superpixels, pixels.shape, valid)
        if valid is None or not valid.any():
            return model.hierarchy(describe(model, image, valid, start, block))
        # Cropped to the data, so that a border does not even shift the tiles.
        [box] = find_objects(valid.view(np.uint8))
        regions = describe(
            model, image[(..., *box)], valid[box], start if start is None else start[box], block
        )
        leaves = np.zeros(valid.shape, np.int32)
        leaves[box] = np.asarray(regions.leaves)
        return model.hierarchy(regions._replace(leaves=leaves))

    def _new_model(self, config: ImageConfig) -> Model:
        encoder = self._encoder
        if isinstance(encoder, str):
            config.backbone, encoder = encoder, Backbone(encoder, config.channels, pretrained=True)
        else:
            config.custom_encoder = encoder is not None
        return new_model(config, encoder).to(self.device)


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


def _read_examples(
    images: Iterable[ArrayLike],
    labels: Iterable[ArrayLike],
    ignore_label: int | None,
    chosen: Sequence[int] | None,
) -> tuple[ImageConfig, list[Example]]:
    if isinstance(images, np.ndarray) and np.ndim(labels) == 2:  # type: ignore[arg-type]
        raise ValueError("`images` and `labels` are lists: for one, pass [image] and [labels]")
    pictures = [as_image(image, f"`images[{i}]`") for i, image in enumerate(images)]
    labellings = list(labels)
    if not pictures or len(pictures) != len(labellings):
        raise ValueError(f"got {len(pictures)} `images` and {len(labellings)} `labels`")
    channels = model_channels([choose_channels(picture, chosen) for picture in pictures])
    if chosen is not None:
        chosen, channels = [int(k) for k in chosen], 3 if len(chosen) == 1 else len(chosen)
    normalisation = "joint" if channels == 3 else "separate"
    config = ImageConfig(channels=channels, chosen_channels=chosen, normalisation=normalisation)
    examples = []
    for i, (picture, given) in enumerate(zip(pictures, labellings, strict=True)):
        image, valid = prepare(picture, channels, channels == 3, chosen)
        ids = as_ids(given, f"`labels[{i}]`")
        if valid is not None and ids.shape[-2:] == valid.shape:
            ids[..., ~valid] = UNLABELLED
        regions = as_regions(ids, picture.shape, ignore_label, f"`labels[{i}]`")
        if regions.max() >= 0:
            zero = (ids.reshape(regions.shape) == 0) & (regions >= 0)
            examples.append(Example(image, regions, zero, valid))
    if not examples:
        raise ValueError("`labels` show no boundary to learn: nothing is labelled")
    return config, examples
