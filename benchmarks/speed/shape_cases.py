"""Clouds, meshes and plain graphs, from the input to its segments, features included."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch
import trimesh
from torch_geometric.data import Data

from benchmarks.points.data import read_aerial, read_arrays
from benchmarks.points.peers import (
    Settings,
    Solver,
    cut_pursuit,
    graph_components,
    problem_of,
    reach_count,
)
from benchmarks.points.superpoints import SIZE
from benchmarks.speed import commands
from benchmarks.speed.measure import Case
from pyg_merge import GraphSegmenter
from pyg_merge.datasets import Voronoi
from pyg_merge.mesh import FaceGraph, MeshFile, MeshSegmenter
from pyg_merge.points import PointGraph

SETTINGS = {"usual": Settings(), "cheap": Settings(shape_neighbors=12, neighbors=5)}


def ours(model: GraphSegmenter, cloud: Data) -> None:
    model.segment(PointGraph()(cloud), num_segments=len(cloud.pos) // SIZE)


def theirs(solver: Solver, cloud: Data, settings: Settings, strength: float) -> None:
    solver(problem_of(cloud, settings), strength, 1)


def side_by_side(tile: Data, count: int) -> Data:
    copies = -(-count // len(tile.pos))
    side, extent = round(copies**0.5), tile.pos.amax(0) - tile.pos.amin(0)
    places = torch.tensor([[copy // side, copy % side, 0] for copy in range(copies)]) * extent
    pos, x = (tile.pos + places[:, None]).flatten(0, 1), tile.x.repeat(copies, 1)
    return Data(pos=pos[:count], x=x[:count])


def clouds(args: Namespace) -> Iterator[Case]:
    """The search for the strength that gives the peers our count is not timed."""
    file = min(args.data.glob("Points/aerial/*.laz"))
    room, tile = read_arrays(args.data / "Points/room/room.npz"), read_aerial(file)
    for name, cloud in (("room", room), ("aerial tile", tile)):
        peers, count = {}, len(cloud.pos)
        for solver, kind in ((cut_pursuit, "cheap"), *((graph_components, k) for k in SETTINGS)):
            strength = reach_count(solver, problem_of(cloud, SETTINGS[kind]), 1, count // SIZE)[1]
            title = f"{solver.__name__.replace('_', ' ')}, {kind} features"
            peers[title] = partial(theirs, solver, cloud, SETTINGS[kind], strength)
        trained = GraphSegmenter().fit(PointGraph()(cloud), steps=100, progress=False)
        models = {"untrained": GraphSegmenter(), "trained": trained}
        for kind, model in models.items():
            title = f"Superpoints, {kind}, {name} of {count:,} points"
            yield Case(title, partial(ours, model, cloud), peers, count=count)
    large = side_by_side(tile, count := 10 * args.side**2)
    for kind, model in models.items():
        title = f"Superpoints, {kind}, aerial tiles of {count:,} points"
        yield Case(title, partial(ours, model, large), {}, count=count)
    with tempfile.TemporaryDirectory() as folder:
        title = "pyg-merge segment, the aerial tile's LAZ file"
        yield Case(title, commands.segment(folder, file), {}, len(tile.pos))


def meshes(args: Namespace) -> Iterator[Case]:
    file = min(args.data.glob("PrincetonMeshSeg/off/*.off"))
    small = MeshFile(file).data()
    pos, face = small.pos.numpy(), small.face.T.numpy()
    for _ in range(args.side // 341):
        pos, face = trimesh.remesh.subdivide(pos, face)
    large = Data(pos=torch.from_numpy(pos), face=torch.from_numpy(face.T.copy()))
    for mesh in (small, large):

        def work(mesh: Data = mesh) -> None:
            MeshSegmenter().segment(FaceGraph()(mesh))

        count = mesh.face.size(1)
        yield Case(f"MeshSegmenter.segment, untrained, {count:,} faces", work, {}, count=count)
    with tempfile.TemporaryDirectory() as folder:
        title = "pyg-merge segment, the smaller mesh's OFF file"
        yield Case(title, commands.segment(folder, file), {})


def plain_graphs(args: Namespace) -> Iterator[Case]:
    model = GraphSegmenter().fit(list(Voronoi(8, 32, seed=0)), steps=100, progress=False)
    for side in (args.side // 16, args.side):
        work = partial(model.segment, Voronoi(1, side, seed=1, max_cells=100)[0])
        yield Case(f"GraphSegmenter.segment, {side}² grid", work, {}, count=side**2)
