"""Merge a volume on its boundary map: untrained, and then with the merging learned from labels.

    python examples/volume_segmentation.py

It writes results/volume.png, with three slices of each result.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from pyg_merge import Segmenter, metrics
from pyg_merge.datasets.foam import foam
from pyg_merge.image.overlay import draw_volume


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="A small volume, and a few steps.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("results/volume.png"))
    args = parser.parse_args()

    shape, steps = ((24, 32, 32), 3) if args.quick else ((64, 160, 160), None)
    (seen, known), (boundaries, cells) = (foam(shape, seed) for seed in (0, 1))
    segmenters = {
        "Average linkage": Segmenter(device=args.device),
        "Learned": Segmenter(device=args.device).fit(None, [known], boundaries=[seen], steps=steps),
    }
    pictures = []
    for name, segmenter in segmenters.items():
        labels = segmenter.segment(boundaries=boundaries)
        error = metrics.variation_of_information(labels, cells)
        print(f"{name}: {labels.max()} segments for {len(np.unique(cells))} cells, VI {error:.2f}")
        picture = draw_volume(boundaries, labels)
        pictures.append(np.pad(picture, [(0, 0), (0, 24), (0, 0)], constant_values=255))
    args.out.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack(pictures)).save(args.out)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
