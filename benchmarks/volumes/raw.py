"""Training from raw voxels alone, with the defaults of `pyg-merge train`.

python -m benchmarks.volumes.raw --data Volumes
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.images.shared import trained
from benchmarks.volumes.shared import grey, medulla, vi
from pyg_merge import Segmenter, metrics
from pyg_merge.image.files import read_labels, read_placed_image


def medulla_model(data: Path, out: Path) -> Segmenter:
    folder = data / "medulla/train"
    return trained(folder / "image.tif", folder / "labels.tif", out, "--ignore-label=0")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--only", nargs="+", default=["medulla", "slices", "nuclei"])
    args = parser.parse_args(argv)

    val = medulla(args.data, "val")
    if "medulla" in args.only:
        segmenter = medulla_model(args.data, args.out / "medulla.safetensors")
        print(f"medulla: VI {vi(segmenter.segment(val.image), val.labels):.3f}", flush=True)
        cube, start = np.resize(val.image, (256, 250, 250)), time.process_time()
        segmenter.segment(cube)
        print(f"{(time.process_time() - start) / cube.size * 1e6:.2f} µs a voxel", flush=True)
    if "slices" in args.only:
        training = medulla(args.data, "train")
        labels = training.labels * (np.arange(len(training.labels)) % 20 == 10)[:, None, None]
        found = Segmenter().fit([training.image], [labels], ignore_label=0).segment(val.image)
        print(f"medulla, from six labelled slices: VI {vi(found, val.labels):.3f}", flush=True)
    for seen, unseen in ("ab", "ba") if "nuclei" in args.only else ():
        source, target = (args.data / f"plant/nuclei-{name}.h5" for name in (seen, unseen))
        model = args.out / f"nuclei-{seen}.safetensors"
        segmenter = trained(Path(f"{source}:raw"), Path(f"{source}:label"), model)
        spacing = read_placed_image(f"{target}:raw", "ZYX")[1].spacing("ZYX")
        found = segmenter.segment(grey(f"{target}:raw"), spacing=spacing)
        matches = metrics.match_objects(found, read_labels(f"{target}:label"))
        print(f"nuclei {seen} to {unseen}: F1 {matches.f1:.3f}, {matches}", flush=True)


if __name__ == "__main__":
    main()
