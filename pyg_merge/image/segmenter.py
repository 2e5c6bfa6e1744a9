"""Image segmentation that learns from labelled examples."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from ..graph.checks import check_positive, check_threshold
from ..graph.hierarchy import Hierarchy
from ..segment.estimator import Estimator
from ..segment.model import Model
from ..segment.model_file import load_model
from .arrays import as_image, as_regions, as_superpixels, model_channels, standardise
from .backbone import Backbone
from .crops import Example
from .model import DEFAULT_MODEL, ImageConfig, copy_weights, describe, new_model
from .training import train_on_images


class Segmenter(Estimator):
    """Cuts images into connected regions, the way that its training labels do.

    A small network predicts boundaries, whose basins are the first fragments. Those then merge
    by a learned scorer. Images are NumPy arrays, [H, W] or [H, W, C], of any range.

    Args:
        encoder: Extra features for the network: the name of a pretrained timm backbone, or a
            module that maps standardised images [B, C, H, W] to a feature map or a list of them.
        device: Where to train and run.

    >>> image = np.zeros((40, 60))
    >>> image[:, 30:] = 1
    >>> labels = Segmenter.load().segment(image, num_segments=2)
    >>> np.bincount(labels.ravel()).tolist()
    [1200, 1200]
    """

    def __init__(
        self, encoder: nn.Module | str | None = None, device: torch.device | str = "cpu"
    ) -> None:
        super().__init__(device)
        self._encoder = encoder

    @classmethod
    def load(
        cls,
        path: str | Path | None = None,
        encoder: nn.Module | None = None,
        device: torch.device | str = "cpu",
    ) -> Segmenter:
        """Read a model file or, with no `path`, the default model.

        A model that was trained with your own module needs a like `encoder`, whose weights it sets.
        """
        segmenter = cls(encoder, device)
        path = DEFAULT_MODEL if path is None else Path(path)
        model = load_model(path, ImageConfig, lambda config: new_model(config, encoder))
        segmenter.model = model.to(segmenter.device)
        segmenter._encoder = model.config.backbone or encoder
        return segmenter

    @property
    def working_pixels(self) -> int | None:
        """The network sees larger images shrunk to about this many pixels. With None, never."""
        return self._trained().config.working_pixels

    @working_pixels.setter
    def working_pixels(self, pixels: int | None) -> None:
        self._trained().config = replace(self._trained().config, working_pixels=pixels)

    def fit(
        self,
        images: Iterable[ArrayLike],
        labels: Iterable[ArrayLike],
        *,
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
            ignore_label: A further value that means unlabelled.
            steps: The length of training. The default grows with the data, 1,000 to 12,000.
            seed: The same seed gives the same model on the same CPU.
            from_scratch: Start from random weights, instead of this segmenter's own or, if it
                has none, those of the default model.
            checkpoint: A file in which to keep the best model so far.
            progress: Show progress bars.
        """
        check_positive("steps", steps)
        config, examples = _read_examples(images, labels, ignore_label)
        with self._fitting(seed, checkpoint) as (rng, keep):
            model = self._new_model(config, from_scratch)
            train_on_images(model, examples, steps, rng, keep, progress)
        return self

    def hierarchy(self, image: ArrayLike, superpixels: ArrayLike | None = None) -> Hierarchy:
        """All the image's segmentations at once, to be cut cheaply at any level.

        `superpixels` [H, W] are segments to start from, whose connected pieces are never split.
        """
        return self._hierarchy(as_image(image), superpixels, None)

    def segment(
        self,
        image: ArrayLike,
        num_segments: int | None = None,
        threshold: float | None = None,
        min_size: int = 1,
        superpixels: ArrayLike | None = None,
    ) -> NDArray[np.int32]:
        """A label image [H, W] of 4-connected segments, numbered from 0.

        Args:
            image: [H, W] or [H, W, C].
            num_segments: Give exactly this many, up to the number of pixels.
            threshold: Instead, merge what scores above this, from 0 to 1: higher values give more
                segments. The default is the one that `fit` chose.
            min_size: Segments of fewer pixels join a neighbour.
            superpixels: As in `hierarchy`.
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
        hierarchy = self._hierarchy(pixels, superpixels, None)
        if superpixels is None and num_segments and num_segments > hierarchy.max_segments(min_size):
            # The image has too few basins, so they are cut along a grid with enough cells.
            hierarchy = self._hierarchy(pixels, None, math.isqrt(area // num_segments))
        if (
            num_segments
            and threshold is None
            and num_segments > (most := hierarchy.max_segments(min_size))
        ):
            sized = f" of {min_size} pixels or more" if min_size > 1 else ""
            raise ValueError(
                f"`num_segments` is {num_segments}, but the finest cut has {most} segments{sized}"
            )
        return hierarchy.cut(threshold, num_segments, min_size)

    def _hierarchy(
        self, pixels: NDArray[Any], superpixels: ArrayLike | None, block: int | None
    ) -> Hierarchy:
        model = self._trained()
        start = None if superpixels is None else as_superpixels(superpixels, pixels.shape)
        image = standardise(pixels, model.config.channels, model.config.normalisation)
        return model.hierarchy(describe(model, image, start, block))

    def _new_model(self, config: ImageConfig, from_scratch: bool) -> Model:
        encoder = self._encoder
        if isinstance(encoder, str):
            config.backbone, encoder = encoder, Backbone(encoder, config.channels, pretrained=True)
        else:
            config.custom_encoder = encoder is not None
        model = new_model(config, encoder)
        if not from_scratch:
            copy_weights(self.model or Segmenter.load()._trained(), model)
        return model.to(self.device)


def _read_examples(
    images: Iterable[ArrayLike], labels: Iterable[ArrayLike], ignore_label: int | None
) -> tuple[ImageConfig, list[Example]]:
    if isinstance(images, np.ndarray) and np.ndim(labels) == 2:  # type: ignore[arg-type]
        raise ValueError("`images` and `labels` are lists: for one, pass [image] and [labels]")
    pictures = [as_image(image, f"`images[{i}]`") for i, image in enumerate(images)]
    labellings = list(labels)
    if not pictures or len(pictures) != len(labellings):
        raise ValueError(f"got {len(pictures)} `images` and {len(labellings)} `labels`")
    channels = model_channels(pictures)
    config = ImageConfig(channels=channels, normalisation="joint" if channels == 3 else "separate")
    examples = []
    for i, (picture, ids) in enumerate(zip(pictures, labellings, strict=True)):
        regions = as_regions(ids, picture.shape, ignore_label, f"`labels[{i}]`")
        if regions.max() >= 0:
            examples.append(Example(standardise(picture, channels, config.normalisation), regions))
    if not any(example.regions.max() > 0 for example in examples):
        raise ValueError("`labels` show no boundary to learn: no image has two labelled regions")
    return config, examples
