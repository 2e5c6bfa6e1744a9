"""Running kernels on threads.

Kernels are serial and release the GIL. Numba's own `parallel=True` kills forked DataLoader
workers and changes torch's thread count. Jobs go to torch's own threads, which spin for some
milliseconds after each operator and would take their cores from any others. Torch lends them from
version 2.10, and they do not survive a fork, so a pool stands in elsewhere.
"""

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import get_num_threads

from ..forks import is_forked
from .runtime import Array

Result = TypeVar("Result")
Span = tuple[int, int]

_THREAD_WORK = 1 << 18  # about the nanoseconds of work that repay calling a thread
SHARED = 8
"""The most parts for a job in which each part reads all the input, or has its own output."""

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_parallel_for: Any = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)


def spans(count: int, cost: float, most: int | None = None) -> list[Span]:
    """Equal parts of `range(count)`, one for each thread that `cost` nanoseconds an item repay."""
    parts = max(min(get_num_threads(), int(count * cost) // _THREAD_WORK, count, most or count), 1)
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def value_spans(values: Array, limit: int, cost: float, shift: int = 0) -> list[Span]:
    """Parts of `range(limit)` that hold about equal numbers of `values >> shift`."""
    parts = len(spans(len(values), cost, SHARED))
    if parts == 1:
        return [(0, limit)]
    sample = np.sort(values[:: len(values) // 500 | 1]) >> shift
    sample = np.append(sample[sample >= 0], limit)
    cuts = sample[np.arange(1, parts) * len(sample) // parts].tolist()
    return list(itertools.pairwise([0, *cuts, limit]))


def offsets(counts: Iterable[int]) -> list[int]:
    """Where each part's output starts, and where the last one ends."""
    return [0, *itertools.accumulate(counts)]


def in_parallel(job: Callable[[int, int], Result], count: int, cost: float) -> list[Result]:
    """Run `job(start, stop)` on the `spans` of `range(count)`."""
    return each(job, spans(count, cost))


def each(job: Callable[..., Result], parts: Sequence[Sequence[Any]]) -> list[Result]:
    """Run `job(*part)` for all the parts at once."""
    if len(parts) == 1 or not threading.main_thread().is_alive():  # pools take no more work then
        return [job(*part) for part in parts]
    if _parallel_for is None or is_forked():
        others = [_pool(os.getpid()).submit(job, *part) for part in parts[1:]]
        return [job(*parts[0]), *(other.result() for other in others)]
    results: list[Future[Result]] = [Future() for _ in parts]

    def work(start: int, stop: int, _: None) -> None:
        for result, part in zip(results[start:stop], parts[start:stop], strict=True):
            try:
                result.set_result(job(*part))
            except BaseException as error:  # ctypes would only print it
                result.set_exception(error)

    _parallel_for(*map(ctypes.c_int64, (0, len(parts), 1)), _Callback(work), None)
    return [result.result(timeout=0) for result in results]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pyg_merge")  # threads start only when needed
