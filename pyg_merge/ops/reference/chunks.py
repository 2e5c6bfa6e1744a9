"""Bounds on the temporaries of the reference forms."""

import torch


def chunks(count: int, width: int, device: torch.device) -> list[slice]:
    """Split `count` rows of `width` values into slices that fit a CPU's cache or fill a GPU."""
    rows = max((1 << 19 if device.type == "cpu" else 1 << 26) // max(width, 1), 1)
    return [slice(start, start + rows) for start in range(0, count, rows)]
