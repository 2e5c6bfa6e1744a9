"""What the image benchmarks have in common: data, training by the command, and result rows."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyg_merge import Segmenter, metrics
from pyg_merge.cli import app
from pyg_merge.image.arrays import as_regions
from pyg_merge.image.files import read_image, read_labels
from pyg_merge.image.folders import label_files, list_files

Array = NDArray[Any]
Sample = tuple[Array, Array]
"""An image [H, W, C] and its regions [annotators, H, W]."""


def pair_files(images: Path, labels: Path) -> list[tuple[Path, Path]]:
    files = list_files(images)
    return [
        (Path(x.path), Path(y.path)) for x, y in zip(files, label_files(files, labels), strict=True)
    ]


def read_pair(image: Path, labels: Path) -> tuple[Array, Array]:
    return read_image(image), read_labels(labels)


def read_samples(pairs: Iterable[tuple[Path, Path]], ignore: int | None = None) -> list[Sample]:
    samples = (read_pair(*pair) for pair in pairs)
    return [(image, as_regions(ids, image.shape[:2], ignore, "labels")) for image, ids in samples]


def trained(images: Path, labels: Path, out: Path, *options: str) -> Segmenter:
    """The model in `out`, which `pyg-merge train` makes first if it does not exist."""
    if not out.exists():
        start = time.process_time()
        arguments = ["--images", str(images), "--labels", str(labels), "--out", str(out)]
        if status := app(["train", *arguments, *options], standalone_mode=False):
            raise SystemExit(status)
        print(f"Training took {(time.process_time() - start) / 60:.1f} CPU minutes", flush=True)
    return Segmenter.load(out)


def mean_score(
    measure: Callable[[Array, Array], float], found: Iterable[Array], samples: list[Sample]
) -> float:
    pairs = zip(found, samples, strict=True)
    return float(np.mean([measure(labels, truth) for labels, (_, truth) in pairs]))


def mean_count(found: Iterable[Array]) -> float:
    return float(np.mean([np.count_nonzero(np.bincount(labels.ravel())) for labels in found]))


def report(name: str, found: list[Array], samples: list[Sample], *columns: str) -> None:
    """Print a row of mean scores."""
    measures = {
        "covering": metrics.covering,
        "VI": metrics.variation_of_information,
        "ASA": metrics.achievable_accuracy,
        "Rand error": metrics.adapted_rand_error,
    }
    cells = [f"{column} {mean_score(measures[column], found, samples):.4f}" for column in columns]
    print(f"{name}: {', '.join(cells)}, segments {mean_count(found):.0f}", flush=True)
