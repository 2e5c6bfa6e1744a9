"""A whole run, phase by phase."""

import copy
import math
import secrets
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..graph.checks import check_positive, check_threshold
from ..image.exports import check_extras, join_times, placed_table
from ..image.grid import Grid
from ..image.model import prepare
from ..image.opening import ROLES, open_grid
from ..image.placement import Placement
from ..image.segmenter import Segmenter
from ..image.sources import FileArray
from ..image.stack import Stack
from ..image.tables import Table, Tally
from ..image.tiling import TILE
from ..segment.model import Model
from ..segment.model_file import model_digest
from .cluster import DaskRunner, connect
from .cutting import Cut
from .layout import Layout
from .merging import merge
from .output import Output, boxes_of, tally_box
from .staging import as_name, digest, place_of, staged
from .tiles import cut_block, join_block
from .workspace import Workspace

_BLOCK = {2: 4096, 3: 384}


class Segmented(NamedTuple):
    """What `segment_blocks` has written."""

    labels: Any
    """The `zarr.Array`, whose axes are those of the input, in the order T, Z, Y, X."""
    table: Table | None
    """If it was asked for, the columns of `exports.region_table`."""


class Options(NamedTuple):
    """As in `segment_blocks`."""

    threshold: float | None
    min_size: int
    table: bool
    block_size: int | None
    work: str | Path | None
    device: str
    overwrite: bool
    progress: bool


def segment_blocks(
    segmenter: Segmenter,
    image: Any = None,
    *,
    out: str | Path,
    threshold: float | None = None,
    min_size: int = 1,
    table: bool = False,
    client: Any = None,
    workers: int | None = None,
    block_size: int | None = None,
    work: str | Path | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **inputs: Any,
) -> Segmented:
    """`Segmenter.segment` for an input of any size, with the same segments, written as OME-Zarr.

    The same call goes on from where an earlier one stopped. One with another `threshold` or
    `min_size` cuts the stored hierarchy again. It needs the `blockwise` extra.

    Args:
        segmenter: The model.
        image: The name of a Zarr, TIFF, HDF5 or NumPy file, or a Dask, Zarr, h5py or NumPy array.
        out: The Zarr folder to write, or the address of a remote store.
        threshold, min_size: As in `Segmenter.segment`.
        table: Also measure the segments.
        client: A Dask `Client`, or the address of a scheduler. The default is Dask's current one,
            or else this process alone.
        workers: Instead, start this many processes here. A script then needs a main guard.
        block_size: The side of a block in pixels, which is rounded up to whole tiles. It sets the
            memory of a worker, and does not change the result.
        work: The folder for the fragments and the hierarchy, which all workers must see. The
            default is hidden beside `out`.
        device: Where the workers run the network. The default is the segmenter's.
        overwrite: Replace a finished result.
        progress: Show a progress bar for each phase.
        inputs: As in `Segmenter.segment`, from `superpixels` on. Any array may be given as `image`
            may.
    """
    check_positive("workers", workers)
    given = {k: as_name(v) if k in ROLES else v for k, v in (inputs | {"image": image}).items()}
    grid, placement = open_grid(segmenter.config, True, **given)
    device = device or str(segmenter.device)
    options = Options(threshold, min_size, table, block_size, work, device, overwrite, progress)
    with connect(client, workers, processes=False) as client:
        return run_blocks(client, segmenter, grid, placement, out, options)


def run_blocks(
    client: Any,
    segmenter: Segmenter,
    grid: Grid,
    placement: Placement,
    out: str | Path,
    options: Options,
) -> Segmented:
    check_positive("min_size", options.min_size)
    check_positive("block_size", options.block_size)
    check_extras(None, placement, options.table, outlines=False)
    model = copy.deepcopy(segmenter._model_for(grid)).cpu().eval()
    threshold = (
        model.config.threshold if options.threshold is None else check_threshold(options.threshold)
    )
    address = str(out) if "://" in str(out) else Path(out).absolute()
    root = DaskRunner(client, _workspace(address, options.work, grid), options.progress)
    copies = {name: staged(root.under("inputs"), name, x) for name, x in grid.stacks.items()}
    stacks: dict[str, Any] = {name: stack for name, (stack, _) in copies.items()}
    grid, side = replace(grid, **stacks), options.block_size or _BLOCK[len(grid.shape)]
    key = digest(_identity(model, grid), [found for _, found in copies.values()])
    cut = digest(key, threshold, options.min_size)
    output = Output(address, digest(cut, placement), options.overwrite)
    runner = root.under(f"runs/{digest(key, side)}")
    for other in runner.work.path.parent.glob("*"):
        if other != runner.work.path:
            Workspace(other).remove()
    if not output.finished:
        frames, count = [], 0
        for time, frame in enumerate(grid.frames()):
            own = runner.under(str(time), f"Time {time}: " * (grid.lead.length("T") > 1))
            layout = _hierarchy(own, model, frame, side, options.device)
            tables = own.under(f"cuts/{cut}")
            if layout.blocks:
                step = Cut(layout, own.work, threshold, options.min_size, model.config.background)
                count = max(count, step.number(tables))
            frames.append((layout, own.work, tables.work))
        output.write(runner.under("writes"), frames, placement, count)
    labels, table = output.open(), None
    if options.table:
        runner = runner.under(f"tables/{secrets.token_hex(8)}")
        tallies = (
            _measure(runner.under(str(t)), x, labels, t, side) for t, x in enumerate(grid.frames())
        )
        table = join_times([placed_table(tally, placement) for tally in tallies])
        runner.work.remove()
    (root.work / "inputs").remove()
    return Segmented(labels, table)


def label_stack(labels: Any, time: int = 0) -> Stack:
    return Stack(labels, "".join(labels.metadata.dimension_names).upper(), time)


def _hierarchy(runner: DaskRunner, model: Model, grid: Grid, side: int, device: str) -> Layout:
    grid, work = prepare(model, grid, runner), runner.work
    layout = Layout(grid, math.ceil(side / grid.tile))
    if layout.blocks:
        runner.map("Fragments", partial(cut_block, layout, work, model, device), layout.blocks)
        edges = sum(runner.map("Seams", partial(join_block, layout, work), layout.blocks))
        (work / "tiles").remove()
        merge(runner, layout, model, edges)
    return layout


def _measure(runner: DaskRunner, grid: Grid, labels: Any, time: int, side: int) -> Tally:
    step = partial(tally_box, grid, label_stack(labels, time))
    return Tally.combine(runner.map("Measuring", step, boxes_of(grid, side, labels)))


def _identity(model: Model, grid: Grid) -> Sequence[Any]:
    """All that decides the hierarchy, but for the contents of the inputs."""
    stacks = {name: (x.axes, x.channel, x.data.shape) for name, x in grid.stacks.items()}
    settings = asdict(model.config) | {
        "threshold": model.config.working_pixels and model.config.threshold
    }
    return version("pyg-merge"), TILE, model_digest(model), settings, vars(grid) | stacks


def _workspace(out: str | Path, work: str | Path | None, grid: Grid) -> Workspace:
    """One for each result, or in a `work` folder for each input."""
    places = [
        place_of(x.data.location) for x in grid.stacks.values() if isinstance(x.data, FileArray)
    ]
    own = PurePosixPath(out.resolve() if isinstance(out, Path) else out)
    for place in map(PurePosixPath, places):
        if place.is_relative_to(own) or own.is_relative_to(place):
            raise ValueError(f"{out} is an input, and will not be replaced")
    if work is not None:
        return Workspace(Path(work).absolute() / f".{digest(places)}.work")
    if not isinstance(out, Path):
        raise ValueError("a remote `out` needs `work`, a folder that all the workers see")
    return Workspace(out.with_name(f".{out.stem}.work"))
