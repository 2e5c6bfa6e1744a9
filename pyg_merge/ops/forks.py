"""Whether this process was forked. The kernels' threads load late, and would miss an early fork."""

import os

_FIRST = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _FIRST
