"""Launching kernels, and what they have in common.

Kernels list their counts of nodes and edges under `do_not_specialize`, or Triton would compile
again for a count of 1 and for a multiple of 16.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *rest: Any, **options: Any) -> None:
    """Run a kernel on the device of `first`. The tensors that it writes must be contiguous.

    The compiler may not fuse multiplies with adds: it could do so for some rows and not others.
    """
    if not (first.is_cuda or triton.knobs.runtime.interpret):
        raise RuntimeError("Triton runs on the CPU only if Python starts with TRITON_INTERPRET=1")
    if all(grid):
        args = (arg.contiguous() if isinstance(arg, Tensor) else arg for arg in (first, *rest))
        with torch.cuda.device_of(first):
            kernel[grid](*args, enable_fp_fusion=False, **options)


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
