"""Refusing a dense batch that cannot fit, before anything is allocated for it."""

import torch
from torch import Tensor

from .room import room_on

MAX_NODES = 2**15 - 1
"""The most nodes in one dense graph: kernels count its entries in 32 bits."""


def check_memory(name: str, tensor: Tensor, matrices: int = 12) -> None:
    """Refuse a tensor [B, N, ...] unless that many [B, N, N] matrices fit on its device.

    The default is the peak of one layer, counted in float32 matrices.
    """
    batch, nodes = tensor.shape[:2]
    # float64 takes the plain-PyTorch kernels, which also hold int64 indices.
    needed = matrices * (11 if tensor.dtype == torch.float64 else 4) * batch * nodes * nodes
    advice = "Use MergePooling, or convert the model with to_sparse"
    if nodes > MAX_NODES:
        raise ValueError(
            f"`{name}` has {nodes} nodes in a graph, but dense layers take at most {MAX_NODES} "
            f"nodes. {advice}"
        )
    if needed > (limit := _room(tensor.device)):
        raise ValueError(
            f"`{name}` is too large for dense layers: matrices of shape {[batch, nodes, nodes]} "
            f"need about {needed / 2**30:.1f} GiB, and there is room for {limit / 2**30:.1f} GiB. "
            f"{advice}"
        )


@torch.compiler.assume_constant_result
def _room(device: torch.device) -> int:
    return room_on(device)
