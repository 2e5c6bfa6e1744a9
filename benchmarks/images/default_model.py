"""The recipe of the model that ships in the package. It sees only generated images.

python -m benchmarks.images.default_model
"""

import argparse
import time
from pathlib import Path

from tqdm import trange

from pyg_merge import Segmenter
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.image.model import DEFAULT_MODEL

WORKING_PIXELS = 300_000


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=DEFAULT_MODEL)
    parser.add_argument("--images", type=int, default=800)
    parser.add_argument("--steps", type=int, default=4000)
    args = parser.parse_args(argv)

    start = time.process_time()
    scenes = [dead_leaves(256, 256, seed) for seed in trange(args.images, desc="Drawing")]
    images, labels = zip(*scenes, strict=True)
    segmenter = Segmenter().fit(images, labels, steps=args.steps, from_scratch=True, progress=True)
    segmenter.working_pixels = WORKING_PIXELS
    segmenter.save(args.out)
    print(f"{segmenter.validation}, {time.process_time() - start:.0f} CPU s")


if __name__ == "__main__":
    main()
