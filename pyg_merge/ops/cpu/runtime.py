"""Compiling kernels.

Callers allocate with NumPy, which asks for huge pages: touching a large fresh array costs several
times less than with torch's or Numba's allocator. Kernels cast indices to unsigned types, which
spares Numba its test for negative ones.
"""

from collections.abc import Callable
from typing import Any

import numba
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, and cache the result on disk if any cache folder is writable."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, **options)


def array(tensor: Tensor) -> Array:
    """A tensor as a C-contiguous array, sharing memory where it can."""
    return tensor.contiguous().numpy(force=True)
