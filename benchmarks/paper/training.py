"""One training loop, and results on disk, so that an interrupted command goes on where it was."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch import Tensor
from torch.nn import Module
from tqdm import trange

BATCH_SIZE = 32
CHECKPOINT_STEPS = 200

Steps = Annotated[int, typer.Option(min=1, help="Training steps for each network.")]
Quick = Annotated[bool, typer.Option(help="Two steps on a few images, as a check.")]
Scores = dict[str, float]
Loss = Callable[[Tensor, float], Tensor]
"""Takes the indices of a batch of images and the share of training that is done."""


def train(
    model: Module, loss: Loss, num_images: int, steps: int, rate: float, seed: int, path: Path
) -> float:
    """Run Adam from the checkpoint at `path`, if there is one. Returns the CPU seconds in all."""
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    done, seconds = 0, 0.0
    if path.exists():
        weights, moments, done, seconds = torch.load(path)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    generator = torch.Generator().manual_seed(seed)
    epochs = range(-(-steps * BATCH_SIZE // num_images))
    order = torch.cat([torch.randperm(num_images, generator=generator) for _ in epochs])
    model.train()
    start = time.process_time() - seconds
    for step in trange(done, steps, desc=path.stem, leave=False, disable=None):
        optimizer.zero_grad()
        loss(order[step * BATCH_SIZE : (step + 1) * BATCH_SIZE], step / steps).backward()
        optimizer.step()
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
            seconds = time.process_time() - start
            state = model.state_dict(), optimizer.state_dict(), step + 1, seconds
            torch.save(state, _draft(path))
            _draft(path).replace(path)
    model.eval()
    return seconds


def remembered(path: Path, measure: Callable[[], Scores]) -> Scores:
    """The scores stored at `path`, which are measured first if they are not there."""
    if not path.exists():
        _draft(path).write_text(json.dumps(measure(), indent=1))
        _draft(path).replace(path)
    return json.loads(path.read_text())


def report(path: Path, header: list[str], rows: list[list[str]]) -> None:
    """Print a Markdown table, and write it to `path`."""
    text = "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    path.write_text(text, encoding="utf-8")
    print(text)


def _draft(path: Path) -> Path:
    """Files are written here and then renamed, so an interruption never leaves half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_suffix(".draft")
