"""The test of AGGREGATE that the paper lacks: networks that learn from each pixel's class alone.

    python -m benchmarks.paper.per_node [--steps 1000] [--quick]

The images are Voronoi cells with σ = 2. Each network ends in a linear head, trains in dense form,
and is then converted. It resumes as `table` does.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
import typer
from torch import Tensor
from torch.nn import Linear
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch

from pyg_merge import (
    MergeSequential,
    SparseSequential,
    binary_loss,
    equality_loss,
    task_merge_loss,
    to_sparse,
)
from pyg_merge.datasets.synthetic import Voronoi

from .models import CHANNELS, build
from .scoring import best_threshold
from .splits import ADJ, Images, Splits, make_splits
from .training import BATCH_SIZE, Quick, Scores, Steps, remembered, report, train

CLASSES = 32
NOISE = 2.0
LEARNING_RATE = 5e-3
ROUNDS = 4

Extra = Callable[[Tensor, Tensor, float], Tensor]
"""A further loss, from the merge's `eq`, the classes and the share of training that is done."""

EXTRAS: dict[str, Extra] = {
    "binary_loss": lambda eq, classes, done: 10 * binary_loss(eq, progress=max(0, 2 * done - 1)),
    "equality_loss": lambda eq, classes, done: equality_loss(eq, classes, ADJ),
}


class Recipe(NamedTuple):
    layers: str
    """At most one MERGE, which comes last."""
    extra: str = ""
    fine_tune: bool = False

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.layers or "linear", self.extra]))


RECIPES = (
    Recipe(""),
    Recipe("A"),
    Recipe("AA"),
    Recipe("M"),
    Recipe("M", "binary_loss"),
    Recipe("M", "equality_loss"),
    Recipe("M", fine_tune=True),
    Recipe("AM"),
    Recipe("AM", "equality_loss"),
    Recipe("AM", fine_tune=True),
)


def dense_loss(
    body: MergeSequential, head: Linear, extra: str, images: Images, batch: Tensor, done: float
) -> Tensor:
    x, _, eq = body(images.x[batch], ADJ)
    classes = images.classes[batch]
    loss = cross_entropy(head(x).mT, classes)
    return loss + EXTRAS[extra](eq, classes, done) if extra else loss


def sparse_loss(
    model: SparseSequential, images: Images, edge_index: Tensor, batch: Tensor, done: float
) -> Tensor:
    *encoder, pool, head = model
    classes = images.classes[batch].flatten()
    h = SparseSequential(*encoder)(images.x[batch].flatten(0, 1), edge_index).x
    x, _, _, info = pool(h, edge_index)
    return cross_entropy(head(x)[info.labels], classes) + task_merge_loss(info, h, classes, head)


@torch.no_grad()
def sparse_scores(model: SparseSequential, images: Images) -> Scores:
    graphs = images.graphs
    logits, _, _, info = model(graphs.x, graphs.edge_index, graphs.batch)
    right = logits.argmax(1)[info.labels] == graphs.classes
    return {"converted": right.float().mean().item(), "nodes": len(logits) / len(images.x)}


def run(recipe: Recipe, splits: Splits, steps: int, seed: int, folder: Path) -> Scores:
    """The test accuracy before and after conversion, and the nodes that are left per image."""
    torch.manual_seed(seed)
    body, head = build(recipe.layers), Linear(CHANNELS, CLASSES)
    model = MergeSequential(body, head)
    schedule = len(splits.train.x), steps, LEARNING_RATE, seed
    loss = partial(dense_loss, body, head, recipe.extra, splits.train)
    train(model, loss, *schedule, folder / f"{recipe.name}.pt")
    with torch.no_grad():
        right = model(splits.test.x, ADJ).x.argmax(2) == splits.test.classes
    if recipe.fine_tune:
        threshold = 0.5
        sparse = to_sparse(model, threshold, linkage="best", rounds=ROUNDS)
        edge_index = Batch.from_data_list(splits.train.graphs[:BATCH_SIZE]).edge_index
        tuning = partial(sparse_loss, sparse, splits.train, edge_index)
        train(sparse, tuning, *schedule, folder / f"{recipe.name}-sparse.pt")
    else:
        threshold = best_threshold(
            lambda t: sparse_scores(to_sparse(model, t, "all"), splits.validation)["converted"]
        )
        sparse = to_sparse(model, threshold, "all")
    scores = {"dense": right.float().mean().item(), "threshold": threshold}
    return scores | sparse_scores(sparse, splits.test)


def main(
    steps: Steps = 1000, seed: int = 0, quick: Quick = False, out: Path = Path("results/paper")
) -> None:
    """Train networks on per-node classes, and print their accuracy before and after conversion."""
    steps = 2 if quick else steps
    folder = out / f"per-node-{'quick' if quick else steps}-seed-{seed}"
    splits = cache(lambda: make_splits(Voronoi, NOISE, quick))

    def row(recipe: Recipe) -> list[str]:
        name = recipe.name + "-fine-tuned" * recipe.fine_tune
        scores = remembered(
            folder / f"{name}.json", lambda: run(recipe, splits(), steps, seed, folder)
        )
        return [name, *(f"{scores[key]:.3f}" for key in ("dense", "converted", "nodes"))]

    header = ["Recipe", "Dense", "Converted", "Nodes left"]
    report(folder / "table.md", header, [row(recipe) for recipe in RECIPES])


if __name__ == "__main__":
    typer.run(main)
