"""The kernels' cache and threads, each in a fresh process."""

import os
import subprocess
import sys

import pytest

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


def test_cached_kernels_run_without_numbas_compiler():
    script = """
import sys, torch
from pyg_merge import ops
print(ops.ranking(torch.tensor([0.2, 0.7, 0.5])).tolist(), "numba.np.arraymath" in sys.modules)
"""
    run(script)
    assert run(script) == "[1, 2, 0] False"


@pytest.mark.parametrize("name", ["codegen.get_host_cpu_features", "cgutils.alloca_once"])
def test_a_change_in_numbas_internals_gives_the_plain_forms(name, tmp_path):
    script = f"""
import warnings, torch
from numba.core import cgutils, codegen
del {name}
from pyg_merge import ops
with warnings.catch_warnings(record=True) as caught:
    print(ops.ranking(torch.tensor([0.2, 0.7, 0.5])).tolist(), *(w.message for w in caught))
"""
    output = run(script, NUMBA_CACHE_DIR=str(tmp_path))
    assert output.startswith("[1, 2, 0]") and "because Numba cannot run" in output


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
    from pyg_merge.ops.cpu.probe import check_support

    check_support()
    assert operator.is_in_torch_dispatch_mode.__module__.startswith("torch")
    linear = torch.nn.Linear(1, 1)
    assert linear._forward_pre_hooks == linear._forward_hooks == {}
