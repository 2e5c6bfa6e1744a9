"""`pyg-merge segment`."""

from contextlib import ExitStack
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from . import options, shapes
from .grids import GridOptions
from .options import CutOptions, fatal_errors, file_errors, load_segmenter


class Format(str, Enum):
    png = "png"
    tif = "tif"
    npy = "npy"
    h5 = "h5"
    zarr = "zarr"


def segment(
    context: typer.Context,
    *,
    out: Annotated[Path, Option(file_okay=False, metavar="DIR", help="Where to write results.")],
    images: Annotated[
        list[str] | None,
        Argument(help="Images, volumes, clouds, meshes, or folders of them.", show_default=False),
    ] = None,
    model: options.ModelFile = None,
    cut: CutOptions,
    inputs: GridOptions,
    fields: options.Fields = None,
    kind: Annotated[
        Format | None,
        Option("--format", help="Default: the input's, or png for a picture with no pixel size."),
    ] = None,
    overlay: Annotated[
        bool, Option("--overlay", help="Also draw the outlines, in <stem>.overlay.png.")
    ] = False,
    table: Annotated[
        bool, Option("--table", help="Also list the segments, in <stem>.csv.")
    ] = False,
    outlines: Annotated[bool, Option("--outlines", help="Also write <stem>.geojson.")] = False,
    graph: Annotated[
        bool, Option("--graph", help="Also save their adjacency as a PyG Data, in <stem>.pt.")
    ] = False,
    save_boundaries: Annotated[
        bool, Option("--save-boundaries", help="Also write <stem>.boundaries.<format>.")
    ] = False,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Segment in blocks, on N processes here.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Segment in blocks, on this Dask cluster.")
    ] = None,
    block_size: Annotated[
        int | None, Option(min=1, metavar="PIXELS", help="Segment in blocks of about this side.")
    ] = None,
    work: Annotated[
        Path | None,
        Option(file_okay=False, metavar="DIR", help="For the blocks' files. Default: --out."),
    ] = None,
    full_resolution: options.FullResolution = False,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Segment each input into <stem>.<format>, numbered from 1. 0 is background or no data."""
    if not images and inputs.boundaries is None:
        raise typer.BadParameter("give images, or --boundaries")
    if workers and scheduler:
        raise typer.BadParameter("give --workers or --scheduler, not both")
    in_blocks = bool(workers or scheduler or block_size or work)

    from tqdm import tqdm

    from ..image.folders import Destinations, list_files
    from ..image.sources import Location
    from .kinds import shape_files
    from .results import Blocks, Wanted, grid_results

    failures: list[object] = []
    sources, surfaces = [], []
    for name in images or ():
        with file_errors(name, failures):
            surfaces += (found := shape_files(name, model, fields is not None))
            sources += [] if found else list_files(name)
    with fatal_errors():
        cases = inputs.cases(list(dict.fromkeys(sources)) if images else None)
        files = [*map(Location, surfaces), *(file for case in cases for file in case.all_files())]
        destinations = Destinations([*files, Location.of(model)] if model else files, overwrite)
        if sources or not surfaces:
            segmenter = load_segmenter(model, "cpu" if scheduler else device, full_resolution)
    if surfaces:
        options.refuse_for_shapes(context, *asdict(cut), "overlay")
        names = options.field_names(fields)
        cutter = shapes.Cutter(model, **asdict(cut), fields=names, device=device)
    for source in tqdm(dict.fromkeys(surfaces), "Segmenting", disable=quiet or not surfaces):
        with file_errors(source, failures):
            targets = [out / f"{source.stem}{x}" for x in shapes.result_suffixes(source, overlay)]
            for target in targets:
                destinations.claim(target, Location(source))
            destinations.write(
                dict(zip(targets, cutter.results(source, overlay).values(), strict=True))
            )
    extras = overlay, table, outlines, graph, save_boundaries
    wanted = Wanted(cut, kind and kind.value, *extras)
    with ExitStack() as stack:
        blocks = Blocks(stack, scheduler, workers, (block_size, work, device, overwrite, not quiet))
        for case in tqdm(cases, "Segmenting", disable=quiet or not cases):
            with file_errors(case.lead, failures):
                grid, placement = inputs.open(case, segmenter.config, stored=in_blocks)
                blockwise = in_blocks or wanted.needs_blocks(grid)
                own = "zarr" if blockwise else wanted.format_for(case.lead, grid, placement)
                targets = [out / f"{case.lead.stem}{suffix}" for suffix in wanted.suffixes(own)]
                for target in targets:
                    destinations.claim(target, case.lead)
                if blockwise:
                    results = blocks.results(segmenter, grid, placement, wanted, targets.pop(0))
                else:
                    results = grid_results(segmenter, grid, placement, wanted, own)
                destinations.write(dict(zip(targets, results, strict=True)))
    raise typer.Exit(1 if failures else 0)
