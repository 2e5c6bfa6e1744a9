"""The picture in the docs: the default model beside felzenszwalb, on two CC0 photographs.

python -m benchmarks.images.photo
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
from skimage import data
from skimage.segmentation import felzenszwalb

from pyg_merge import Segmenter
from pyg_merge.image.overlay import draw_boundaries


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("docs/img/photo.jpg"))
    args = parser.parse_args(argv)

    segmenter = Segmenter.load()
    methods = {
        "felzenszwalb, tuned on BSDS500": lambda image: felzenszwalb(image, 400, 0.8, 1000),
        "pyg-merge segment": segmenter.segment,
        "pyg-merge segment --segments 300": lambda image: segmenter.segment(image, 300),
    }
    figure, rows = plt.subplots(2, 3, figsize=(15, 7.05), layout="constrained")
    for row, image in zip(rows, (data.coffee(), data.chelsea()), strict=True):
        for axes, method in zip(row, methods.values(), strict=True):
            axes.imshow(draw_boundaries(image, method(image)))
            axes.set_axis_off()
    for axes, title in zip(rows[0], methods, strict=True):
        axes.set_title(title, fontsize=16)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out, dpi=100, pil_kwargs={"quality": 82})


if __name__ == "__main__":
    main()
