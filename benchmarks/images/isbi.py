"""ISBI 2012: a model trained on slices 0-14, beside a seeded watershed tuned on the same slices.

python -m benchmarks.images.isbi --data ISBI2012
"""

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path

from scipy import ndimage
from skimage.segmentation import watershed

from benchmarks.images.shared import Array, mean_score, pair_files, read_samples, report, trained
from pyg_merge import metrics

MEMBRANE = 0


def seeded_watershed(image: Array, sigma: float, level: float, min_seed: int) -> Array:
    """Flood the smoothed, z-scored intensity from its bright patches."""
    grey = image[..., 0].astype(float)
    height = ndimage.gaussian_filter((grey - grey.mean()) / grey.std(), sigma)
    seeds, count = ndimage.label(height > level)
    area = ndimage.sum_labels(seeds > 0, seeds, range(count + 1))
    return watershed(-height, seeds * (area >= min_seed)[seeds])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, default=Path("results/isbi.safetensors"))
    args = parser.parse_args(argv)

    pairs = pair_files(args.data / "image", args.data / "label")
    training = [pair for pair in pairs if int(pair[0].stem) < 15]
    samples = read_samples([pair for pair in pairs if pair not in training], MEMBRANE)
    tuning = read_samples(training[::2], MEMBRANE)

    def error(setting: tuple[float, float, int]) -> float:
        found = (seeded_watershed(image, *setting) for image, _ in tuning)
        return mean_score(metrics.adapted_rand_error, found, tuning)

    best = min(itertools.product((1.5, 2, 3), (-0.4, -0.2, 0), (25, 50, 100)), key=error)
    for setting in dict.fromkeys([best, (2, -0.2, 50)]):
        found = [seeded_watershed(image, *setting) for image, _ in samples]
        report(f"watershed{setting}", found, samples, "Rand error", "VI")

    with tempfile.TemporaryDirectory() as folder:
        for image, _ in training:
            shutil.copy(image, folder)
        option = f"--ignore-label={MEMBRANE}"
        segmenter = trained(Path(folder), args.data / "label", args.model, option)
    found = [segmenter.segment(image) for image, _ in samples]
    report(f"trained at its threshold, {segmenter.threshold}", found, samples, "Rand error", "VI")


if __name__ == "__main__":
    main()
