"""Learn to divide meshes into parts, by merging the nodes of their face graphs.

    python examples/mesh_segmentation.py [--mesh FILE [--parts N]]

It trains on generated creatures, each a body with limbs and a head, and segments new ones. With
`--mesh` it segments your file too. It needs the `examples` extra.
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from matplotlib import colormaps
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from skimage.measure import marching_cubes
from torch import Tensor
from torch_geometric.data import Data

from pyg_merge import metrics
from pyg_merge.mesh import FaceGraph, MeshFile, MeshSegmenter, write_mesh


def creature(rng: np.random.Generator, resolution: int) -> Data:
    """A smooth, stretched union of capsules. `y` has the nearest capsule of each face."""
    half = np.array([rng.uniform(0.2, 0.35), 0, 0])
    neck = half + np.array([0.25, 0, rng.uniform(0.1, 0.25)])
    capsules = [(-half, half, rng.uniform(0.13, 0.26)), (neck, neck + 0.02, rng.uniform(0.15, 0.2))]
    limbs = [[x, y, -0.7] for x in (-0.4, 0.4) for y in (-0.6, 0.6)] + [[-1, 0, 0.7], [0, 0, 1]]
    for direction in rng.permutation(limbs)[: rng.integers(3, 7)]:
        root = half * np.sign(direction[0])
        tip = root + rng.uniform(0.45, 0.6) * (direction + rng.uniform(-0.15, 0.15, 3))
        capsules.append((root, tip, rng.uniform(0.06, 0.12)))

    def distances(points: np.ndarray) -> np.ndarray:
        rows = []
        for start, end, radius in capsules:
            along = ((points - start) @ (end - start) / np.square(end - start).sum()).clip(0, 1)
            nearest = start + along[..., None] * (end - start)
            rows.append(np.linalg.norm(points - nearest, axis=-1) - radius)
        return np.stack(rows)

    axis, spacing = np.linspace(-1.2, 1.2, resolution, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    sharpness = 12 * 4 ** rng.random()
    pos, face, _, _ = marching_cubes(np.logaddexp.reduce(-sharpness * distances(grid)), 0)
    pos = pos * spacing + axis[0]
    y = distances(pos[face].mean(axis=1)).argmin(axis=0)
    pos *= rng.uniform(0.5, 1.5, 3)
    return Data(pos=torch.tensor(pos), face=torch.tensor(face.T.copy()), y=torch.tensor(y))


def paint(labels: Tensor) -> np.ndarray:
    rank = labels.bincount().argsort(descending=True).argsort()
    return colormaps["tab10"](rank[labels].numpy() % 10)[:, :3]


def draw(axes: Axes3D, mesh: Data, labels: Tensor, title: str) -> None:
    corners = mesh.pos[mesh.face.T].numpy()
    normal = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = np.abs(normal @ [0.3, -0.6, 0.74]) / np.linalg.norm(normal, axis=1).clip(min=1e-30)
    colours = paint(labels) * (0.5 + light[:, None] / 2)
    axes.add_collection3d(Poly3DCollection(corners, facecolors=colours, antialiased=False))
    axes.set_box_aspect(np.ptp(corners, axis=(0, 1)) + 1e-3 * np.ptp(corners), zoom=1.2)
    axes.set_axis_off()
    axes.set_title(title)


def main(
    mesh: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An OBJ, PLY, STL or OFF file.")
    ] = None,
    parts: Annotated[int | None, typer.Option(min=1, help="Cut it into this many parts.")] = None,
    quick: Annotated[bool, typer.Option(help="Train briefly, on a few coarse meshes.")] = False,
    device: Annotated[str, typer.Option(help="Where the model runs.")] = "cpu",
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("results"),
) -> None:
    """Train on generated meshes, segment unseen ones, and save a picture."""
    result_file = out / "mesh_segmentation.ply"
    if mesh is not None and mesh.resolve() == result_file.resolve():
        raise typer.BadParameter("the result would replace --mesh: choose another --out")
    torch.manual_seed(0)
    rng, to_graph = np.random.default_rng(0), FaceGraph()
    file = None if mesh is None else MeshFile(mesh)
    count, resolution, patches, steps = (4, 32, 200, 80) if quick else (24, 48, 400, 400)
    model = MeshSegmenter(num_patches=patches).to(device)
    model.fit([to_graph(creature(rng, resolution)) for _ in range(count)], steps)

    def segment(mesh: Data, num_segments: int | None = None) -> Tensor:
        hierarchy, min_size = model(to_graph(mesh)), 1 + mesh.face.size(1) // 200
        return hierarchy.cut(num_segments=num_segments, min_size=min_size).cpu()

    out.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(12, 6), layout="constrained")
    panels = figure.subplots(2, 3 if file is None else 4, subplot_kw={"projection": "3d"})
    for top, bottom in panels.T[:3]:
        unseen = creature(rng, resolution)
        labels = segment(unseen)
        error = 1 - metrics.compare(labels, unseen.y).pri
        result = f"{len(labels.unique())} parts, Rand error {error:.3f}"
        print(f"Unseen creature of {len(unseen.y.unique())} parts: {result}")
        draw(top, unseen, unseen.y, f"Target: {len(unseen.y.unique())} parts")
        draw(bottom, unseen, labels, result)
    if file is None:
        write_mesh(result_file, unseen, labels)
    else:
        labels = segment(own := file.data(), parts)
        draw(panels[0, 3], own, torch.zeros_like(labels), "Your mesh")
        draw(panels[1, 3], own, labels, f"{len(labels.unique())} parts")
        file.write(result_file, labels)
    print(f"Saved the part of each face in {result_file}")
    figure.savefig(out / "mesh_segmentation.png", dpi=100)
    print(f"Saved {out / 'mesh_segmentation.png'}")


if __name__ == "__main__":
    typer.run(main)
