"""Indexing long vectors."""

from torch import Tensor


def pick(rows: Tensor, index: Tensor) -> Tensor:
    """rows[index], by the operator that is several times faster on the CPU."""
    return rows.index_select(0, index)


def flatnonzero(condition: Tensor) -> Tensor:
    """The places where a vector is true."""
    return condition.nonzero().squeeze(1)
