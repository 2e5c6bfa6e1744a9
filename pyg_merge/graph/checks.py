"""Checks on user input. They run before any kernel reads it."""

import torch
from torch import Tensor


def require(condition: Tensor, message: str) -> None:
    """Raise a ValueError unless a one-element tensor is true. It also traces in `torch.compile`."""
    if torch.compiler.is_compiling():
        torch._assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def check_finite(name: str, tensor: Tensor) -> None:
    """Refuse NaN and infinity, in one pass and with no temporary."""
    if tensor.numel():
        low, high = tensor.detach().aminmax()
        require(low.isfinite() & high.isfinite(), f"`{name}` has NaN or infinite values")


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
