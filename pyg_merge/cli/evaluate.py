"""`pyg-merge evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import options, shapes
from .grids import GridOptions
from .options import CutOptions, fatal_errors, file_errors, files_option, load_segmenter


def evaluate(
    context: typer.Context,
    *,
    labels: options.Labels = None,
    images: Annotated[str | None, files_option("Files to segment and score.")] = None,
    predictions: Annotated[str | None, files_option("Instead, finished results.")] = None,
    model: options.ModelFile = None,
    cut: CutOptions,
    inputs: GridOptions,
    fields: options.Fields = None,
    label_field: options.LabelField = None,
    ignore_label: options.IgnoreLabel = None,
    background: Annotated[bool, Option(help="Label 0 is no object, for F1.")] = True,
    iou: Annotated[float, Option(min=0.5, max=0.99, help="Objects match above this.")] = 0.5,
    full_resolution: options.FullResolution = False,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Score against labels. Prints mean region scores, and F1 over all objects, as JSON."""
    if bool(images or inputs.boundaries) == bool(predictions):
        raise typer.BadParameter("give either --images or --boundaries, or else --predictions")
    if predictions and (model or cut != CutOptions()):
        raise typer.BadParameter("--predictions are scored as they are, with no model or cut")

    from tqdm import tqdm

    from ..image.folders import list_files
    from . import scores
    from .kinds import shape_files

    sources = images or predictions
    with fatal_errors():
        cases, surfaces = [], shape_files(sources, model, not labels or bool(label_field or fields))
        if surfaces:
            known = "labels", "label_field", "ignore_label", "predictions", "iou"
            options.refuse_for_shapes(context, *known, *asdict(cut))
            truth = shapes.Truth(Path(labels) if labels else None, label_field, ignore_label)
            truth.files(surfaces)
            names = options.field_names(fields)
            cutter = shapes.Cutter(model, **asdict(cut), fields=names, device=device)
        elif labels is None:
            raise typer.BadParameter("give --labels")
        else:
            cases = inputs.cases(None if sources is None else list_files(sources), labels)
            segmenter = None if predictions else load_segmenter(model, device, full_resolution)
    failures: list[object] = []
    rows = []
    for source in tqdm(surfaces, "Evaluating", disable=quiet or not surfaces):
        with file_errors(source, failures):
            read = shapes.saved_and_true if predictions else cutter.found_and_true
            rows.append(scores.score_shape(*read(source, truth), iou))
    for case in tqdm(cases, "Evaluating", disable=quiet or not cases):
        with file_errors(case.lead, failures):
            if segmenter is None:
                frames = scores.finished_frames(case, inputs.axes, background)
            else:
                frames = scores.fresh_frames(case, inputs, segmenter, cut)
            parts, notes = scores.labelled_parts(list(frames), ignore_label)
            for note in notes:
                options.tell(f"warning: in {case.labels}, {note}")
            rows += [scores.score(part, ignore_label, background, iou) for part in parts]
    if rows:
        typer.echo(json.dumps(scores.summary(rows)))
    raise typer.Exit(1 if failures else 0)
