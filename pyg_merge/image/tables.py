"""The table of segments. It is made of sums, so the parts of an image combine in any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from .boxes import Box, cells, moved, whole

Table = dict[str, NDArray[Any]]


class Tally(NamedTuple):
    """A row for each segment that lies in some part of an image."""

    label: NDArray[np.int64]
    sums: NDArray[np.float64]
    """The area, each coordinate, and then for each channel its values and their number."""
    start: NDArray[np.int64]
    stop: NDArray[np.int64]

    @classmethod
    def of(cls, labels: NDArray[np.integer], pixels: NDArray[Any] | None, box: Box) -> Tally:
        """From the labels in a box, and its pixels [..., C]."""
        flat = labels.ravel()
        runs = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
        ids, row = np.unique(flat[runs], return_inverse=True)
        row = row.repeat(np.diff(runs, append=len(flat)))
        places: Any = np.indices(labels.shape, sparse=True)
        terms: list[Any] = [
            None,
            *(place + span.start for place, span in zip(places, box, strict=True)),
        ]
        for channel in () if pixels is None else np.moveaxis(pixels, -1, 0):
            known = ~np.ma.getmaskarray(channel) & np.isfinite(values := np.asarray(channel))
            terms += [np.where(known, values, 0), known]
        sums = [
            np.bincount(row, x if x is None else np.broadcast_to(x, labels.shape).ravel())
            for x in terms
        ]
        found = scipy.ndimage.find_objects(row.reshape(labels.shape) + 1)
        boxes = np.array([[(s.start, s.stop) for s in own] for own in found])
        corner, kept = [span.start for span in box], ids != 0
        parts = (
            ids.astype(np.int64),
            np.stack(sums, axis=1),
            boxes[..., 0] + corner,
            boxes[..., 1] + corner,
        )
        return cls(*(part[kept] for part in parts))

    @classmethod
    def of_parts(cls, labels: NDArray[np.integer], pixels: NDArray[Any] | None, box: Box) -> Tally:
        """The same, in little memory."""
        parts = cells(whole(labels.shape), 2048 if labels.ndim == 2 else 128)
        return cls.combine(
            [
                cls.of(labels[x], pixels if pixels is None else pixels[x], moved(x, box))
                for x in parts
            ]
        )

    @classmethod
    def combine(cls, parts: Sequence[Tally]) -> Tally:
        label, *columns = map(np.concatenate, zip(*parts, strict=True))
        order = label.argsort(kind="stable")
        first = np.flatnonzero(np.diff(label[order], prepend=0))
        joins = zip((np.add, np.minimum, np.maximum), columns, strict=True)
        return cls(label[order][first], *(join.reduceat(x[order], first) for join, x in joins))

    def columns(self) -> tuple[Table, Table]:
        """Those of each segment's size and place, and those of its channels' means."""
        rank, area = self.start.shape[1], self.sums[:, 0]
        table = {"label": self.label, "area" if rank == 2 else "volume": area.astype(np.int64)}
        table |= zip("xyz", self.sums[:, rank:0:-1].T / area + 0.5, strict=False)
        table |= zip(("left", "top", "front"), self.start.T[::-1], strict=False)
        table |= zip(("right", "bottom", "back"), self.stop.T[::-1], strict=False)
        with np.errstate(invalid="ignore"):
            means = self.sums[:, rank + 1 :: 2] / self.sums[:, rank + 2 :: 2]
        return table, {f"mean_{k}": mean for k, mean in enumerate(means.T)}
