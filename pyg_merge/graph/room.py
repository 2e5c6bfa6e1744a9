"""How much memory this process may have."""

import functools
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch


def room_on(device: torch.device) -> int:
    """The bytes that this process may have there."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if sys.platform == "linux":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if limit != resource.RLIM_INFINITY:  # torch's libraries alone map gigabytes of it
            return min(_host_memory(), max(limit - psutil.Process().memory_info().vms, 0))
    return _host_memory()


@functools.cache
def _host_memory() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> list[int]:
    """The memory limits of this process's cgroups and of their ancestors, in version 1 or 2."""
    try:
        lines = (root / "proc/self/cgroup").read_text("utf-8", "surrogateescape").splitlines()
    except OSError:
        return []
    limits = []
    for _, controller, path in (line.split(":", 2) for line in lines):
        if controller in ("", "memory"):
            file = "memory.limit_in_bytes" if controller else "memory.max"
            group = PurePosixPath(path.lstrip("/"))
            for level in (group, *group.parents):  # a container sees its own group at the top
                with suppress(OSError, ValueError):  # no such file, or "max"
                    text = (root / "sys/fs/cgroup" / controller / level / file).read_text("ascii")
                    limits.append(int(text))
    return limits
