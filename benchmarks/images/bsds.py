"""BSDS500: a trained model and the default one, beside felzenszwalb and SLIC.

    python -m benchmarks.images.bsds --data BSDS500

The baselines are tuned on every tenth training image, and everything is scored on another split.
"""

import argparse
import itertools
from pathlib import Path

from skimage.segmentation import felzenszwalb, slic

from benchmarks.images.shared import (
    Sample,
    mean_count,
    mean_score,
    pair_files,
    read_samples,
    report,
    trained,
)
from pyg_merge import Segmenter, metrics

Setting = tuple[float, float, int]
"""felzenszwalb's scale, sigma and min_size."""


def folders(data: Path, split: str) -> tuple[Path, Path]:
    return data / "images" / split, data / "groundTruth" / split


def run_felzenszwalb(samples: list[Sample], setting: Setting) -> list:
    return [felzenszwalb(image, *setting) for image, _ in samples]


def tune_regions(samples: list[Sample]) -> Setting:
    """The setting with the best covering."""
    return max(
        itertools.product((250, 400, 700), (0.5, 0.8), (500, 1000, 2000)),
        key=lambda setting: mean_score(
            metrics.covering, run_felzenszwalb(samples, setting), samples
        ),
    )


def fit_count(samples: list[Sample], setting: Setting, count: int) -> tuple[float, Setting]:
    """Adjust `min_size` to give `count` segments on average. Returns the ASA there, too."""
    scale, sigma, min_size = setting
    for _ in range(2):
        excess = mean_count(run_felzenszwalb(samples, (scale, sigma, min_size))) / count
        min_size = max(round(min_size * excess**1.15), 1)
    found = run_felzenszwalb(samples, (scale, sigma, min_size))
    return mean_score(metrics.achievable_accuracy, found, samples), (scale, sigma, min_size)


def score_baselines(tuning: list[Sample], samples: list[Sample]) -> None:
    # The second is the best setting known from a search on more images.
    for setting in dict.fromkeys([tune_regions(tuning), (400, 0.8, 1000)]):
        report(
            f"felzenszwalb{setting}", run_felzenszwalb(samples, setting), samples, "covering", "VI"
        )
    starts = [(15, 0.8, 130), (50, 0.8, 87), (50, 0.5, 110), (100, 0.8, 50)]
    _, coarse = max(fit_count(tuning, start, 300) for start in starts)
    _, fine = fit_count(tuning, (*coarse[:2], coarse[2] // 2), 600)
    for setting, count in ((coarse, 300), (fine, 600)):
        report(f"felzenszwalb{setting}", run_felzenszwalb(samples, setting), samples, "ASA")
        found = [slic(image, round(1.25 * count)) for image, _ in samples]  # it gives about 80%
        report(f"SLIC({round(1.25 * count)})", found, samples, "ASA")


def score_model(name: str, segmenter: Segmenter, samples: list[Sample]) -> None:
    hierarchies = [segmenter.hierarchy(image) for image, _ in samples]
    found = [hierarchy.cut() for hierarchy in hierarchies]
    report(f"{name} at its threshold, {segmenter.threshold}", found, samples, "covering", "VI")
    found = [
        hierarchy.cut(num_segments=300)
        if hierarchy.max_segments() >= 300
        else segmenter.segment(image, 300)
        for hierarchy, (image, _) in zip(hierarchies, samples, strict=True)
    ]
    report(name, found, samples, "ASA")


def main(argv: list[str] | None = None) -> None:
    parts = ["baselines", "default", "trained"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="val")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--backbone", help="a timm model to train with")
    parser.add_argument("--steps", help="in place of the default")
    parser.add_argument("--seed", help="in place of 0")
    parser.add_argument("--model", type=Path, help="is trained first if it does not exist")
    args = parser.parse_args(argv)

    samples = read_samples(pair_files(*folders(args.data, args.split)))
    if "baselines" in args.only:
        score_baselines(read_samples(pair_files(*folders(args.data, "train"))[::10]), samples)
    if "default" in args.only:
        score_model("default model", Segmenter.load(), samples)
    if "trained" in args.only:
        given = {"backbone": args.backbone, "steps": args.steps, "seed": args.seed}
        options = [f"--{name}={value}" for name, value in given.items() if value]
        name = "-".join(["bsds", *filter(None, given.values())])
        out = args.model or Path(f"results/{name}.safetensors")
        score_model(out.name, trained(*folders(args.data, "train"), out, *options), samples)


if __name__ == "__main__":
    main()
