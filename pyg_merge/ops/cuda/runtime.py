"""Launching kernels, and what they have in common.

On all but the largest graphs the host's launches take longer than the GPU's work, so forms launch
little and keep their scratch in one allocation. Kernels list counts that vary from call to call
under `do_not_specialize`, or Triton would compile again for 1 and for a multiple of 16.

Triton decides which threads hold an item: several may, and others in the next operation. All of
them load it, and one stores it. So a barrier stands between a program's load and store of one
place, in either order, and what other programs are changing is read with `latest`.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

THREADS = 128
"""The threads of a program, unless its launch gives `warps`."""

DIRECT = not triton.knobs.runtime.interpret and triton.__version__.startswith(
    ("3.4.", "3.5.", "3.6.", "3.7.", "3.8.", "3.9.")
)
"""Whether `launch` knows what this release specialises on, and how it calls a compiled kernel."""

COMPILED: dict[tuple[Any, ...], Any] = {}


def check_support(device: torch.device) -> None:
    """Raise an error that says why, if the kernels cannot run on a device."""
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        raise RuntimeError("the kernels need an NVIDIA GPU of compute capability 8.0 or more")
    triton.runtime.driver.active.get_current_target()  # builds Triton's C launcher


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *rest: Any, warps: int = 4) -> None:
    """Run a kernel on the device of `first`. The tensors that it writes must be contiguous.

    Triton takes longer to find a compiled kernel than to launch it, so those that it has returned
    are kept here, under all that it specialises on. That is not public, so other releases take the
    plain launch. The compiler may not fuse multiplies with adds: it could do so for only some rows.
    """
    if not all(grid):
        return None
    device, args = first.get_device(), [first, *rest]
    if device >= 0 and device != torch.cuda.current_device():
        with torch.cuda.device(device):
            return launch(kernel, grid, *args, warps=warps)
    if device < 0 and not triton.knobs.runtime.interpret:
        raise RuntimeError("Triton runs on the CPU only if Python starts with TRITON_INTERPRET=1")
    key = [kernel.fn, device, warps]
    for place, arg in enumerate(args):
        if isinstance(arg, Tensor):
            args[place] = arg = arg.contiguous()
            key += arg.dtype, arg.data_ptr() % 16
        elif DIRECT:
            key.append(arg >= 2**31 if kernel.params[place].do_not_specialize else arg)
    if DIRECT and (compiled := COMPILED.get(tuple(key))):
        return compiled[(*grid, 1, 1)](*args)
    COMPILED[tuple(key)] = kernel[grid](*args, num_warps=warps, enable_fp_fusion=False)
    return None


def launch_over(count: int, size: int, kernel: Any, *args: Any) -> None:
    """Run a kernel on `count` items, `size` to a program. It takes both as its last arguments."""
    launch(kernel, (blocks(count, size),), *args, count, size)


@triton.jit
def span(count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's int64 indices along the grid's first axis, and which are below `count`."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return index, index < count


@triton.jit
def ends(
    pairs: tl.tensor, count: tl.tensor, edge: tl.tensor, real: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The nodes in the columns `edge` of `pairs` [2, count], or node 0 where not `real`."""
    return tl.load(pairs + edge, real, other=0), tl.load(pairs + count + edge, real, other=0)


if hasattr(tl, "atomic_load"):

    @triton.jit
    def latest(place: tl.tensor, wanted: tl.tensor) -> tl.tensor:
        """One reading for all the threads that hold an item, or 0 where it is not `wanted`."""
        return tl.where(wanted, tl.atomic_load(place, wanted, sem="relaxed"), 0)

else:  # these releases give each of `THREADS` items to one thread

    @triton.jit
    def latest(place: tl.tensor, wanted: tl.tensor) -> tl.tensor:
        return tl.load(place, wanted, other=0, volatile=True)


@triton.jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32), 0) > 0


@triton.jit
def relu(value: tl.tensor) -> tl.tensor:
    return tl.where(value < 0, 0.0, value)  # unlike `maximum`, this keeps a NaN


@triton.jit
def sigmoid(logit: tl.tensor) -> tl.tensor:
    return tl.div_rn(1.0, 1 + tl.exp(-logit))
