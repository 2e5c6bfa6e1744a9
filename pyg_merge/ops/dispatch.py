"""The one place that picks among the forms of a primitive."""

import functools
import importlib
import os
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# Backend -> device type -> the package whose forms replace the reference ones.
_PACKAGES = {
    "auto": {"cpu": "cpu", "cuda": "cuda"},
    "reference": {},
    "interpreter": {"cpu": "cuda"},
}


def primitive(reference: Function) -> Function:
    """Make a function that runs the best form of `reference` for its first argument.

    A compiled form has the name and arguments of its reference. Compiled forms compute in
    float32, so float64 takes the reference, as does everything when the environment has
    `PYG_MERGE_BACKEND=reference`. With `torch.use_deterministic_algorithms(True)`, so do the forms
    that their package lists as `UNORDERED`. Autocast never reaches a primitive.
    """

    @functools.wraps(reference)
    def run(first: Tensor, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return reference(first, *args)
        backend = os.environ.get("PYG_MERGE_BACKEND", "auto")
        ordered = torch.are_deterministic_algorithms_enabled()
        form, device = _form(reference, backend, first.device, first.dtype, ordered)
        if not torch.is_autocast_enabled(device):
            return form(first, *args)
        with torch.autocast(device, enabled=False):
            return form(first, *args)

    return cast(Function, run)


@functools.cache
def _form(
    reference: Function, backend: str, device: torch.device, dtype: torch.dtype, ordered: bool
) -> tuple[Function, str]:
    if backend not in _PACKAGES:
        raise ValueError(f"PYG_MERGE_BACKEND must be one of {list(_PACKAGES)}, not {backend!r}")
    package, form = _PACKAGES[backend].get(device.type), reference
    if package and dtype != torch.float64 and _can_run(package, device):
        forms = importlib.import_module(f"{__package__}.{package}")
        form = getattr(forms, reference.__name__, reference)
        if ordered and form in getattr(forms, "UNORDERED", ()):
            form = reference
    return form, device.type


@functools.cache
def _can_run(package: str, device: torch.device) -> bool:
    """Windows lacks Triton, slim containers its C compiler, and a new Numba may break ours."""
    try:
        if package == "cpu":
            importlib.import_module(f"{__package__}.cpu.probe").check_support()
        elif device.type == "cuda":
            importlib.import_module(f"{__package__}.cuda.runtime").check_support(device)
    except Exception as error:  # a failed build raises many kinds
        compiler = "Numba" if package == "cpu" else "Triton"
        warnings.warn(
            f"pyg_merge runs its slower plain-PyTorch forms on {device}, because {compiler} cannot "
            f"run there ({error}). Set PYG_MERGE_BACKEND=reference to choose them.",
            stacklevel=1,
        )
        return False
    return True
