"""The paper's table 1: eleven networks, as published and with our defaults.

    python -m benchmarks.paper.table [--steps 1500] [--quick]

Run it again to resume; delete its folder under `--out` to start afresh. Every threshold is chosen
on the validation images and every score comes from the test images. Each row has its own seed.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer
from torch import Tensor

from pyg_merge import MergeSequential, equality_loss, paper_loss, to_sparse
from pyg_merge.datasets.synthetic import Rectangles

from .models import build
from .scoring import THRESHOLDS, best_threshold, components, identical_rows, mean_ari
from .splits import ADJ, Images, Splits, make_splits
from .training import Quick, Scores, Steps, remembered, report, train

PUBLISHED = {
    "MMM": 0.559,
    "MAM": 0.524,
    "AAM": 0.234,
    "AM": 0.230,
    "M": 0.230,
    "AMA": 0.229,
    "MA": 0.229,
    "AMM": 0.189,
    "MMA": 0.161,
    "MM": 0.157,
    "MAA": 0.144,
}
LEARNING_RATE = 1e-3

Mode = Literal["exact", "paper"]
Labeller = Callable[[Images], Callable[[float], Tensor]]
"""Given images, it returns the function from a threshold to their labels."""

# For each mode and noise, the label rules that the table shows.
COLUMNS: dict[tuple[Mode, float], tuple[str, ...]] = {
    ("paper", 0.2): ("identical rows", "components"),
    ("exact", 0.2): ("components", "converted"),
    ("exact", 1.0): ("components", "converted"),
}


def evaluate(
    rule: str, labeller: Labeller, splits: Splits, thresholds: Sequence[float] = THRESHOLDS
) -> Scores:
    """The test ARI at the threshold that is best on the validation images."""
    labels = labeller(splits.validation)
    threshold = best_threshold(lambda t: mean_ari(labels(t), splits.validation.y), thresholds)
    ari = mean_ari(labeller(splits.test)(threshold), splits.test.y)
    return {rule: ari, f"{rule} threshold": threshold}


def labellers(model: MergeSequential) -> dict[str, Labeller]:
    def converted(images: Images, threshold: float) -> Tensor:
        graphs = images.graphs
        info = to_sparse(model, threshold)(graphs.x, graphs.edge_index, graphs.batch).info
        return info.labels.view_as(images.y)

    return {
        "components": lambda images: partial(components, model(images.x, ADJ).eq),
        "identical rows": lambda images: partial(identical_rows, model(images.x, ADJ).eq),
        "converted": lambda images: partial(converted, images),
    }


def run(layers: str, mode: Mode, splits: Splits, steps: int, seed: int, path: Path) -> Scores:
    """Train one network, and score it by every label rule that its mode is shown with."""
    torch.manual_seed(seed)
    model = build(layers, mode)

    def loss(batch: Tensor, progress: float) -> Tensor:
        states, y = model.trace(splits.train.x[batch], ADJ), splits.train.y[batch]
        if mode == "paper":
            return paper_loss(states[-1].eq, states[-1].adj, y, ADJ)
        return torch.stack([equality_loss(state.eq, y, ADJ) for state in states]).mean()

    scores = {"seconds": train(model, loss, len(splits.train.x), steps, LEARNING_RATE, seed, path)}
    with torch.no_grad():
        for rule in COLUMNS[mode, 0.2]:
            scores |= evaluate(rule, labellers(model)[rule], splits)
    return scores


def baseline(splits: Splits) -> Scores:
    """No learning: the components of the neighbours whose features are closer than a threshold."""

    def closeness(images: Images) -> Tensor:
        return ADJ / (1 + torch.cdist(images.x, images.x))

    on_edges = closeness(splits.validation)[:, ADJ.triu(1) > 0]
    thresholds = on_edges.quantile(torch.linspace(0, 1, 101)).tolist()
    return evaluate(
        "components", lambda images: partial(components, closeness(images)), splits, thresholds
    )


def main(
    steps: Steps = 1500,
    seed: int = 0,
    quick: Quick = False,
    only: Annotated[list[str] | None, typer.Option(help="Just this row, such as MAM.")] = None,
    out: Path = Path("results/paper"),
) -> None:
    """Train the paper's networks and print their adjusted Rand index."""
    if unknown := set(only or ()) - set(PUBLISHED):
        raise typer.BadParameter(f"{sorted(unknown)} is not among {', '.join(PUBLISHED)}")
    steps = 2 if quick else steps
    folder = out / f"table-{'quick' if quick else steps}-seed-{seed}"
    splits = cache(lambda noise: make_splits(Rectangles, noise, quick))

    def trained(layers: str, mode: Mode, noise: float) -> Scores:
        name = f"{layers}-{mode}-{noise}"
        own_seed = seed * len(PUBLISHED) + list(PUBLISHED).index(layers)
        return remembered(
            folder / f"{name}.json",
            lambda: run(layers, mode, splits(noise), steps, own_seed, folder / f"{name}.pt"),
        )

    def unlearned(noise: float) -> Scores:
        return remembered(folder / f"baseline-{noise}.json", lambda: baseline(splits(noise)))

    columns = [(mode, noise, rule) for (mode, noise), rules in COLUMNS.items() for rule in rules]
    rows, seconds = [], 0.0
    for layers in only or PUBLISHED:
        scores = {setting: trained(layers, *setting) for setting in COLUMNS}
        seconds += sum(score["seconds"] for score in scores.values())
        figures = [PUBLISHED[layers], *(scores[mode, noise][rule] for mode, noise, rule in columns)]
        rows.append([layers, *(f"{figure:.3f}" for figure in figures)])
    cells = (f"{unlearned(n)[rule]:.3f}" if rule == "components" else "" for _, n, rule in columns)
    rows.append(["No learning", "", *cells])
    header = ["Layers", "Published", *(f"{mode}, σ = {n:g}, {rule}" for mode, n, rule in columns)]
    report(folder / "table.md", header, rows)
    print(f"Training took {seconds:.0f} CPU seconds.")


if __name__ == "__main__":
    typer.run(main)
