"""Compiling kernels.

Callers allocate with NumPy, which asks for huge pages: touching a large fresh array costs several
times less than with torch's or Numba's allocator. Kernels cast indices to unsigned types, which
spares Numba its test for negative ones.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .cache import cache_on_disk

Array = NDArray[Any]

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_DIGEST = f"_{zlib.crc32(b''.join(file.read_bytes() for file in _SOURCES)):08x}"


def kernel(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    """Compile on first use, and cache the result on disk if any cache folder is writable."""
    # Numba's cache notices changes only to a kernel's own file, but not to those that it calls.
    function.__qualname__ += _DIGEST
    dispatcher = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    cache_on_disk(dispatcher)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of other kernels, whose vectors stay in registers."""
    return kernel(function, forceinline=True)


def aligned(rows: int, columns: int, make: Callable[..., Array] = np.empty) -> Array:
    """A float32 matrix that starts on a cache line."""
    memory = make(rows * columns + 16, np.float32)
    skip = -memory.ctypes.data % 64 // 4
    return memory[skip : skip + rows * columns].reshape(rows, columns)


def array(tensor: Tensor) -> Array:
    """A tensor as a C-contiguous array, sharing memory where it can."""
    return np.asarray(tensor.numpy(force=True), order="C")
