"""Train dense on 8×8 images, convert, and segment a 1024×1024 image sparsely.

    python examples/image_segmentation.py
    python examples/image_segmentation.py --image photo.jpg

A photograph is segmented by the package's default model, which learned on generated colour images.
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, ReLU
from torch_geometric.data import Batch
from tqdm import trange

from pyg_merge import (
    DenseMergeConv,
    MergeSequential,
    Segmenter,
    equality_loss,
    graph_to_image,
    partition_score,
    to_sparse,
)
from pyg_merge.datasets import Rectangles
from pyg_merge.image.files import draw_boundaries, read_image

CONVERSIONS = {'linkage="all"': {"linkage": "all"}, "Default": {}}


def train(steps: int, device: str) -> MergeSequential:
    x, adj, y = (t.to(device) for t in Rectangles(min(4 * steps, 8192)).dense())
    model = MergeSequential(Linear(32, 32), ReLU(), BatchNorm1d(32), DenseMergeConv(32)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in trange(steps, desc="Training on 8×8"):
        batch = torch.randint(len(x), (32,))
        optimizer.zero_grad()
        equality_loss(model(x[batch], adj).eq, y[batch], adj).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def compare_conversions(
    model: MergeSequential, side: int, count: int, device: str
) -> dict[str, np.ndarray]:
    """Print each conversion's scores, and return pictures of the large image and its segments."""
    test = Batch.from_data_list(list(Rectangles(count, seed=2))).to(device)
    large = Rectangles(1, side, seed=3, num_rectangles=200, max_side=side // 4)[0].to(device)
    pictures = {f"{side}×{side} input": as_colours(large.x, side), "Target": paint(large.y, side)}
    for name, settings in CONVERSIONS.items():
        sparse = to_sparse(model, **settings)
        small_ari, large_ari = partition_score(sparse, test), partition_score(sparse, large)
        start = time.perf_counter()
        labels = sparse(large.x, large.edge_index).info.labels.cpu()
        seconds = time.perf_counter() - start
        print(
            f"{name}: ARI {small_ari:.3f} on {count} unseen 8×8 images, "
            f"{large_ari:.3f} on {side}×{side} in {seconds:.2f} s"
        )
        pictures[f"{name}: ARI {large_ari:.3f}"] = paint(labels, side)
    return pictures


@torch.no_grad()
def dense_pictures(model: MergeSequential, device: str) -> dict[str, np.ndarray]:
    """The panels of the paper's figure 2, for one unseen image."""
    x, adj, y = (t.to(device) for t in Rectangles(1, seed=2).dense())
    features = torch.nn.Sequential(*model.layers[:3])(x[0])
    state, target_eq = model(x, adj), (y[0, :, None] == y[0]).float()
    return {
        "8×8 input features": as_colours(features, 8),
        "Target A": (target_eq @ adj @ target_eq).clamp(max=1).cpu().numpy(),
        "Target E": target_eq.cpu().numpy(),
        "Merged features": as_colours(state.x[0], 8, like=features),
        "Predicted A": state.adj[0].cpu().numpy(),
        "Predicted E": state.eq[0].cpu().numpy(),
    }


def as_colours(x: Tensor, side: int, like: Tensor | None = None) -> np.ndarray:
    """Features as red, green and blue, along the three main directions of `like` or their own."""
    like = x if like is None else like
    variance, directions = torch.linalg.eigh(like.T.cov())
    colours = (x - like.mean(0)) @ directions[:, -3:] / variance[-3:].sqrt()
    return graph_to_image(colours.sigmoid(), (side, side)).cpu().numpy()


def paint(labels: Tensor, side: int) -> np.ndarray:
    palette = colormaps["turbo"](np.random.default_rng(0).random(int(labels.max()) + 1))
    return graph_to_image(torch.from_numpy(palette), (side, side), labels.cpu()).numpy()


def segment_photograph(file: Path, device: str) -> dict[str, np.ndarray]:
    image, segmenter = read_image(file), Segmenter.load(device=device)
    start = time.perf_counter()
    hierarchy = segmenter.hierarchy(image)
    cuts = hierarchy.cut(), hierarchy.cut(num_segments=300)
    print(f"Segmented {image.shape[1]}×{image.shape[0]} in {time.perf_counter() - start:.2f} s")
    return {f"{cut.max()} segments": draw_boundaries(image, cut) for cut in cuts}


def save(pictures: dict[str, np.ndarray], layout: list[list[int]], out: Path) -> None:
    figure = Figure((3 * len(layout[0]), 3.2 * len(layout)), layout="constrained")
    axes = figure.subplot_mosaic(layout)
    for place, (title, picture) in enumerate(pictures.items()):
        axes[place].imshow(picture, cmap="gray", vmin=0, vmax=1)
        axes[place].set(title=title, xticks=[], yticks=[])
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=110)
    print(f"Saved {out}")


def main(
    image: Annotated[
        Path | None, typer.Option(exists=True, help="A photograph to segment.")
    ] = None,
    device: str = "cpu",
    out: Path = Path("results/image_segmentation.png"),
    quick: Annotated[bool, typer.Option(help="A short, small run.")] = False,
) -> None:
    if image is not None:
        return save(segment_photograph(image, device), [[0, 0, 1, 1]] * 2, out)
    torch.manual_seed(0)
    model = train(50 if quick else 4000, device)
    pictures = compare_conversions(model, *((64, 8) if quick else (1024, 512)), device)
    return save(dense_pictures(model, device) | pictures, [[0, 1, 2, 6, 7], [3, 4, 5, 8, 9]], out)


if __name__ == "__main__":
    typer.run(main)
