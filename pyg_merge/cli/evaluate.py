"""`pyg-merge evaluate`."""

import json
from typing import Annotated

import typer
from typer import Option

from . import options
from .grids import GridOptions
from .options import fatal_errors, file_errors, files_option, load_segmenter


def evaluate(
    labels: options.Labels,
    images: Annotated[str | None, files_option("Images to segment and score.")] = None,
    predictions: Annotated[str | None, files_option("Instead, finished label images.")] = None,
    model: options.ModelFile = None,
    segments: options.Segments = None,
    threshold: options.Threshold = None,
    min_size: options.MinSize = 1,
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
    background: Annotated[bool, Option(help="Label 0 is no object, for F1.")] = True,
    iou: Annotated[float, Option(min=0.5, max=0.99, help="Objects match above this.")] = 0.5,
    full_resolution: options.FullResolution = False,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Score against labels. Prints mean region scores, and F1 over all objects, as JSON."""
    inputs = GridOptions(
        boundaries, superpixels, mask, channels, axes, spacing, offsets, invert, boundary_channel
    )
    if bool(images or boundaries) == bool(predictions):
        raise typer.BadParameter("give either --images or --boundaries, or else --predictions")
    if predictions and (model or segments or threshold is not None or min_size > 1):
        raise typer.BadParameter("--predictions are scored as they are, with no model or cut")

    from tqdm import tqdm

    from ..image.folders import list_files
    from .scores import finished_frames, fresh_frames, labelled_parts, score, summary

    with fatal_errors():
        sources = images or predictions
        cases = inputs.cases(None if sources is None else list_files(sources), labels)
        cut = segments, threshold, min_size
        segmenter = (
            None if predictions else load_segmenter(model, device, full_resolution, *cut[:2])
        )
    failures: list[object] = []
    rows = []
    for case in tqdm(cases, "Evaluating", disable=quiet):
        with file_errors(case.lead, failures):
            if segmenter is None:
                frames = finished_frames(case, axes, background)
            else:
                frames = fresh_frames(case, inputs, segmenter, cut)
            rows += [
                score(frame, ignore_label, background, iou)
                for whole in frames
                for frame in labelled_parts(whole)
            ]
    if rows:
        typer.echo(json.dumps(summary(rows)))
    raise typer.Exit(1 if failures else 0)
