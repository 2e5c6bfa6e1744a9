"""Time and peak memory of one piece of work, on Linux."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

Work = Callable[[], object]


class Measured(dict[str, float]):
    """Seconds and MiB. Work that returns this has measured itself."""


class Case(NamedTuple):
    """Our way of doing something, and each peer's."""

    name: str
    ours: Work
    peers: dict[str, Work]
    count: int | None = None
    """The nodes, pixels, points or faces of the input."""


class Process(NamedTuple):
    """What work returns if it ran in a process of its own."""

    seconds: float
    MiB: float


def measure(work: Work, warm_up: bool = True) -> Measured:
    """The median seconds of about a second's runs, and the peak MiB that the first one adds."""
    if warm_up:
        work()
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before, start, result = _status("VmRSS"), time.perf_counter(), work()
    if isinstance(result, Measured):
        return result
    seconds = [time.perf_counter() - start]
    added = result.MiB if isinstance(result, Process) else _status("VmHWM") - before
    del result
    while sum(seconds) < 1 or (sum(seconds) < 8 and len(seconds) < 5):
        seconds.append(_time(work))
    return Measured(seconds=statistics.median(seconds), MiB=added)


def _time(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _status(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
