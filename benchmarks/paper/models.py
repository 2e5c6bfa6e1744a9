"""The paper's networks, named by their layers: M for MERGE and A for AGGREGATE."""

from typing import Literal

from torch.nn import BatchNorm1d, Linear, Module, ReLU

from pyg_merge import DenseMergeConv, DenseSAGEAggregate, MergeSequential

CHANNELS = 32


def build(layers: str, coalesce: Literal["exact", "paper"] = "exact") -> MergeSequential:
    """Linear and ReLU, then `layers`, with BatchNorm after the ReLU and after each AGGREGATE."""
    stack: list[Module] = [Linear(CHANNELS, CHANNELS), ReLU(), BatchNorm1d(CHANNELS)]
    for layer in layers:
        if layer == "M":
            stack.append(DenseMergeConv(CHANNELS, coalesce=coalesce))
        else:
            stack += [DenseSAGEAggregate(CHANNELS, CHANNELS), BatchNorm1d(CHANNELS)]
    return MergeSequential(*stack)
