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

if __name__ == "__main__":
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    built = []
    for module, name, args, options in torch.load(sys.argv[1]):
        kernel = getattr(importlib.import_module(module), name)
        code = kernel.warmup(*args, grid=(1,), **options).asm
        built.append({"name": name, "ptx": code["ptx"], "cubin_bytes": len(code["cubin"])})
    json.dump(built, sys.stdout)
