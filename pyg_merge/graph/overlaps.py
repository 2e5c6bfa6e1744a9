"""The table of overlaps between true regions and segments, from which every measure follows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray


class Overlaps(NamedTuple):
    """The `area` of each `region` and `segment` that overlap. `metrics` defines the measures."""

    region: NDArray[np.int64]
    segment: NDArray[np.int64]
    area: NDArray[np.float64]

    @classmethod
    def of(cls, region: NDArray, segment: NDArray, area: NDArray) -> Overlaps:
        """From small ids, whose pairs may repeat."""
        table = scipy.sparse.coo_array((area, (region, segment))).tocsr().tocoo()
        return cls(table.row, table.col, table.data)

    def sides(self) -> tuple[NDArray, ...]:
        """The whole area of each entry's region, and of its segment."""
        return tuple(np.bincount(ids, self.area)[ids] for ids in (self.region, self.segment))

    def covering(self) -> float:
        region, segment = self.sides()
        return self._best(self.region, region * self.area / (region + segment - self.area))

    def achievable_accuracy(self) -> float:
        return self._best(self.segment, self.area)

    def variation_of_information(self) -> float:
        return sum(self.split_and_merge())

    def split_and_merge(self) -> list[float]:
        return [float(np.average(np.log2(s / self.area), weights=self.area)) for s in self.sides()]

    def matches(self, is_object: NDArray, is_found: NDArray, iou: float = 0.5) -> list[int]:
        """The pairs with an IoU above `iou`, the true objects and the found ones.

        The masks mark the entries whose region, and whose segment, is not the background.
        """
        region, segment = self.sides()
        matched = is_object & is_found & (self.area > iou * (region + segment - self.area))
        counts = (len(np.unique(ids)) for ids in (self.region[is_object], self.segment[is_found]))
        return [int(matched.sum()), *counts]

    def rand_index(self) -> float:
        both, true, found, total = self._pairs()
        return 1 - (true + found - 2 * both) / max(total, 1)

    def adjusted_rand_index(self) -> float:
        both, true, found, total = self._pairs()
        chance = true * found / max(total, 1)
        return 1.0 if both == true == found else (both - chance) / ((true + found) / 2 - chance)

    def adapted_rand_error(self) -> float:
        both, true, found, _ = self._pairs()
        return (true + found - 2 * both) / max(true + found, 1)

    def _best(self, ids: NDArray[np.int64], values: NDArray[np.float64]) -> float:
        """The sum of each id's highest value, as a share of the whole area."""
        np.maximum.at(best := np.zeros(ids.max() + 1), ids, values)
        return float(best.sum() / self.area.sum())

    def _pairs(self) -> list[float]:
        """The pairs of points that share a region and a segment, a region, a segment, and all."""
        sizes = self.area, *self.sides(), self.area.sum()
        return [float((self.area * (size - 1)).sum()) for size in sizes]
