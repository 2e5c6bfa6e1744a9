"""The default model's time beside felzenszwalb's, from an RGB array to labels, on one thread.

    python -m benchmarks.images.speed --data BSDS500

The 12-megapixel image is a mosaic of the photographs, so it has detail at every pixel.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from skimage.segmentation import felzenszwalb

from benchmarks.images.shared import Array
from pyg_merge import Segmenter
from pyg_merge.image.files import read_image
from pyg_merge.image.folders import list_files


def mosaic(photos: list[Array], height: int, width: int) -> Array:
    rows, columns = -(-height // photos[0].shape[0]), -(-width // photos[0].shape[1])
    tiles = np.resize(np.stack(photos), (rows, columns, *photos[0].shape))
    return np.vstack([np.hstack(row) for row in tiles])[:height, :width]


def compare(name: str, methods: dict[str, Callable[[Array], Array]], images: list[Array]) -> None:
    """Print median CPU times. The methods take turns, so that they share any other load."""
    seconds: dict[str, list[float]] = {method: [] for method in methods}
    for image in images:
        for method, run in methods.items():
            start = time.process_time()
            run(image)
            seconds[method].append(time.process_time() - start)
    medians = {method: statistics.median(times) for method, times in seconds.items()}
    for method, median in medians.items():
        print(
            f"{name} {method}: {median:.3f} s, {medians['felzenszwalb'] / median:.1f}×", flush=True
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=1, help="of the large image")
    args = parser.parse_args(argv)

    torch.set_num_threads(1)
    photos = [read_image(path) for path in list_files(args.data / "images" / "val")]
    photos = [photo for photo in photos if photo.shape == (321, 481, 3)]
    default, unshrunk = Segmenter.load(), Segmenter.load()
    unshrunk.working_pixels = None
    methods = {
        "felzenszwalb": lambda image: felzenszwalb(image, 400, 0.8, 1000),
        "default model": default.segment,
    }
    for run in methods.values():
        run(photos[0])
    compare("481×321", methods, photos[:30])
    methods["default model at full resolution"] = unshrunk.segment
    compare("4000×3000", methods, [mosaic(photos, 3000, 4000)] * args.repeats)


if __name__ == "__main__":
    main()
