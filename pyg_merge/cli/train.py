"""`pyg-merge train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import options
from .grids import GridOptions
from .options import fatal_errors, files_option

_DECISIONS = {
    True: "It finds objects, and writes the background as 0. --no-background turns that off.",
    False: "It has no background: every pixel joins a segment. --background asks for one.",
}


def train(
    labels: options.Labels,
    out: Annotated[Path, Option(dir_okay=False, help="The model file to write.")],
    images: Annotated[str | None, files_option("An image or volume, or a folder of them.")] = None,
    background: Annotated[
        bool | None, Option(help="Whether label 0 is a background. Default: held-out images tell.")
    ] = None,
    channels: options.Channels = None,
    axes: options.Axes = None,
    spacing: options.Spacing = None,
    mask: options.Mask = None,
    superpixels: options.Superpixels = None,
    boundaries: options.Boundaries = None,
    offsets: options.Offsets = None,
    invert: options.Invert = None,
    boundary_channel: options.BoundaryChannel = None,
    ignore_label: options.IgnoreLabel = None,
    model: Annotated[
        str | None, Option(metavar="FILE", help="A model to start from, such as nuclei.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Default: 1,000 to 16,000, by the amount of data.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Add a pretrained timm network's features.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Repeats a run on the same machine.")] = 0,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a model. If it is interrupted, the file holds the best one so far."""
    if model and backbone:
        raise typer.BadParameter("give --model or --backbone, not both")
    inputs = GridOptions(
        boundaries, superpixels, mask, channels, axes, spacing, offsets, invert, boundary_channel
    )
    if images is None and boundaries is None:
        raise typer.BadParameter("give --images, or --boundaries")

    from tqdm import tqdm

    from ..image.coverage import Coverage
    from ..image.folders import Destinations, list_files
    from ..image.segmenter import Segmenter
    from ..image.sources import Location

    with fatal_errors():
        cases = inputs.cases(None if images is None else list_files(images), labels)
        files = [file for case in cases for file in case.all_files()]
        destinations = Destinations([*files, Location.of(model)] if model else files, overwrite)
        destinations.claim(out, cases[0].lead)
        destinations.check_free(out)
        segmenter = Segmenter.load(model, device=device) if model else Segmenter(backbone, device)
        grids, truths = zip(
            *(
                inputs.read(case, segmenter.config)
                for case in tqdm(cases, "Reading", disable=quiet)
            ),
            strict=True,
        )
        for case, grid, truth in zip(cases, grids, truths, strict=True):
            if part := Coverage.of(truth.read()[..., 0]).describe():
                typer.echo(f"In {case.labels}, {part}.")
            if case is cases[0]:
                typer.echo(
                    f"Reading {case.lead}, {list(grid.lead.data.shape)}, as {grid.lead.axes}."
                )
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            settings = ignore_label, background, steps, seed, False, out, not quiet
            segmenter._fit(list(grids), list(truths), *settings)
        finally:
            if segmenter.validation is not None:
                threshold, covering, vi, f1 = segmenter.validation
                scores = f"covering {covering:.3f} and VI {vi:.2f}"
                scores = scores if f1 is None else f"F1 {f1:.3f}, {scores}"
                scores = scores if boundaries else f"held-out {scores}"
                typer.echo(f"Saved {out}: threshold {threshold:.2f}, {scores}")
                if boundaries is None:
                    typer.echo(_DECISIONS[segmenter.background])
