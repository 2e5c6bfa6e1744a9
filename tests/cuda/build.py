"""Compile recorded kernel launches for an H100, with no GPU, and print each one's PTX as JSON.

It needs a process of its own, because one that has Triton's interpreter on cannot compile.
"""

import importlib
import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from pyg_merge.ops.cuda import runtime

LAUNCHED = []
DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
    launcher_cls=lambda source, metadata: lambda *args: LAUNCHED.append((metadata.hash, *args)),
    utils=SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 2**18},
        load_binary=lambda *args: (1, 1, 0, 0, 1024),
        unload_module=lambda module: None,
    ),
)


class OnGpu(torch.Tensor):
    def get_device(self):
        return 0


def launches_alike(kernel, args, warps):
    """Whether a launch that skips Triton's search gives the driver what a plain one does.

    The second set of arguments differs in all that the kept kernel is meant to serve.
    """
    args = [args[0].as_subclass(OnGpu), *args[1:]]
    free = [parameter.do_not_specialize for parameter in kernel.params]
    others = [
        1 + 15 * (a == 1) if f and type(a) is int else a for a, f in zip(args, free, strict=True)
    ]
    runtime.launch(kernel, (3,), *args, warps=warps)
    for runtime.DIRECT in (False, True):
        runtime.launch(kernel, (3, 2), *others, warps=warps)
    plain, direct = (
        [x.data_ptr() if torch.is_tensor(x) else getattr(x, "data", x) for x in launch]
        for launch in LAUNCHED[-2:]
    )
    return plain == direct


if __name__ == "__main__":
    triton.runtime.driver.set_active(DRIVER)
    torch.cuda.current_device = DRIVER.get_current_device
    assert runtime.DIRECT, f"add Triton {triton.__version__} to `DIRECT`, and see that this passes"
    built = []
    for module, name, args, options in torch.load(sys.argv[1], map_location="cpu"):
        kernel = getattr(importlib.import_module(module), name)
        code = kernel.warmup(*args, grid=(1,), **options).asm
        alike = launches_alike(kernel, args, options["num_warps"])
        built.append(
            {
                "name": name,
                "ptx": code["ptx"],
                "cubin_bytes": len(code["cubin"]),
                "launches_alike": alike,
            }
        )
    json.dump(built, sys.stdout)
