"""Refusing a dense batch that cannot fit, before anything is allocated for it."""

import functools
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch
from torch import Tensor

MAX_NODES = 2**15 - 1
"""The most nodes in one dense graph: kernels count its entries in 32 bits."""


def check_memory(name: str, tensor: Tensor, matrices: int = 12) -> None:
    """Refuse a tensor [B, N, ...] unless that many [B, N, N] matrices fit on its device.

    The default is the peak of one layer, counted in float32 matrices.
    """
    batch, nodes = tensor.shape[:2]
    # float64 takes the plain-PyTorch kernels, which also hold int64 indices.
    needed = matrices * (11 if tensor.dtype == torch.float64 else 4) * batch * nodes * nodes
    advice = "Use MergePooling, or convert the model with to_sparse"
    if nodes > MAX_NODES:
        raise ValueError(
            f"`{name}` has {nodes} nodes in a graph, but dense layers take at most {MAX_NODES} "
            f"nodes. {advice}"
        )
    if needed > (limit := room_on(tensor.device)):
        raise ValueError(
            f"`{name}` is too large for dense layers: matrices of shape {[batch, nodes, nodes]} "
            f"need about {needed / 2**30:.1f} GiB, and there is room for {limit / 2**30:.1f} GiB. "
            f"{advice}"
        )


@torch.compiler.assume_constant_result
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
