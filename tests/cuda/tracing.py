"""Watching what a computation asks of its device, on any device."""

from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_EXPORTS = {"tolist", "numpy", "cpu", "__array__"}


class Call(NamedTuple):
    name: str
    inputs: list
    outputs: list
    waits: bool
    """Whether the host needs the values of an input, and so would wait for a GPU."""


@contextmanager
def trace(default_device="cpu"):
    """List every operator that runs, also inside our own, and every export of a tensor."""
    calls = []
    with _watch(calls, default_device):
        yield calls


@contextmanager
def _watch(calls, default_device):
    with torch.device(default_device), _Exports(calls), _Operators(calls, default_device):
        yield


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class _Exports(TorchFunctionMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in _EXPORTS:
            self.calls.append(Call("export", [args[0]], [], True))
        return func(*args, **(kwargs or {}))


class _Operators(TorchDispatchMode):
    def __init__(self, calls, default_device):
        super().__init__()
        self.calls, self.default_device = calls, default_device

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "pyg_merge":  # modes are off inside an operator, so start them again
            key = getattr(torch.DispatchKey, args[0].device.type.upper())
            with _watch(self.calls, self.default_device):
                return func.redispatch(torch.DispatchKeySet(key), *args, **kwargs)
        if func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            with self:  # such as `linear` or `item`: list what it is made of
                return func.decompose(*args, **kwargs)
        name, result = func.overloadpacket.__name__, func(*args, **kwargs)
        if name in ("index", "index_put", "index_put_"):
            waits = any(index.dtype == torch.bool for index in _tensors(args[1]))
        else:
            waits = name.lstrip("_").startswith("unique") or bool(
                {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
            )
        self.calls.append(Call(name, _tensors((args, kwargs)), _tensors(result), waits))
        return result
