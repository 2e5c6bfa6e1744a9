"""No kernel's result depends on which threads hold an item."""

import numpy as np
import pytest
import torch

from pyg_merge import ops
from tests.cuda.workloads import dense_training, paper_training, sparse_training
from tests.support import path


class Races:
    """Watches the interpreter for accesses that different threads could make in either order."""

    def __init__(self, monkeypatch, builder):
        self.found, self.touched, self.kernel, self.atomic = set(), {}, None, False
        self.count = 0
        masks = {"masked_load": 1, "masked_store": 2, "atomic_rmw": 3, "atomic_cas": None}
        for name, place in masks.items():
            self.wrap(monkeypatch, builder, f"create_{name}", self.access(name, place))
        for name in ("create_barrier", "set_grid_idx"):
            self.wrap(monkeypatch, builder, name, lambda args: self.touched.clear())
        self.wrap(monkeypatch, builder, "create_atomic_load", self.next_is_atomic)

    @staticmethod
    def wrap(monkeypatch, builder, name, before):
        original = getattr(builder, name)
        monkeypatch.setattr(builder, name, lambda *args: before(args) or original(*args))

    def next_is_atomic(self, args):
        self.atomic = True  # the interpreter goes on to a plain load

    def access(self, name, mask):
        def note(args):
            kind = "atomic" if self.atomic or "atomic" in name else name.removeprefix("masked_")
            places, self.atomic = args[name == "atomic_rmw"].data, False
            places = set(places[np.s_[...] if mask is None else args[mask].data].ravel().tolist())
            self.count += len(places)
            for earlier, seen in self.touched.items():
                # A store's value depends on the atomic before it, which orders the two.
                if earlier != kind and (earlier, kind) != ("atomic", "store") and places & seen:
                    self.found.add((self.kernel, earlier, kind))
            self.touched.setdefault(kind, set()).update(places)

        return note


def large_and_bounded(device):
    pairs, ones = path(1100, device), torch.ones(1100, dtype=torch.long, device=device)
    order = torch.arange(1100, device=device)
    return lambda: (
        ops.quotient(pairs, order, 1100, ones[1:]),
        ops.spanning_forest(pairs, order[:9], ones, 4),
    )


@pytest.mark.parametrize(
    "workload", [dense_training, paper_training, sparse_training, large_and_bounded]
)
def test_a_barrier_parts_reading_and_writing_one_place(use, forms, device, monkeypatch, workload):
    if device.type != "cpu" or not hasattr(forms.runtime.tl, "atomic_load"):
        pytest.skip("it needs the interpreter of Triton 3.9 or later")
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    use("triton")
    races, run = Races(monkeypatch, interpreter_builder), InterpretedFunction.run

    def named(kernel, *args, **options):
        races.kernel = kernel.fn.__name__
        return run(kernel, *args, **options)

    monkeypatch.setattr(InterpretedFunction, "run", named)
    workload(device)()
    assert races.count
    assert not races.found
