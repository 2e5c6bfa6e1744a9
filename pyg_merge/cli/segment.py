"""`pyg-merge segment`."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from . import options
from .options import fatal_errors, file_errors, load_segmenter


class Format(str, Enum):
    png = "png"
    tif = "tif"
    npy = "npy"


def segment(
    images: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    out: Annotated[Path, Option(file_okay=False, metavar="DIR", help="Where to write results.")],
    model: options.ModelFile = None,
    segments: options.Segments = None,
    threshold: options.Threshold = None,
    min_size: options.MinSize = 1,
    channels: options.Channels = None,
    kind: Annotated[
        Format | None,
        Option("--format", help="Default: tif if the image has a pixel size or a map, else png."),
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
    full_resolution: options.FullResolution = False,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Segment images. Each gives <stem>.<format>, numbered from 1. 0 is background or no data."""
    chosen = options.parse_channels(channels)

    from tqdm import tqdm

    from ..image import exports, files
    from ..image.arrays import choose_channels
    from ..image.folders import Destinations, list_files

    failures: list[Path] = []
    sources = []
    for path in images:
        with file_errors(path, failures):
            sources += list_files(path) if path.is_dir() else [path]
    with fatal_errors():
        segmenter = load_segmenter(model, device, full_resolution, segments, threshold)
        destinations = Destinations([*sources, Path(model)] if model else sources, overwrite)
    extras = {files.OVERLAY_SUFFIX: overlay, ".csv": table, ".geojson": outlines, ".pt": graph}
    for source in tqdm(dict.fromkeys(sources), "Segmenting", disable=quiet):
        with file_errors(source, failures):
            image, placement = files.read_placed_image(source)
            own = kind.value if kind else "tif" if placement.needs_tiff else "png"
            suffixes = [f".{own}", *(suffix for suffix, wanted in extras.items() if wanted)]
            targets = {suffix: out / f"{source.stem}{suffix}" for suffix in suffixes}
            for target in targets.values():
                destinations.claim(target, source)
            labels = segmenter.segment(image, segments, threshold, min_size, channels=chosen)
            results = [files.encode_labels(labels, own, placement)]
            if overlay:
                shown = choose_channels(image, chosen or segmenter.channels)
                results.append(files.encode_picture(files.draw_boundaries(shown, labels)))
            if table:
                results.append(exports.encode_table(exports.region_table(labels, image, placement)))
            if outlines:
                results.append(json.dumps(exports.outlines(labels, placement)).encode())
            if graph:
                results.append(exports.encode_graph(exports.adjacency_graph(labels, image)))
            destinations.write(dict(zip(targets.values(), results, strict=True)))
    raise typer.Exit(1 if failures else 0)
