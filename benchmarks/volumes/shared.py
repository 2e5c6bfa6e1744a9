"""The volumes, and the measure."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_merge import metrics
from pyg_merge.image.files import read_image, read_labels

Array = NDArray[Any]


class Volume(NamedTuple):
    """Label 0 is unlabelled."""

    labels: Array
    supervoxels: Array
    boundaries: Array | None = None
    image: Array | None = None

    def part(self, *box: slice) -> "Volume":
        return Volume(*(x if x is None else np.ascontiguousarray(x[box]) for x in self))


def grey(path: Path | str) -> Array:
    return read_image(path, "ZYX")[..., 0]


def gala(data: Path) -> Volume:
    ids = (read_labels(data / f"gala/{name}.h5") for name in ("labels", "supervoxels"))
    return Volume(*ids, grey(data / "gala/boundaries.h5"), grey(data / "gala/image.h5"))


def snemi(data: Path) -> Volume:
    ids = (read_labels(data / f"snemi/{name}.tif") for name in ("labels", "fragments"))
    return Volume(*ids, 1 - grey(data / "snemi/probabilities.tif") / np.float32(255))


def medulla(data: Path, split: str) -> Volume:
    ids = (read_labels(data / f"medulla/{split}/{name}.tif") for name in ("labels", "supervoxels"))
    return Volume(*ids, None, grey(data / f"medulla/{split}/image.tif"))


def vi(found: Array, labels: Array) -> float:
    return metrics.variation_of_information(found, np.where(labels == 0, -1, labels))
