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
from .arrays import as_image, as_regions, as_superpixels, model_channels, standardise
from .backbone import Backbone
from .crops import Example
from .merger import ImageHierarchy
from .model import Config, Model
from .model_file import DEFAULT_MODEL, load_model, save_model
from .network_training import default_steps
from .training import Validation, hold_out, train


class Segmenter:
    """Cuts images into connected regions, the way that its training labels do.

    A small network predicts boundaries, whose basins are the first fragments. `MergePooling` then
    merges those with a learned scorer. Images are NumPy arrays, [H, W] or [H, W, C], of any range.

    Args:
        encoder: Extra features for the network: the name of a pretrained timm backbone, or a
            module that maps standardised images [B, C, H, W] to a feature map or a list of them.
        device: Where to train and run.

    Attributes:
        validation: After `fit`, the chosen threshold and the scores on the held-out images.

    >>> image = np.zeros((40, 60))
    >>> image[:, 30:] = 1
    >>> labels = Segmenter.load().segment(image, num_segments=2)
    >>> np.bincount(labels.ravel()).tolist()
    [1200, 1200]
    """

    def __init__(
        self, encoder: nn.Module | str | None = None, device: torch.device | str = "cpu"
    ) -> None:
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"cannot use the device {device!r}: {error}") from error
        self.validation: Validation | None = None
        self._encoder = encoder
        self._model: Model | None = None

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
        model = load_model(DEFAULT_MODEL if path is None else Path(path), encoder)
        segmenter._model = model.to(segmenter.device)
        segmenter._encoder = model.config.backbone or encoder
        return segmenter

    def save(self, path: str | Path) -> None:
        """Write the model as a safetensors file, atomically."""
        save_model(self.model, Path(path))

    @property
    def model(self) -> Model:
        """The PyTorch module."""
        if self._model is None:
            raise RuntimeError("this Segmenter is untrained: call fit(), or use Segmenter.load()")
        return self._model

    @property
    def threshold(self) -> float:
        """Where `segment` cuts by default."""
        return self.model.config.threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        self.model.config = replace(self.model.config, threshold=float(threshold))

    @property
    def working_pixels(self) -> int | None:
        """The network sees larger images shrunk to about this many pixels. With None, never."""
        return self.model.config.working_pixels

    @working_pixels.setter
    def working_pixels(self, pixels: int | None) -> None:
        self.model.config = replace(self.model.config, working_pixels=pixels)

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
        """Learn from labelled images, and choose the threshold on a tenth that is held out.

        If it is interrupted, the segmenter holds the best model so far.

        Args:
            images: The images, of any sizes.
            labels: For each image, integers [H, W] or [annotators, H, W]. Each connected piece of
                a value is a region, so class labels serve too. Negative values are unlabelled.
            ignore_label: A further value that means unlabelled.
            steps: The length of training. The default grows with the data, 1,000 to 12,000.
            seed: The same seed gives the same model on the same machine.
            from_scratch: Start from random weights, instead of this segmenter's own or, if it
                has none, those of the default model.
            checkpoint: A file in which to keep the best model so far, and then the final one.
            progress: Show progress bars.
        """
        check_positive("steps", steps)
        examples = _read_examples(images, labels, ignore_label)
        rng = np.random.default_rng(seed)
        training, held_out = hold_out(examples, rng)

        def keep(model: Model, validation: Validation) -> None:
            self._model = model
            if checkpoint is not None:
                self.save(checkpoint)
            self.validation = validation

        gpus = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.enable_grad():
            torch.manual_seed(seed)
            model = self._new_model(len(examples[0].image), from_scratch)
            train(model, training, held_out, steps or default_steps(training), rng, keep, progress)
        return self

    def hierarchy(self, image: ArrayLike, superpixels: ArrayLike | None = None) -> ImageHierarchy:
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
        return hierarchy.cut(num_segments, threshold, min_size)

    def _hierarchy(
        self, pixels: NDArray[Any], superpixels: ArrayLike | None, block: int | None
    ) -> ImageHierarchy:
        model = self.model
        start = None if superpixels is None else as_superpixels(superpixels, pixels.shape)
        graph = model.fragments(standardise(pixels, model.config.channels), start, block)
        return model.hierarchy(graph)

    def _new_model(self, channels: int, from_scratch: bool) -> Model:
        encoder = self._encoder
        if isinstance(encoder, str):
            config = Config(channels, backbone=encoder)
            model = Model(config, Backbone(encoder, channels, pretrained=True))
        else:
            model = Model(Config(channels, custom_encoder=encoder is not None), encoder)
        if not from_scratch:
            model.start_from(self._model or load_model(DEFAULT_MODEL))
        return model.to(self.device)


def _read_examples(
    images: Iterable[ArrayLike], labels: Iterable[ArrayLike], ignore_label: int | None
) -> list[Example]:
    if isinstance(images, np.ndarray) and np.ndim(labels) == 2:  # type: ignore[arg-type]
        raise ValueError("`images` and `labels` are lists: for one, pass [image] and [labels]")
    pictures = [as_image(image, f"`images[{i}]`") for i, image in enumerate(images)]
    labellings = list(labels)
    if not pictures or len(pictures) != len(labellings):
        raise ValueError(f"got {len(pictures)} `images` and {len(labellings)} `labels`")
    channels = model_channels(pictures)
    examples = []
    for i, (picture, ids) in enumerate(zip(pictures, labellings, strict=True)):
        regions = as_regions(ids, picture.shape, ignore_label, f"`labels[{i}]`")
        if regions.max() >= 0:
            examples.append(Example(standardise(picture, channels), regions))
    if not any(example.regions.max() > 0 for example in examples):
        raise ValueError("`labels` show no boundary to learn: no image has two labelled regions")
    return examples
