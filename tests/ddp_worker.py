"""One rank of the DistributedDataParallel test. At first, rank 1 has no edges at all."""

import sys
from pathlib import Path

import torch
import torch.distributed as distributed

from pyg_merge import MergePooling, SparseSequential, merge_loss
from pyg_merge.datasets import Rectangles

distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
model = SparseSequential(torch.nn.Linear(32, 8), MergePooling(8, rounds=None))
rounds = []


def loss_at(module, step):
    data = Rectangles(3, size=4 + 8 * rank)[step]
    info = module(data.x, data.edge_index[:, : 0 if (rank, step) == (1, 0) else None]).info
    rounds.append(len(info._record.steps))
    return merge_loss(info, data.y)


own = torch.autograd.grad(loss_at(model, 0), list(model.parameters()))
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(3):
    optimizer.zero_grad()
    loss_at(parallel, step).backward()
    if step == 0:
        shared = [weight.grad.clone() for weight in model.parameters()]
    optimizer.step()
result = {"rounds": rounds, "own": own, "shared": shared, "weights": model.state_dict()}
torch.save(result, Path(sys.argv[1]) / f"{rank}.pt")
distributed.destroy_process_group()
