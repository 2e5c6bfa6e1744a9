"""Swap each pooling layer into the same models, and compare them on the same seeds or folds.

    python -m benchmarks.drop_in --data FOLDER_WITH_TU_AND_PLANETOID

k-MIS and Graclus need torch-geometric-pool, torch-scatter and torch-cluster. Finished runs are
kept in `--out`, so the command resumes.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import sem

from benchmarks.drop_in import cora, graphs, pixels
from benchmarks.drop_in.layers import POOLS
from benchmarks.drop_in.training import Result


class Task(NamedTuple):
    run: Callable[..., Result]
    repeats: int
    settings: Sequence[dict[str, float]] = ({},)
    """Each method takes the one that is best on the first repeat's validation data."""


TASKS = {
    "Cora": Task(cora.run, 10),
    **{
        f"{name}-{net.__name__}": Task(partial(graphs.run, name, net), graphs.FOLDS)
        for name in ("PROTEINS", "NCI1")
        for net in (graphs.SumNet, graphs.MeanNet)
    },
    "Pixels": Task(partial(pixels.run, False), 5, pixels.SETTINGS),
    "Misleading": Task(partial(pixels.run, True), 5, pixels.SETTINGS),
}


def measure(task: str, method: str, args: argparse.Namespace) -> tuple[np.ndarray, str]:
    """The columns of `Result` in percent, with a value for each repeat, and the chosen setting."""
    run, repeats, settings = TASKS[task]

    def result(repeat: int, setting: dict[str, float]) -> Result:
        file = args.out / f"{'-'.join(map(str, [task, method, repeat, *setting.values()]))}.json"
        if not file.exists():
            file.write_text(json.dumps(run(args.data, POOLS[method], repeat, **setting)))
        return Result(*json.loads(file.read_text()))

    best = max(settings, key=lambda setting: result(0, setting).validation)
    columns = 100 * np.array([result(repeat, best) for repeat in range(repeats)]).T
    return columns, ", ".join(f"{name} {value}" for name, value in best.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--methods", nargs="+", default=list(POOLS), choices=POOLS)
    parser.add_argument("--out", type=Path, default=Path("results/drop_in"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    print(f"| Task | Pooling | Validation | Test | Minus {args.methods[0]} | Kept | Setting |")
    print("|---|---|---|---|---|---|---|")
    for task in args.tasks:
        first = None
        for method in args.methods:
            (validation, test, kept), setting = measure(task, method, args)
            first = test if first is None else first
            print(
                f"| {task} | {method} | {validation.mean():.1f} "
                f"| {test.mean():.1f} ± {sem(test):.1f} "
                f"| {(test - first).mean():+.1f} ± {sem(test - first):.1f} "
                f"| {kept.mean():.0f}% | {setting} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
