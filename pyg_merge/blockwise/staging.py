"""Making inputs readable by every worker, and telling whether they are those of an earlier run."""

import hashlib
import itertools
import secrets
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..image.arrays import with_mask
from ..image.boxes import Box, cells, whole
from ..image.containers import CHUNK
from ..image.sources import FileArray, Location
from ..image.stack import Stack
from ..segment.extras import import_extra
from .cluster import DaskRunner


def as_name(given: Any) -> Any:
    """The place of an open HDF5 or Zarr array that workers can open too, or else what is given.

    An HDF5 file that is open for writing is locked, and may not be up to date.
    """
    h5py, zarr = sys.modules.get("h5py"), sys.modules.get("zarr")
    if h5py and isinstance(given, h5py.Dataset) and given.file.mode == "r":
        place = Location(path := Path(given.file.filename), given.name)
        return place if path.is_file() and place.kind == "h5" else given
    if zarr and isinstance(given, zarr.Array) and isinstance(given.store, zarr.storage.LocalStore):
        return Location(Path(given.store.root), given.path or None)
    return given


def staged(runner: DaskRunner, name: str, stack: Stack) -> tuple[Stack, str]:
    """A stack that lies in files, and a digest that changes when its contents do.

    Any other array is copied into the workspace. So a Dask array is computed just once.
    """
    if isinstance(stack.data, FileArray):
        return stack, _digest_of_files(stack.data.location)
    zarr, data, side = import_extra("zarr", "blockwise"), stack.data, CHUNK[len(stack.shape)]
    chunks = [
        min(n, side) if a in "ZYX" else n if a == "C" else 1
        for a, n in zip(stack.axes, data.shape, strict=True)
    ]
    copy = _Copy(
        *(
            zarr.create_array(
                runner.work.path / name / part,
                shape=data.shape,
                chunks=chunks,
                dtype=dtype,
                overwrite=True,
            )
            for part, dtype in (("values", data.dtype), ("missing", bool))
        )
    )
    array, dask = import_extra("dask.array", "blockwise"), import_extra("dask", "blockwise")
    spans = (cells(whole([n]), side) for n, side in zip(data.shape, chunks, strict=True))
    boxes = [sum(parts, ()) for parts in itertools.product(*spans)]
    if isinstance(data, array.Array):
        parts = zip(boxes, data.rechunk(chunks).to_delayed().ravel(), strict=True)
        steps = [dask.delayed(copy.put, pure=False)(*part) for part in parts]
        futures = runner.client.compute(steps, retries=2)
        runner.wait(f"Copying the {name}", futures, boxes, len(boxes))
        digests = runner.client.gather(futures)
    else:
        digests = [copy.put(box, data[box]) for box in boxes]
    return replace(stack, data=copy), digest(data.shape, str(data.dtype), digests)


def place_of(location: Location) -> str | Path:
    """The file that holds an array, or in a Zarr store the array's own folder."""
    key = location.key if location.kind == "zarr" and location.key else ""
    path = location.path
    return (path / key).resolve() if isinstance(path, Path) else f"{path.rstrip('/')}/{key}"


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class _Copy:
    values: Any
    missing: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __getitem__(self, index: Any) -> NDArray[Any]:
        return with_mask(self.values[index], self.missing[index])

    def put(self, box: Box, values: NDArray[Any]) -> str:
        self.values[box] = plain = np.ascontiguousarray(values)
        found = hashlib.sha256(plain.data)
        if np.ma.is_masked(values):
            self.missing[box] = mask = np.ascontiguousarray(np.ma.getmaskarray(values))
            found.update(mask.data)
        return found.hexdigest()


def _digest_of_files(location: Location) -> str:
    """From the sizes and times of its files. What cannot be listed never counts as seen before."""
    fsspec, path = import_extra("fsspec", "blockwise"), place_of(location)
    if isinstance(path, Path):
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        found: Any = [
            (str(x), (status := x.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns)
            for x in files
        ]
    else:
        system, root = fsspec.url_to_fs(path)
        listable = "http" not in system.protocol
        found = listable and sorted((k, str(v)) for k, v in system.find(root, detail=True).items())
    return digest(location.key, found or secrets.token_hex())
