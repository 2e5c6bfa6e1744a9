"""Cutting the hierarchy that the blocks hold, and numbering the segments.

Each block joins its fragments into *parts*. Most are whole segments, and stay where they are. The
driver gets the *open* ones: those that merge across blocks, and small ones with their neighbours.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..graph.hierarchy import Hierarchy
from ..graph.partition import Partition
from ..graph.reduce import sum_rows
from ..image.boxes import Box
from .cluster import DaskRunner
from .layout import Layout
from .workspace import Rows, Workspace, join, select


class _Parts(NamedTuple):
    ids: Tensor
    """The block's fragments."""
    part: Tensor
    """That of each fragment."""
    sums: Tensor
    """For each part, its area, and its fragments that are background."""
    is_open: Tensor
    merges: Rows
    """Those that the driver has to decide."""


@dataclass(frozen=True)
class Cut:
    layout: Layout
    work: Workspace
    threshold: float
    min_size: int
    objects: bool
    """Whether segments that stay too small are background."""

    def number(self, runner: DaskRunner) -> int:
        """Save each block's table from fragments to labels. Returns the number of segments."""
        counts, sums, ends, merges = zip(
            *runner.map("Cutting", self._open, self.layout.blocks), strict=True
        )
        sizes = [len(rows) for rows in sums]
        starts = np.cumsum([0, *sizes]).tolist()
        numbered = [
            rows | {"part": rows["part"] + k} for rows, k in zip(ends, starts, strict=False)
        ]
        labels = self._decide(torch.cat(sums), join(numbered), join(merges))
        firsts = np.cumsum([int(labels.max()) if len(labels) else 0, *counts]).tolist()
        given = [part.clone() for part in labels.split(sizes)]
        runner.map("Numbering", partial(self._save, runner.work), self.layout.blocks, given, firsts)
        return firsts[-1]

    def _parts(self, block: int) -> _Parts:
        ids, area = (self.work / "fragments" / block).load("id", "area").values()
        none = {"u": ids[:0], "v": ids[:0], "score": torch.zeros(0), "turn": ids.new_zeros(0, 3)}
        merges = (self.work / "merges").receive(block) or none
        ends = torch.stack([merges["u"], merges["v"]])
        own = self.layout.owner(ends) == block
        places = torch.searchsorted(ids, ends).where(own, 0)
        inside, kept = own.all(0), merges["score"] > self.threshold
        part, first = Partition.connected(places, len(ids), inside & kept)
        gone = torch.isin(ids, ((self.work / "background").receive(block) or {"id": ids[:0]})["id"])
        sums = sum_rows(torch.stack([area, gone.long()], dim=1), part, len(first))
        doubtful = kept & ~inside
        if self.min_size > 1:
            doubtful = ~inside | (~kept & (sums[part[places], 0] < self.min_size).any(0))
        is_open = torch.zeros_like(first, dtype=torch.bool)
        is_open[part[places[own & doubtful]]] = True
        return _Parts(ids, part, sums, is_open, select(merges, doubtful))

    def _open(self, box: Box) -> tuple[int, Tensor, Rows, Rows]:
        """The number of whole segments, the open parts' sums, the merges' ends, and the merges."""
        ids, part, sums, is_open, merges = self._parts(block := self.layout.block(box))
        ends = torch.cat([merges["u"], merges["v"]]).unique()
        ends = ends[self.layout.owner(ends) == block]
        rank = (is_open.cumsum(0) - 1)[part[torch.searchsorted(ids, ends)]]
        starting = select(merges, self.layout.owner(merges["u"]) == block)
        return (
            int(self._shown(sums[~is_open]).sum()),
            sums[is_open],
            {"id": ends, "part": rank},
            starting,
        )

    def _decide(self, sums: Tensor, ends: Rows, merges: Rows) -> Tensor:
        """The labels of the open parts."""
        ids, order = ends["id"].sort()
        pairs = ends["part"][order][
            torch.searchsorted(ids, torch.stack([merges["u"], merges["v"]]))
        ]
        keys = [*merges["turn"].T.flip(0).numpy(), -merges["score"].numpy()]
        area = sums[:, 0].contiguous()
        forest = ops.spanning_forest(pairs, torch.from_numpy(np.lexsort(keys)), area, None)
        fields = area, torch.zeros_like(area), None, self.threshold
        cluster, first = Hierarchy(pairs[:, forest], merges["score"][forest], *fields).partition(
            None, None, self.min_size
        )
        shown = self._shown(sum_rows(sums, cluster, len(first)))
        return (shown.cumsum(0) * shown)[cluster]

    def _save(self, tables: Workspace, box: Box, given: Tensor, before: int) -> None:
        ids, part, sums, is_open, _ = self._parts(block := self.layout.block(box))
        shown = self._shown(sums) & ~is_open
        labels = ((shown.cumsum(0) + before) * shown).masked_scatter_(is_open, given)
        (tables / block).save({"id": ids, "label": labels[part]})

    def _shown(self, sums: Tensor) -> Tensor:
        return (sums[:, 1] == 0) & (sums[:, 0] >= self.min_size * self.objects)
