"""What reading the files of every domain has in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNLABELLED = -1


@contextmanager
def reading(path: Path | str, name: object = None) -> Iterator[None]:
    """Put the file, or the `name` of a part of it, in any failure, with the error's `advice`.

    Decoders raise errors of many types for damaged files. A string is a remote address.
    """
    if isinstance(path, Path):
        path.stat()  # a missing file raises the usual error
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        advice = getattr(error, "advice", "")
        raise ValueError(f"cannot read {name or path}: {error}{advice}") from error


def as_ids(labels: ArrayLike, name: str) -> NDArray[np.int64]:
    """Integer ids, from whole numbers of any type. Masked and non-finite ones are unlabelled."""
    ids, missing = np.asarray(labels), np.ma.getmask(labels)
    if ids.dtype.kind == "f":  # the lowest floats stand for no data
        missing = missing | ~np.isfinite(ids) | (ids < np.float32(-(2**63)))
    ids = np.where(missing, ids.dtype.type(0), ids) if np.any(missing) else ids
    whole = ids.dtype.kind in "bui" or (ids.dtype.kind == "f" and (ids == np.rint(ids)).all())
    if not whole:
        raise ValueError(f"{name} must hold whole numbers")
    if ids.size and int(ids.max()) > np.iinfo(np.int64).max:  # they would wrap to unlabelled
        raise ValueError(f"{name} must hold numbers below 2**63")
    ids = ids.astype(np.int64)
    ids[np.broadcast_to(missing, ids.shape)] = UNLABELLED
    return ids
