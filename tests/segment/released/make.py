"""Write the files of this folder, and what the release scores with them.

    git worktree add ../released 3c0d337
    PYTHONPATH=../released python tests/segment/released/make.py

`test_migration.py` takes the same `score` of the same files.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import rand_score
from torch_geometric.data import Data

import pyg_merge
from pyg_merge import Segmenter, metrics
from pyg_merge.datasets.dead_leaves import dead_leaves
from pyg_merge.mesh import FaceGraph, MeshSegmenter

FOLDER = Path(__file__).parent
SCENES = runpy.run_path(str(FOLDER.parents[1] / "scenes.py"))
CHANNELS = {"channels": 5, "backbone": 2, "encoder": 2}


def scene(name, seed):
    return (
        dead_leaves(128, 128, seed) if name == "colour" else SCENES["cells"](seed, CHANNELS[name])
    )


def mesh(seed):
    pos, face, y = SCENES["peanut"](seed, 200)
    return FaceGraph()(Data(pos=torch.tensor(pos), face=torch.tensor(face).T, y=y))


def encoder():
    return torch.nn.Conv2d(2, 6, 3, stride=4, padding=1)


def load(name):
    if name == "mesh":
        model = MeshSegmenter(16, 1, num_patches=50)
        model.load_state_dict(torch.load(FOLDER / "mesh.pt"))
        return model
    return Segmenter.load(FOLDER / f"{name}.safetensors", encoder() if name == "encoder" else None)


def score(name, model):
    seeds = range(10_000, 10_064 if name == "encoder" else 10_016)  # that model is erratic
    if name == "mesh":
        return np.mean([rand_score(g.y, model(g).cut()) for g in map(mesh, seeds)])
    scenes = [scene(name, seed) for seed in seeds]
    return np.mean([metrics.covering(model.segment(image), y) for image, y in scenes])


def main():
    import timm

    create = timm.create_model  # this small network keeps its random weights
    timm.create_model = lambda name, pretrained=False, **options: create(name, **options)
    torch.manual_seed(0)
    built_in = Path(pyg_merge.__file__).parent / "image/default.safetensors"
    shutil.copy(built_in, FOLDER / "colour.safetensors")
    for name, extra in (("channels", None), ("backbone", "test_resnet"), ("encoder", encoder())):
        images, labels = zip(*(scene(name, seed) for seed in range(30)), strict=True)
        segmenter = Segmenter(extra).fit(images, labels, steps=200)
        segmenter.model.scorer.learned.fill_(name != "encoder")  # as if it was interrupted
        segmenter.save(FOLDER / f"{name}.safetensors")
    model = MeshSegmenter(16, 1, num_patches=50)
    model.fit([mesh(seed) for seed in range(10)], steps=200, lr=0.02)
    torch.save(model.state_dict(), FOLDER / "mesh.pt")
    scores = {name: round(score(name, load(name)), 3) for name in ("colour", *CHANNELS, "mesh")}
    (FOLDER / "scores.json").write_text(json.dumps(scores) + "\n")


if __name__ == "__main__":
    main()
