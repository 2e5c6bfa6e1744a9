"""Nuclei of the 2018 Data Science Bowl: object F1, beside Otsu's threshold with a watershed.

    python -m benchmarks.images.nuclei --data Nuclei

Training for objects would start from the built-in nuclei model, which has seen these training
images. So the models here start from the default one, except in the part "ten". The baseline is
tuned on every fifth training image. With `--model pyg_merge/image/nuclei.safetensors`, once that
file is deleted, this is the recipe of the built-in model.
"""

import argparse
import itertools
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

from benchmarks.images.shared import Array, Sample, pair_files, read_pair, trained
from pyg_merge import Segmenter, metrics

PARTS = ["baseline", "general", "trained", "mosaic", "ten", "ten-afresh"]


def otsu_watershed(image: Array, sigma: float, distance: int) -> Array:
    """The smaller side of Otsu's threshold, split at the peaks of its distance transform."""
    grey = ndimage.gaussian_filter(image.mean(axis=2), sigma)
    mask = grey > threshold_otsu(grey)
    depth = ndimage.distance_transform_edt(~mask if mask.mean() > 0.5 else mask)
    smooth, seeds = ndimage.gaussian_filter(depth, distance / 4), np.zeros(mask.shape, np.int32)
    peaks = peak_local_max(smooth, distance, threshold_abs=1.5, exclude_border=False)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-smooth, seeds, mask=depth > 0)


def pooled(found: Iterable[Array], samples: list[Sample]) -> metrics.Matches:
    counts = [metrics.match_objects(a, b) for a, (_, b) in zip(found, samples, strict=True)]
    return metrics.Matches(*np.sum(counts, axis=0).tolist())


def report(name: str, found: Iterable[Array], samples: list[Sample]) -> None:
    result = pooled(found, samples)
    scores = f"F1 {result.f1:.3f}, precision {result.precision:.3f}, recall {result.recall:.3f}"
    print(f"{name}: {scores}, of {result.true} objects", flush=True)


def score(name: str, segmenter: Segmenter, samples: list[Sample]) -> None:
    report(name, (segmenter.segment(image) for image, _ in samples), samples)


def less_the_largest(labels: Array) -> Array:
    return labels * (labels != np.bincount(labels.ravel()).argmax())


def score_mosaic(segmenter: Segmenter, samples: list[Sample], name: str) -> None:
    """Lay the images' corners of 256×256 out in 12 rows of 16."""
    corner = np.s_[:256, :256]
    tiles = [(np.broadcast_to(x[corner], (256, 256, 3)), y[corner]) for x, y in samples]
    tiles = [tiles[k] for k in np.random.default_rng(0).permutation(12 * 16) % len(tiles)]
    tiles = [(x, (y + 1000 * k) * (y > 0)) for k, (x, y) in enumerate(tiles)]
    rows = [
        [np.hstack(part) for part in zip(*tiles[k : k + 16], strict=True)]
        for k in range(0, 192, 16)
    ]
    image, truth = (np.vstack(part) for part in zip(*rows, strict=True))
    score(f"{name}, tile by tile", segmenter, tiles)
    score(f"{name}, as one image of 12.6 megapixels", segmenter, [(image, truth)])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", type=Path, default=Path("results/nuclei.safetensors"))
    parser.add_argument("--draws", type=int, default=3, help="of ten training images")
    args = parser.parse_args(argv)

    folders = args.data / "train/images", args.data / "train/labels"
    training = pair_files(*folders)
    samples = [
        read_pair(*p) for p in pair_files(args.data / "val/images", args.data / "val/labels")
    ]
    if "baseline" in args.only:
        tuning = [read_pair(*pair) for pair in training[::5]]
        best = max(
            itertools.product((0.7, 1.5), (3, 5, 8)),
            key=lambda s: pooled((otsu_watershed(x, *s) for x, _ in tuning), tuning).f1,
        )
        report(f"Otsu{best}", (otsu_watershed(image, *best) for image, _ in samples), samples)
    if "general" in args.only:
        general = Segmenter.load()
        found = (less_the_largest(general.segment(image)) for image, _ in samples)
        report("default model, less its largest segment", found, samples)
    if "trained" in args.only:
        score("trained", trained(*folders, args.model, "--model=default"), samples)
    if "mosaic" in args.only:
        segmenter = trained(*folders, args.model, "--model=default")
        dark = [sample for sample in samples if np.median(sample[0]) < 100]
        score_mosaic(segmenter, dark, "mosaic of fluorescence")
        score_mosaic(segmenter, samples, "mosaic of all kinds")
    starts = {"ten": [], "ten-afresh": ["--model=default"]}
    for part, draw in itertools.product(sorted(starts.keys() & args.only), range(args.draws)):
        with tempfile.TemporaryDirectory() as folder:
            for index in np.random.default_rng(draw).permutation(len(training))[:10]:
                shutil.copy(training[index][0], folder)
            segmenter = trained(Path(folder), folders[1], Path(folder, "model"), *starts[part])
        score(f"{part}, draw {draw}", segmenter, samples)


if __name__ == "__main__":
    main()
