"""Learned merging beside tuned peers, from the same boundaries and supervoxels.

    python -m benchmarks.volumes.merging --data Volumes

gala and snemi are cut in half along Y and along X, and each half is scored by a model of the other.
The medulla's boundaries are those of the model of `benchmarks.volumes.raw`.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.volumes import shared
from benchmarks.volumes.peers import tuned_scores
from benchmarks.volumes.raw import medulla_model
from benchmarks.volumes.shared import Volume, vi
from pyg_merge import Segmenter


def folds(volume: Volume) -> list[tuple[Volume, Volume]]:
    pairs = []
    for axis in (1, 2):
        middle, before = volume.labels.shape[axis] // 2, [slice(None)] * axis
        halves = volume.part(*before, slice(middle)), volume.part(*before, slice(middle, None))
        pairs += [halves, halves[::-1]]
    return pairs


def learned(
    training: Volume, test: Volume, spacing: tuple | None, seed: int, images: bool
) -> float:
    segmenter = Segmenter().fit(
        [training.image] if images else None,
        [training.labels],
        boundaries=[training.boundaries],
        superpixels=[training.supervoxels],
        spacing=spacing,
        ignore_label=0,
        seed=seed,
    )
    inputs = {"boundaries": test.boundaries, "superpixels": test.supervoxels}
    return vi(segmenter.segment(test.image if images else None, **inputs), test.labels)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, default=Path("results/medulla.safetensors"))
    parser.add_argument("--only", nargs="+", default=["gala", "snemi", "medulla"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args(argv)

    for name in args.only:
        if name == "medulla":
            network = medulla_model(args.data, args.model)
            volumes = [shared.medulla(args.data, split) for split in ("train", "val")]
            pairs = [[x._replace(boundaries=network.boundaries(x.image)) for x in volumes]]
        else:
            pairs = folds(getattr(shared, name)(args.data))
        peers = [tuned_scores(*pair) for pair in pairs]
        for peer in peers[0]:
            print(f"{name}, {peer}: VI {np.mean([scores[peer] for scores in peers]):.3f}")
        spacing = (5, 1, 1) if name == "snemi" else None
        for images in (False, True)[: 1 + (pairs[0][0].image is not None)]:
            runs = [
                np.mean([learned(*pair, spacing, seed, images) for pair in pairs])
                for seed in range(args.seeds)
            ]
            listed = ", ".join(f"{run:.3f}" for run in runs)
            print(f"{name}, learned{' with the image' * images}: VI {listed}", flush=True)


if __name__ == "__main__":
    main()
