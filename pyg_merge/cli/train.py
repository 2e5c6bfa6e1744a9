"""`pyg-merge train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from . import options, shapes
from .grids import Case, GridOptions
from .options import fatal_errors, files_option

_DECISIONS = {
    True: "It finds objects, and writes the background as 0. --no-background turns that off.",
    False: "It has no background: every pixel joins a segment. --background asks for one.",
}


def train(
    context: typer.Context,
    *,
    out: Annotated[Path, Option(dir_okay=False, help="The model file to write.")],
    images: Annotated[
        str | None, files_option("An image, volume, cloud or mesh, or a folder.")
    ] = None,
    labels: options.Labels = None,
    background: Annotated[
        bool | None, Option(help="Whether label 0 is a background. Default: held-out images tell.")
    ] = None,
    inputs: GridOptions,
    fields: options.Fields = None,
    label_field: options.LabelField = None,
    ignore_label: options.IgnoreLabel = None,
    model: Annotated[
        str | None, Option(metavar="FILE", help="A model to start from, such as nuclei.")
    ] = None,
    steps: Annotated[
        int | None,
        Option(
            min=1,
            help="Default, by the amount of data: 1,000 to 16,000 for images and volumes, "
            "50 to 250 for boundary maps, 600 to 1,200 for clouds, and 600 for meshes.",
        ),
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
    if images is None and inputs.boundaries is None:
        raise typer.BadParameter("give --images, or --boundaries")

    from ..image.folders import Destinations, list_files
    from ..image.segmenter import Segmenter
    from ..image.sources import Location
    from .kinds import shape_files

    def guard(files: list[Location]) -> None:
        destinations = Destinations([*files, Location.of(model)] if model else files, overwrite)
        destinations.claim(out, files[0])
        destinations.check_free(out)

    with fatal_errors():
        if surfaces := shape_files(images, model, not labels or bool(label_field or fields)):
            options.refuse_for_shapes(
                context, "labels", "label_field", "ignore_label", "steps", "seed"
            )
            truth = shapes.Truth(Path(labels) if labels else None, label_field, ignore_label)
            guard(list(map(Location, [*surfaces, *truth.files(surfaces)])))
            fitted = shapes.train(
                surfaces,
                truth,
                out,
                model=model,
                fields=options.field_names(fields),
                steps=steps,
                seed=seed,
                device=device,
                quiet=quiet,
            )
            return _report(out, fitted.validation, held_out=True)
        if labels is None:
            raise typer.BadParameter("give --labels")
        cases = inputs.cases(None if images is None else list_files(images), labels)
        guard([file for case in cases for file in case.all_files()])
        segmenter = Segmenter.load(model, device=device) if model else Segmenter(backbone, device)
        grids, truths = _read(inputs, cases, segmenter.config, ignore_label, quiet)
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            segmenter._fit(
                grids, truths, ignore_label, background, steps, seed, False, out, not quiet
            )
        finally:
            _report(out, segmenter.validation, held_out=inputs.boundaries is None)
            if segmenter.validation is not None and inputs.boundaries is None:
                typer.echo(_DECISIONS[segmenter.background])
    return None


def _read(
    inputs: GridOptions, cases: list[Case], config: Any, ignore: int | None, quiet: bool
) -> tuple[list[Any], list[Any]]:
    """The grids and their labels. It says how it has understood them."""
    from tqdm import tqdm

    from ..image.training_data import labelled_frames

    pairs = [inputs.read(case, config) for case in tqdm(cases, "Reading", disable=quiet)]
    lead = pairs[0][0].lead
    typer.echo(f"Read {cases[0].lead}, of shape {list(lead.data.shape)}, as {lead.axes}.")
    for case, (grid, truth) in zip(cases, pairs, strict=True):
        parts = [x.describe() for *_, x in labelled_frames(grid, truth, ignore, str(case.labels))]
        if blank := grid.lead.length("T") - len(parts):
            parts.append(f"{blank} blank time points count as unlabelled")
        for part in filter(None, dict.fromkeys(parts)):
            typer.echo(f"In {case.labels}, {part}.")
    return [grid for grid, _ in pairs], [truth for _, truth in pairs]


def _report(out: Path, validation: Any, held_out: bool) -> None:
    if validation is not None:
        threshold, covering, vi, f1 = validation
        scores = f"{'' if f1 is None else f'F1 {f1:.3f}, '}covering {covering:.3f} and VI {vi:.2f}"
        typer.echo(f"Saved {out}: threshold {threshold:.2f}, {'held-out ' * held_out}{scores}")
