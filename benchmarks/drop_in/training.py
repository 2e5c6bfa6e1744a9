"""What the tasks have in common."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch


class Result(NamedTuple):
    validation: float
    test: float
    kept: float
    """The share of the test nodes that is left after the last pooling."""


def train(
    model: nn.Module,
    batches: Iterable[Batch],
    optimizer: torch.optim.Optimizer,
    schedule: torch.optim.lr_scheduler.LRScheduler,
) -> None:
    model.train()
    for data in batches:
        optimizer.zero_grad()
        cross_entropy(model(data)[0], data.y).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def evaluate(model: nn.Module, batches: list[Batch]) -> tuple[float, float]:
    """The accuracy and the share of nodes kept. The model returns its logits and that count."""
    logits, left = zip(*map(model.eval(), batches), strict=True)
    right = torch.cat(logits).argmax(1) == torch.cat([data.y for data in batches])
    return right.float().mean().item(), sum(left) / sum(data.num_nodes for data in batches)
