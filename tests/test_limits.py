"""Inputs past the stated limits are refused before anything large is read or allocated.

The calls run in one child process with little address space to spare, where an allocation that
came before the check would fail with torch's error instead of ours.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

from pyg_merge import (
    DenseMergeConv,
    DenseSAGEAggregate,
    MergePooling,
    MergeSequential,
    SAGEAggregate,
    SparseSequential,
    binary_loss,
    equality_loss,
    grid_adjacency,
    grid_edge_index,
    grid_pairs,
    image_to_graph,
    paper_loss,
    region_targets,
    sparsify,
)
from pyg_merge.graph import room
from tests.support import path

SPARE = 2**30
DENSE, NODES, COUNT = "there is room for .* Use MergePooling", "at most 32767 nodes", "2147483644"


def ones(*shape, dtype=torch.float32):
    """A tensor of any size that takes no memory."""
    return torch.ones((), dtype=dtype).expand(shape)


def dense(batch, nodes, dtype=torch.float32):
    return ones(batch, nodes, 4, dtype=dtype), ones(nodes, nodes)


def targets():
    return ones(64, 2048, dtype=torch.long), ones(2048, 2048)


def compiled_layer():
    torch.compile(DenseSAGEAggregate(4, 4), backend="eager")(*dense(8, 2048))


# Eight graphs of 2,048 nodes need 1.5 GiB: more than the child has, and less than the machine.
REFUSED = {
    "merge": (DENSE, lambda: DenseMergeConv(4)(*dense(8, 2048))),
    "masked": (DENSE, lambda: DenseMergeConv(4)(*dense(2**20, 2048), ones(2048))),
    "shared x": (DENSE, lambda: DenseMergeConv(4)(ones(2048, 4), ones(8, 2048, 2048))),
    "float64": (DENSE, lambda: DenseMergeConv(4)(*dense(2, 2048, torch.float64))),
    "aggregate": (DENSE, lambda: DenseSAGEAggregate(4, 4)(*dense(8, 2048))),
    "compiled": (DENSE, compiled_layer),
    "stack": (DENSE, lambda: MergeSequential(nn.Linear(4, 4))(*dense(2**20, 2048))),
    "sparsify": (DENSE, lambda: sparsify(*dense(8, 2048), ones(2048, 2048))),
    "dense nodes": (NODES, lambda: DenseMergeConv(4)(*dense(1, 2**15))),
    "equality_loss": (
        DENSE,
        lambda: equality_loss(ones(64, 2048, 2048, dtype=torch.half), *targets()),
    ),
    "paper_loss": (DENSE, lambda: paper_loss(*[ones(64, 2048, 2048)] * 2, *targets())),
    "binary_loss": (DENSE, lambda: binary_loss(ones(64, 2048, 2048))),
    "region_targets": (DENSE, lambda: region_targets(*targets())),
    "grid_adjacency": (DENSE, lambda: grid_adjacency((150, 150))),
    "grid_adjacency nodes": (NODES, lambda: grid_adjacency((1024, 1024))),
    "grid_pairs nodes": (f"{COUNT} nodes", lambda: grid_pairs((1, 2**31))),
    "grid_pairs edges": (f"{COUNT} edges", lambda: grid_pairs((40_000, 40_000))),
    "grid_edge_index": (f"{COUNT} edges", lambda: grid_edge_index((30_000, 30_000))),
    "image_to_graph": (COUNT, lambda: image_to_graph(ones(30_000, 30_000, dtype=torch.uint8))),
    "pool nodes": (COUNT, lambda: MergePooling(4)(ones(2**31, 4), path(2))),
    "aggregate nodes": (COUNT, lambda: SAGEAggregate(4, 4)(ones(2**31, 4), path(2))),
    "stack nodes": (COUNT, lambda: SparseSequential(nn.Linear(4, 4))(ones(2**31, 4), path(2))),
    "pool edges": (COUNT, lambda: MergePooling(4)(ones(2, 4), ones(2, 2**31, dtype=torch.int32))),
    "aggregate edges": (COUNT, lambda: SAGEAggregate(4, 4)(ones(2, 4), path(2).expand(2, 2**31))),
}
ACCEPTED = {"a batch that fits": lambda: DenseSAGEAggregate(4, 4)(*dense(2, 1024))}


def run_capped():
    import resource

    DenseSAGEAggregate(4, 4)(*dense(1, 2))  # loads the kernels' libraries
    limit = psutil.Process().memory_info().vms + SPARE
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    results = dict.fromkeys([*REFUSED, *ACCEPTED], "accepted")
    for name, call in ({name: call for name, (_, call) in REFUSED.items()} | ACCEPTED).items():
        try:
            call()
        except Exception as error:
            results[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(results))


@pytest.fixture(scope="module")
def outcomes():
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_AS")
    child = subprocess.run(
        [sys.executable, "-m", "tests.test_limits"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        check=True,
        timeout=400,
    )
    return json.loads(child.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", REFUSED)
def test_refused_under_a_memory_cap(name, outcomes):
    assert re.match(f"ValueError: .*{REFUSED[name][0]}", outcomes[name])


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted_under_a_memory_cap(name, outcomes):
    assert outcomes[name] == "accepted"


CGROUPS = {
    "version 2": ("0::/a/b", {"a/memory.max": 700, "a/b/memory.max": "max"}, [700]),
    "version 2 container": ("0::/", {"memory.max": 500}, [500]),
    "version 1": (
        "5:cpu,cpuacct:/c\n4:memory:/a:b\n0::/",
        {"memory/a:b/memory.limit_in_bytes": 300, "memory/c/memory.limit_in_bytes": 1},
        [300],
    ),
    "version 1 container": ("4:memory:/docker/a", {"memory/memory.limit_in_bytes": 200}, [200]),
    "no limit": ("0::/a", {"b/memory.max": 1}, []),
}


@pytest.mark.skipif(sys.platform == "win32", reason="a cgroup's name may hold a colon")
@pytest.mark.parametrize("name", CGROUPS)
def test_cgroup_limits_are_read(name, tmp_path):
    groups, files, expected = CGROUPS[name]
    assert room.cgroup_limits(tmp_path) == []  # as on macOS and Windows
    files = {f"sys/fs/cgroup/{file}": limit for file, limit in files.items()}
    for file, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{text}\n")
    assert room.cgroup_limits(tmp_path) == expected


def test_a_cgroup_limit_refuses_a_batch(monkeypatch):
    monkeypatch.setattr(room, "cgroup_limits", lambda root: [2**40, 2**28])
    monkeypatch.setattr(room, "_host_memory", room._host_memory.__wrapped__)
    with pytest.raises(ValueError, match=r"about 0\.4 GiB, and there is room for 0\.2 GiB"):
        DenseMergeConv(4)(*dense(2, 2048))


if __name__ == "__main__":
    run_capped()


def test_too_many_labels_for_32_bits_are_refused():
    from pyg_merge.graph.regions import RegionTable

    regions = torch.zeros(1, 1, dtype=torch.long).expand(4096, 2**19)
    with pytest.raises(ValueError, match="4096 annotators"):
        RegionTable.from_regions(regions, regions[0])
