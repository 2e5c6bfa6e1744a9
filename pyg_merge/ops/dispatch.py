"""The one place that picks among the forms of a primitive."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# Backend -> device type -> the package whose forms replace the reference ones.
# "auto" leaves out the Triton forms because they have not yet passed on a GPU.
_PACKAGES = {
    "auto": {"cpu": "cpu"},
    "reference": {},
    "triton": {"cpu": "cpu", "cuda": "cuda"},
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
        backend = os.environ.get("PYG_MERGE_BACKEND", "auto")
        if backend not in _PACKAGES:
            raise ValueError(f"PYG_MERGE_BACKEND must be one of {list(_PACKAGES)}, not {backend!r}")
        device = first.device.type
        package = None if first.dtype == torch.float64 else _PACKAGES[backend].get(device)
        ordered = torch.are_deterministic_algorithms_enabled()
        form = reference if package is None else _form(package, reference, ordered)
        if not torch.is_autocast_enabled(device):
            return form(first, *args)
        with torch.autocast(device, enabled=False):
            return form(first, *args)

    return cast(Function, run)


@functools.cache
def _form(package: str, reference: Callable[..., Any], ordered: bool) -> Callable[..., Any]:
    forms = importlib.import_module(f"{__package__}.{package}")
    form = getattr(forms, reference.__name__, reference)
    return reference if ordered and form in getattr(forms, "UNORDERED", ()) else form
