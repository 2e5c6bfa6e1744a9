"""Indexing. Short vectors skip the dispatch, which would cost more than they do."""

import torch
from torch import Tensor

from .dispatch import primitive
from .reference import vectors

_LONG = 1 << 16
_pick, _flatnonzero = primitive(vectors.pick), primitive(vectors.flatnonzero)


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """rows[index]"""
    return (_pick if _is_long(index) else vectors.pick)(rows, index)


def flatnonzero(condition: Tensor) -> Tensor:
    """The places where a vector is true."""
    return (_flatnonzero if _is_long(condition) else vectors.flatnonzero)(condition)


def _is_long(vector: Tensor) -> bool:
    return not torch.compiler.is_dynamo_compiling() and vector.numel() >= _LONG
