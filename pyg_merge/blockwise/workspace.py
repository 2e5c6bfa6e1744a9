"""The folder through which blocks pass their arrays, and in which finished work waits."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from pathlib import Path

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor

from ..ops import flatnonzero
from ..segment.atomic import write_atomically

Rows = dict[str, Tensor]
"""Tensors by name. Those that are sent have a row for each item."""


@dataclass(frozen=True)
class Workspace:
    """Every file is whole or absent, and a step that runs twice writes the same."""

    path: Path

    def __truediv__(self, name: object) -> "Workspace":
        return Workspace(self.path / str(name))

    def write(self, contents: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, contents)

    def save(self, tensors: Mapping[str, Tensor]) -> None:
        own = {k: v.cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()}
        self.write(safetensors.torch.save(own))

    def load(self, *names: str) -> Rows:
        """The tensors of these names, or all."""
        with safe_open(self.path, "pt") as file:
            return {name: file.get_tensor(name) for name in names or file.keys()}

    def send(self, sender: object, rows: Rows, *owners: Tensor, always: int | None = None) -> None:
        """Put each row in the box of each block that one of the `owners` names for it.

        The block `always`, which is meant to get the most, gets a file even if it has no row.
        """
        if always is not None:
            stays = [owner == always for owner in owners]
            (self / always / sender).save(select(rows, reduce(or_, stays)))
            leaves = ~reduce(and_, stays)
            rows, owners = select(rows, leaves), tuple(owner[leaves] for owner in owners)
        for block in set(torch.cat(owners).unique().tolist()) - {always}:
            mine = reduce(or_, (owner == block for owner in owners))
            (self / block / sender).save(select(rows, mine))

    def receive(self, block: int) -> Rows | None:
        """All that was sent to a block, if anything was."""
        box = self / block
        names = sorted(path.name for path in box.path.glob("[!.]*"))
        return join([(box / name).load() for name in names]) if names else None

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def select(rows: Rows, chosen: Tensor) -> Rows:
    """The rows that a mask marks."""
    places = flatnonzero(chosen)
    return {name: column.index_select(0, places) for name, column in rows.items()}


def join(parts: Sequence[Rows]) -> Rows:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
