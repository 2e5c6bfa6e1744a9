"""`pyg-merge segment`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .options import (
    Device,
    FullResolution,
    MinSize,
    ModelFile,
    Overwrite,
    Quiet,
    Segments,
    Threshold,
    fatal_errors,
    file_errors,
    load_segmenter,
)


class Format(str, Enum):
    png = "png"
    tif = "tif"
    npy = "npy"


def segment(
    images: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    out: Annotated[Path, Option(file_okay=False, metavar="DIR", help="Where to write results.")],
    model: ModelFile = None,
    segments: Segments = None,
    threshold: Threshold = None,
    min_size: MinSize = 1,
    kind: Annotated[Format, Option("--format", help="PNG holds 65,536 segments.")] = Format.png,
    overlay: Annotated[
        bool, Option("--overlay", help="Also draw the outlines, in <stem>.overlay.png.")
    ] = False,
    full_resolution: FullResolution = False,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Segment images. Each gives <stem>.<format>, with labels numbered from 0."""
    from tqdm import tqdm

    from ..image import files
    from ..image.folders import Destinations, list_files

    failures: list[Path] = []
    sources = []
    for path in images:
        with file_errors(path, failures):
            sources += list_files(path) if path.is_dir() else [path]
    with fatal_errors():
        segmenter = load_segmenter(model, device, full_resolution, segments, threshold)
        destinations = Destinations([*sources, model] if model else sources, overwrite)
    suffixes = [f".{kind.value}", files.OVERLAY_SUFFIX] if overlay else [f".{kind.value}"]
    for source in tqdm(dict.fromkeys(sources), "Segmenting", disable=quiet):
        with file_errors(source, failures):
            image = files.read_image(source)
            targets = [out / f"{source.stem}{suffix}" for suffix in suffixes]
            for target in targets:
                destinations.claim(target, source)
            labels = segmenter.segment(image, segments, threshold, min_size)
            results = [files.encode_labels(labels, kind.value)]
            if overlay:
                results.append(files.encode_picture(files.draw_boundaries(image, labels)))
            destinations.write(dict(zip(targets, results, strict=True)))
    raise typer.Exit(1 if failures else 0)
