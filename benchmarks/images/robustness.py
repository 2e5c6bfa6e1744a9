"""The built-in model on BSDS500 photographs that are enlarged, spoiled or stored in other ways.

python -m benchmarks.images.robustness --data BSDS500
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.images.bsds import folders
from benchmarks.images.shared import Array, pair_files, read_samples, report
from pyg_merge import Segmenter


def saturated(image: Array) -> Array:
    """As a 12-bit camera with 20 hot pixels would store it."""
    deep = image * np.uint16(16)
    deep[tuple(np.random.default_rng(0).integers(image.shape[:2], size=(20, 2)).T)] = 65535
    return deep


def with_border(image: Array) -> Array:
    padded = np.pad(image.astype(np.float32), [(37, 20), (25, 50), (0, 0)], constant_values=-9999)
    return np.ma.masked_equal(padded, -9999)


def enlarged(image: Array) -> Array:
    picture = Image.fromarray(image)
    return np.asarray(picture.resize((4 * picture.width, 4 * picture.height), Image.BICUBIC))


CHANGES: dict[str, tuple[Callable[[Array], Array], tuple[slice, ...]]] = {
    "as they are": (lambda image: image, np.s_[:, :]),
    "20 saturated pixels": (saturated, np.s_[:, :]),
    "a no-data border": (with_border, np.s_[37:-20, 25:-50]),
    "float64, from a million to a million and one": (lambda x: 1e6 + x / 255, np.s_[:, :]),
    "int16, from -2,000": (lambda image: 7 * image.astype(np.int16) - 2000, np.s_[:, :]),
    "enlarged four times": (enlarged, np.s_[2::4, 2::4]),
}
"""How to change an image, and where its own pixels then lie."""


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    samples = read_samples(pair_files(*folders(parser.parse_args(argv).data, "val")))
    segmenter = Segmenter.load()
    for name, (change, place) in CHANGES.items():
        found = [segmenter.segment(change(image))[place] for image, _ in samples]
        report(name, found, samples, "covering", "VI")


if __name__ == "__main__":
    main()
