"""Indexing long vectors, which torch does on one thread and into small pages."""

import numpy as np
import torch
from torch import Tensor

from ..reference import vectors
from .runtime import Array, array, kernel
from .threads import each, in_parallel, offsets, spans

_WORDS = {4: torch.int32, 8: torch.int64}


def pick(rows: Tensor, index: Tensor) -> Tensor:
    word = _WORDS.get(rows.element_size())
    if rows.dim() > 1 or rows.requires_grad or word is None:
        return vectors.pick(rows, index)
    source, places = array(rows.view(word)), array(index)
    out = np.empty(len(places), source.dtype)
    if not all(in_parallel(lambda i, j: _gather(source, places[i:j], out[i:j]), len(out), 1)):
        raise IndexError("index out of range")  # users can edit an `info`
    return torch.from_numpy(out).view(rows.dtype)


def flatnonzero(condition: Tensor) -> Tensor:
    marks, parts = array(condition), spans(condition.size(0), 1)
    cuts = offsets(int(np.count_nonzero(marks[i:j])) for i, j in parts)
    out = np.empty(cuts[-1], np.int64)
    each(_list, [(marks, start, out[cuts[k] : cuts[k + 1]]) for k, (start, _) in enumerate(parts)])
    return torch.from_numpy(out)


@kernel
def _gather(source: Array, places: Array, out: Array) -> bool:
    for i in range(len(out)):
        if np.uint64(places[i]) >= np.uint64(len(source)):
            return False
        out[i] = source[np.uint64(places[i])]
    return True


@kernel
def _list(marks: Array, place: int, out: Array) -> None:
    count = 0
    while count < len(out):
        out[np.uint64(count)] = place
        count += marks[np.uint64(place)]
        place += 1
