"""`pyg-merge evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    Device,
    FullResolution,
    IgnoreLabel,
    Labels,
    MinSize,
    ModelFile,
    Quiet,
    Segments,
    Threshold,
    fatal_errors,
    file_errors,
    folder_option,
    load_segmenter,
)


def evaluate(
    labels: Labels,
    images: Annotated[Path | None, folder_option("Images to segment and score.")] = None,
    predictions: Annotated[
        Path | None, folder_option("Instead, finished label images to score.")
    ] = None,
    model: ModelFile = None,
    segments: Segments = None,
    threshold: Threshold = None,
    min_size: MinSize = 1,
    ignore_label: IgnoreLabel = None,
    full_resolution: FullResolution = False,
    device: Device = "cpu",
    quiet: Quiet = False,
) -> None:
    """Score against labels. Prints mean covering, PRI, VI, ARI, ASA and ARE, as JSON."""
    folder = images or predictions
    if folder is None or (images and predictions):
        raise typer.BadParameter("give either --images or --predictions")
    if predictions and (model or segments or threshold is not None or min_size > 1):
        raise typer.BadParameter("--predictions are scored as they are, with no model or cut")

    import numpy as np
    from tqdm import tqdm

    from ..image.arrays import as_regions
    from ..image.files import read_image, read_labels
    from ..image.folders import pair_files
    from ..metrics import Scores, compare

    with fatal_errors():
        pairs = pair_files(folder, labels)
        segmenter = (
            load_segmenter(model, device, full_resolution, segments, threshold) if images else None
        )
    failures: list[Path] = []
    rows = []
    for source, label_file in tqdm(pairs, "Evaluating", disable=quiet):
        with file_errors(source, failures):
            found = (
                segmenter.segment(read_image(source), segments, threshold, min_size)
                if segmenter
                else read_labels(source)
            )
            truth = as_regions(read_labels(label_file), found.shape, ignore_label, str(label_file))
            rows.append([*compare(found, truth), len(np.unique(found))])
    if rows:
        means = zip([*Scores._fields, "segments"], np.mean(rows, axis=0).round(6), strict=True)
        typer.echo(json.dumps({**dict(means), "images": len(rows)}))
    raise typer.Exit(1 if failures else 0)
