"""`pyg-merge evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import options
from .options import fatal_errors, file_errors, folder_option, load_segmenter


def evaluate(
    labels: options.Labels,
    images: Annotated[Path | None, folder_option("Images to segment and score.")] = None,
    predictions: Annotated[Path | None, folder_option("Instead, finished label images.")] = None,
    model: options.ModelFile = None,
    segments: options.Segments = None,
    threshold: options.Threshold = None,
    min_size: options.MinSize = 1,
    channels: options.Channels = None,
    ignore_label: options.IgnoreLabel = None,
    background: Annotated[bool, Option(help="Label 0 is no object, for F1.")] = True,
    iou: Annotated[float, Option(min=0.5, max=0.99, help="Objects match above this.")] = 0.5,
    full_resolution: options.FullResolution = False,
    device: options.Device = "cpu",
    quiet: options.Quiet = False,
) -> None:
    """Score against labels. Prints mean region scores, and F1 over all objects, as JSON."""
    folder, chosen = images or predictions, options.parse_channels(channels)
    if folder is None or (images and predictions):
        raise typer.BadParameter("give either --images or --predictions")
    if predictions and (model or segments or threshold is not None or min_size > 1):
        raise typer.BadParameter("--predictions are scored as they are, with no model or cut")

    import numpy as np
    from skimage.measure import label
    from tqdm import tqdm

    from .. import metrics
    from ..image.arrays import UNLABELLED, as_regions, choose_channels, data_and_mask, on_background
    from ..image.files import read_image, read_labels
    from ..image.folders import pair_files

    with fatal_errors():
        pairs = pair_files(folder, labels)
        segmenter = (
            load_segmenter(model, device, full_resolution, segments, threshold) if images else None
        )
    failures: list[Path] = []
    rows, counts = [], []
    for source, label_file in tqdm(pairs, "Evaluating", disable=quiet):
        with file_errors(source, failures):
            ids, valid = read_labels(label_file), None
            if segmenter is None:
                found = read_labels(source).clip(min=0)
                if background and found.min() == 0 and len(np.unique(found)) == 2:  # a binary mask
                    found = label(found)
            else:
                image = read_image(source)
                found = segmenter.segment(image, segments, threshold, min_size, channels=chosen)
                used = choose_channels(image, chosen or segmenter.channels)
                valid = data_and_mask(used, opacity=segmenter._trained().config.channels == 3)[1]
            truth = as_regions(ids, found.shape, ignore_label, str(label_file))
            # An unlabelled 0 still counts here, or objects that flood the background would match.
            zero = (read_labels(label_file, masked=False) == 0) & background
            objects = on_background(truth, zero)
            if valid is not None:
                truth[:, ~valid] = objects[:, ~valid] = UNLABELLED
            counts.append(metrics.match_objects(found, objects, iou, 0 if background else None))
            if label(found == 0, return_num=True)[1] > 1:  # a background, whose pieces are all 0
                truth = np.where(truth >= 0, objects, truth)
            count = len(np.unique(found[found > 0] if background else found))
            rows.append(
                [*metrics.compare(found, truth), *metrics.split_and_merge(found, truth), count]
            )
    if rows:
        names = *metrics.Scores._fields, "vi_split", "vi_merge", "segments"
        scores = dict(zip(names, np.mean(rows, axis=0).tolist(), strict=True))
        matches = metrics.Matches(*np.sum(counts, axis=0).tolist())
        scores |= {name: getattr(matches, name) for name in ("f1", "precision", "recall")}
        typer.echo(json.dumps({k: round(v, 6) for k, v in scores.items()} | {"images": len(rows)}))
    raise typer.Exit(1 if failures else 0)
