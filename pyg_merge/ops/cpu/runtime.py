"""Compiling kernels and running them on threads.

Kernels are serial and release the GIL. Numba's own `parallel=True` kills forked DataLoader
workers and changes torch's thread count. Callers allocate with NumPy, which asks for huge pages:
touching a large fresh array costs several times less than with torch's or Numba's allocator.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
Result = TypeVar("Result")

_THREAD_WORK = 1 << 19  # about the nanoseconds of work that repay waking a thread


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


def in_parallel(job: Callable[[int, int], Result], count: int, cost: int) -> list[Result]:
    """Run `job(start, stop)` on parts of `range(count)`, at about `cost` nanoseconds an item."""
    parts = max(min(torch.get_num_threads(), count * cost // _THREAD_WORK, count), 1)
    if parts > 1 and not threading.main_thread().is_alive():  # pools take no more work then
        parts = 1
    spans = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    others = [_pool().submit(job, *span) for span in spans[1:]]
    return [job(*spans[0]), *(other.result() for other in others)]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pyg_merge")  # threads start only when needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
