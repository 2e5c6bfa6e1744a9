"""What every segmenter has: a model, its threshold, its file, and a way to fit it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .model import Model
from .model_file import save_model
from .validation import Validation


class Estimator(nn.Module):
    """The base of `Segmenter`, `GraphSegmenter` and `MeshSegmenter`.

    Attributes:
        model: The network and the scorer, or None before `fit` or `load`.
        validation: After `fit`, the chosen threshold and the scores on the held-out data.
    """

    _place: Tensor

    def __init__(self, device: torch.device | str) -> None:
        super().__init__()
        try:
            self.register_buffer("_place", torch.empty(0, device=device), persistent=False)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"cannot use the device {device!r}: {error}") from error
        self.model: Model | None = None
        self.validation: Validation | None = None

    @property
    def device(self) -> torch.device:
        return self._place.device

    @property
    def threshold(self) -> float:
        """Where `segment` cuts by default."""
        return self._trained().config.threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        self._configure(threshold=float(threshold))

    def save(self, path: str | Path) -> None:
        """Write the model as a safetensors file, atomically."""
        save_model(self._trained(), Path(path))

    def _trained(self) -> Model:
        if self.model is None:
            name = type(self).__name__
            raise RuntimeError(f"this {name} is untrained: call fit(), or use {name}.load()")
        return self.model.eval() if self.model.scorer.training else self.model

    def _configure(self, **settings: object) -> None:
        """Change the model's settings, through the checks that a new config runs."""
        model = self._trained()
        model.config = replace(model.config, **settings)

    @contextmanager
    def _fitting(
        self, seed: int, checkpoint: str | Path | None
    ) -> Iterator[tuple[np.random.Generator, Callable[[Model, Validation], None]]]:
        """Seed what training draws from and nothing else, and give the trainer's `keep`."""

        def keep(model: Model, validation: Validation) -> None:
            self.model = model
            if checkpoint is not None:
                self.save(checkpoint)
            self.validation = validation

        gpus = [self.device.index] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.enable_grad():
            for generator in (
                torch.default_generator,
                *(torch.cuda.default_generators[i] for i in gpus),
            ):
                generator.manual_seed(seed)
            yield np.random.default_rng(seed), keep


def check_count(count: int, wanted: int, min_size: float, unit: str) -> None:
    """Say why the cut that comes nearest to the `wanted` number of segments misses it."""
    if count != wanted:
        sized = f" of {min_size}{unit} or more" if min_size > 1 else ""
        cause = f"the finest cut has {count} segments{sized}"
        cause = f"the data lies in {count} separate pieces" if count > wanted else cause
        raise ValueError(f"`num_segments` is {wanted}, but {cause}")
