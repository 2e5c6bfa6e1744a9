"""The benchmarks' clouds, and the measure of superpoints."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from pyg_merge.points import CloudFile


def read_arrays(path: Path, unlabelled: int = -1) -> Data:
    """An `.npz` file with `pos`, `label` and perhaps `rgb`."""
    arrays = np.load(path)
    y = torch.from_numpy(arrays["label"].astype(np.int64))
    x = torch.from_numpy(arrays["rgb"]).float() if "rgb" in arrays else None
    return Data(pos=torch.from_numpy(arrays["pos"]), x=x, y=y.masked_fill(y == unlabelled, -1))


def read_tables(folder: Path) -> list[Data]:
    return [CloudFile(path).data(label_field="label") for path in sorted(folder.glob("*.ply"))]


def read_aerial(path: Path) -> Data:
    return CloudFile(path).data(label_field="classification")


def majority_miou(segments: NDArray[np.int64], y: NDArray[np.int64]) -> float:
    """The mean IoU over the classes that occur, if each segment takes its most common one."""
    segments, (classes, y) = segments[y >= 0], np.unique(y[y >= 0], return_inverse=True)
    table = np.zeros((segments.max() + 1, len(classes)))
    np.add.at(table, (segments, y), 1)
    found = table.argmax(axis=1)[segments]
    both, true, given = (np.bincount(v, minlength=len(classes)) for v in (y[found == y], y, found))
    return float(np.mean(both / (true + given - both)))
