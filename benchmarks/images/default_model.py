"""The recipe of the model that ships in the package. It sees only generated images.

python -m benchmarks.images.default_model
"""

import argparse
import time
from pathlib import Path

from tqdm import trange

from pyg_merge import Segmenter
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.datasets.spots import spots
from pyg_merge.image.model import BUILT_IN

WORKING_PIXELS = 200_000
THRESHOLD = 0.2  # photographs have more edges within their regions than generated pictures do


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=BUILT_IN["default"])
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--steps", type=int, default=12_000)
    args = parser.parse_args(argv)

    start = time.process_time()
    scenes = [
        (spots if seed % 5 == 4 else dead_leaves)(256, 256, seed)
        for seed in trange(args.images, desc="Drawing")
    ]
    images, labels = zip(*scenes, strict=True)
    segmenter = Segmenter().fit(
        images, labels, background=False, steps=args.steps, from_scratch=True, progress=True
    )
    segmenter.working_pixels, segmenter.threshold = WORKING_PIXELS, THRESHOLD
    segmenter.save(args.out)
    print(f"{segmenter.validation}, {time.process_time() - start:.0f} CPU s")


if __name__ == "__main__":
    main()
