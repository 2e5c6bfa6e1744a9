"""The kernels' cache and threads, each in a fresh process."""

import os
import subprocess
import sys

KERNEL = """
import numpy as np
from pyg_merge.ops.cpu.sorting import accumulate
for dtype in {types}:
    accumulate(values := np.array([1, 2, 3], dtype))
    assert values.tolist() == [1, 3, 6]
print(sum(accumulate.stats.cache_hits.values()))
"""


def run(script, **environment):
    options = {
        "env": os.environ | environment,
        "capture_output": True,
        "text": True,
        "timeout": 200,
    }
    result = subprocess.run([sys.executable, "-c", script], check=False, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_each_form_has_its_own_file_and_a_failed_write_does_no_harm(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    full = """
import os
def refuse(*_): raise OSError(122, "Disk quota exceeded")
os.replace = refuse
"""
    assert run(full + KERNEL.format(types=["u4"]), **cache) == "0"
    assert not list(tmp_path.rglob("*.nb*"))
    assert run(KERNEL.format(types=["u4", "i8"]), **cache) == "0"
    assert run(KERNEL.format(types=["i8", "u4"]), **cache) == "2"
    assert run(KERNEL.format(types=["u4"]), **cache, NUMBA_CPU_NAME="generic") == "0"
    assert [path.suffix for path in tmp_path.rglob("*.nb*")] == [".nbc"] * 3


def test_a_fork_before_the_first_kernel_does_not_wait_for_lost_threads():
    script = """
import os, signal, torch
from pyg_merge import ops
torch.set_num_threads(2)
torch.ones(2**20).sum()
if not os.fork():
    signal.alarm(60)
    from pyg_merge.ops.cpu import threads
    os._exit(sum(threads.each(lambda n: n, [(3,), (4,)])))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(script) == "7"


def test_the_private_names_that_we_use_are_there():
    import torch

    from pyg_merge.ops import operator

    assert operator.is_in_torch_dispatch_mode.__module__.startswith("torch")
    linear = torch.nn.Linear(1, 1)
    assert linear._forward_pre_hooks == linear._forward_hooks == {}
