"""Checks on user input. They run before any kernel reads it."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

MAX_COUNT = 2**31 - 4
"""The most nodes, and the most edges, in one call: kernels count in 32 bits."""


def require(condition: Tensor, message: str) -> None:
    """Raise a ValueError unless a one-element tensor is true. In a graph, the device asserts it."""
    if is_recorded(condition) and hasattr(torch, "_assert_async"):  # it has no public name
        torch._assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def is_recorded(tensor: Tensor) -> bool:
    """Whether `torch.compile` or a CUDA graph is recording, so that the host cannot read values."""
    return torch.compiler.is_compiling() or (
        tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    )


def extremes(tensor: Tensor) -> list[float]:
    """The lowest and highest value, NaN if any is, in one pass and with one wait for the device."""
    both = tensor.new_empty(2)
    torch.aminmax(tensor.detach(), out=both.unbind())
    return both.tolist()


def check_range(tensor: Tensor, low: float, high: float, message: str) -> None:
    """Refuse NaN, and values outside [low, high]."""
    if is_recorded(tensor):
        require((tensor.detach().clamp(low, high) == tensor).all(), message)
    elif tensor.numel():
        lowest, highest = extremes(tensor)
        if not low <= lowest <= highest <= high:
            raise ValueError(message)


def check_finite(name: str, tensor: Tensor) -> None:
    if tensor.is_floating_point():
        if tensor.is_cpu and not is_recorded(tensor) and math.isfinite(tensor.detach().sum()):
            return  # a sum is twice as fast as the extremes, but can overflow
        largest = torch.finfo(tensor.dtype).max
        check_range(tensor, -largest, largest, f"`{name}` has NaN or infinite values")


def check_scores(*scores: Tensor) -> None:
    """Check the scores of several rounds, with one wait for the device."""
    if len(scores) > 1:
        bounds = [bound for score in scores if score.numel() for bound in score.detach().aminmax()]
        scores = (torch.stack(bounds),) if bounds else scores
    check_range(scores[0], 0, 1, "the scorer returned NaN or a score outside [0, 1]")


def check_tensor(name: str, tensor: object, device: torch.device | None = None) -> None:
    """Refuse anything but a tensor on the device of the other inputs."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(tensor).__name__}")
    if device is not None and tensor.device != device:
        raise ValueError(f"`{name}` is on {tensor.device}, but the other inputs are on {device}")


def check_features(x: Tensor, *ranks: int) -> None:
    check_tensor("x", x)
    if x.dim() not in ranks:
        shape = "[graphs, nodes, channels]" if 3 in ranks else "[nodes, channels]"
        raise ValueError(f"`x` must have shape {shape}, not {list(x.shape)}")
    if x.layout != torch.strided:
        raise TypeError(f"`x` must be a dense tensor, not {x.layout}")
    if x.size(-2) > MAX_COUNT:
        raise ValueError(f"`x` may hold at most {MAX_COUNT} nodes, not {x.size(-2)}")
    if not x.is_floating_point():
        raise TypeError(f"`x` must be floating point, not {x.dtype}")


def check_channels(name: str, channels: int, expected: int) -> None:
    if channels != expected:
        raise ValueError(f"`{name}` has {channels} channels, but the layer expects {expected}")


def check_threshold(threshold: float) -> float:
    if threshold is None or not 0 <= threshold <= 1:
        raise ValueError(f"`threshold` must be between 0 and 1, not {threshold}")
    return float(threshold)


def check_positive(name: str, value: int | None) -> None:
    if value is not None and not (value >= 1 and value == int(value)):
        raise ValueError(f"`{name}` must be a positive integer, not {value}")


def check_size(name: str, value: float | None) -> None:
    if value is not None and not value > 0:
        raise ValueError(f"`{name}` must be positive, not {value}")


def as_ids(name: str, ids: Tensor, device: torch.device, num_nodes: int | None = None) -> Tensor:
    """Integers as int64. With `num_nodes`, there must be one for each node."""
    check_tensor(name, ids, device)
    if (ids.is_floating_point() or ids.is_complex()) and ids.numel():
        raise TypeError(f"`{name}` must hold integers, not {ids.dtype}")
    if num_nodes is not None and ids.shape != (num_nodes,):
        raise ValueError(
            f"`{name}` must have shape [{num_nodes}], one per node, not {list(ids.shape)}"
        )
    return ids.long()


def widen(tensor: Tensor) -> Tensor:
    """The tensor in float32, or in float64 if it already is."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def full_precision(tensor: Tensor) -> AbstractContextManager[object]:
    """A context with no autocast on the tensor's device."""
    device = tensor.device.type
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )
