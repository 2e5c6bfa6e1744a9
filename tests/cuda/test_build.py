"""Every kernel compiles for sm_90 with its form's arguments, and `launch` does as Triton would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from tests.cuda.workloads import dense_training, paper_training, sparse_training


def test_kernels_compile_for_sm_90(use, launches, forms, device, tmp_path, pytestconfig):
    use("triton")
    for workload in (dense_training, paper_training, sparse_training):
        workload(device)()
    variants = {
        (f.__name__, *(arg for arg in args if isinstance(arg, bool | None))): (
            f.__module__,
            f.__name__,
            args,
            options,
        )
        for f, args, options in launches
    }
    distinct = {name for name, *_ in variants}
    source = "".join(file.read_text() for file in Path(forms.__file__).parent.glob("*.py"))
    kernels = re.findall(r"@triton.jit.*\ndef (\w+)", source)
    helpers = re.findall(r"(?<!def )\b(\w+)\(", source)
    assert distinct == set(kernels) - set(helpers)

    torch.save(list(variants.values()), tmp_path / "launches.pt")
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.cuda.build", tmp_path / "launches.pt"],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
    )
    built = {kernel["name"]: kernel for kernel in json.loads(output)}
    for name in distinct:
        assert ".target sm_90" in built[name]["ptx"]
        assert built[name]["cubin_bytes"] > 0
        assert built[name]["launches_alike"]
    assert "tf32" not in built["_linear"]["ptx"] + built["_score"]["ptx"]
    assert "fma.rn.f32" in built["_linear"]["ptx"]
    assert "fma.rn.f32" not in built["_forward"]["ptx"]
