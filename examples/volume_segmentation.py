"""Merge a volume on its boundary map: untrained, and then with the merging learned from labels.

    python examples/volume_segmentation.py

It writes results/volume.png, with three slices of each result.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from pyg_merge import Segmenter, metrics
from pyg_merge.datasets.foam import foam
from pyg_merge.image.overlay import draw_volume


def main(
    device: str = "cpu",
    out: Path = Path("results/volume.png"),
    quick: Annotated[bool, typer.Option(help="A small volume, and a few steps.")] = False,
) -> None:
    shape, steps = ((24, 32, 32), 3) if quick else ((64, 160, 160), None)
    (seen, known), (boundaries, cells) = (foam(shape, seed) for seed in (0, 1))
    segmenters = {
        "Average linkage": Segmenter(device=device),
        "Learned": Segmenter(device=device).fit(None, [known], boundaries=[seen], steps=steps),
    }
    pictures = []
    for name, segmenter in segmenters.items():
        labels = segmenter.segment(boundaries=boundaries)
        error = metrics.variation_of_information(labels, cells)
        print(f"{name}: {labels.max()} segments for {len(np.unique(cells))} cells, VI {error:.2f}")
        picture = draw_volume(boundaries, labels)
        pictures.append(np.pad(picture, [(0, 0), (0, 24), (0, 0)], constant_values=255))
    out.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack(pictures)).save(out)


if __name__ == "__main__":
    typer.run(main)
