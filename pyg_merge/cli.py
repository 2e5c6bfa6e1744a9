"""The `pyg-merge` command. Heavy imports wait until a command runs, so that help is instant."""

from __future__ import annotations

import gc
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from .image.segmenter import Segmenter

app = typer.Typer(
    help="Segment images with a model that learns from your labels.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

# torch reports a lack of memory as a RuntimeError.
_FAILURES = (OSError, ValueError, MemoryError, RuntimeError)


class Format(str, Enum):
    png = "png"
    tif = "tif"
    npy = "npy"


def _folder(description: str) -> typer.models.OptionInfo:
    return Option(exists=True, file_okay=False, metavar="DIR", help=description)


Labels = Annotated[Path, _folder("Label files, named as the images are.")]
ModelFile = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, help="A trained model, in place of the built-in one."),
]
Segments = Annotated[int | None, Option(min=1, metavar="K", help="Give exactly K segments.")]
Threshold = Annotated[
    float | None,
    Option(min=0, max=1, metavar="T", help="Higher gives more segments. Default: the model's."),
]
MinSize = Annotated[int, Option(min=1, help="The fewest pixels in a segment.")]
IgnoreLabel = Annotated[int | None, Option(help="A label value that means unlabelled.")]
FullResolution = Annotated[
    bool, Option("--full-resolution", help="Do not shrink large images for the built-in model.")
]
Device = Annotated[str, Option(help="A PyTorch device, such as cuda.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files, but never inputs.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress bars.")]


@app.callback()
def _start() -> None:
    # PyG's import calls a deprecated function, and Pillow warns of images that are then refused.
    warnings.filterwarnings("ignore", "`torch.jit.script`")
    warnings.filterwarnings("ignore", ".*decompression bomb")
    gc.set_threshold(100_000)  # otherwise the collector keeps rescanning torch's imports


@app.command()
def train(
    images: Annotated[Path, _folder("The training images.")],
    labels: Labels,
    out: Annotated[Path, Option(dir_okay=False, help="The model file to write.")],
    ignore_label: IgnoreLabel = None,
    steps: Annotated[
        int | None, Option(min=1, help="Default: 1,000 to 12,000, by the amount of data.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Add a pretrained timm network's features.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Repeats a run on the same machine.")] = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Train a model. If it is interrupted, the file holds the best one so far."""
    from tqdm import tqdm

    from .image.folders import Destinations, pair_files, read_pair
    from .image.segmenter import Segmenter

    with _fatal_errors():
        pairs = pair_files(images, labels)
        destinations = Destinations((path for pair in pairs for path in pair), overwrite)
        destinations.claim(out, images)
        destinations.check_free(out)
        segmenter = Segmenter(backbone, device)
        examples = [read_pair(*pair) for pair in tqdm(pairs, "Reading", disable=quiet)]
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            segmenter.fit(
                (image for image, _ in examples),
                (truth for _, truth in examples),
                ignore_label=ignore_label,
                steps=steps,
                seed=seed,
                checkpoint=out,
                progress=not quiet,
            )
        finally:
            if segmenter.validation is not None:
                threshold, covering, vi = segmenter.validation
                typer.echo(
                    f"Saved {out}: threshold {threshold:.2f}, "
                    f"held-out covering {covering:.3f} and VI {vi:.2f}"
                )


@app.command()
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

    from .image import files
    from .image.folders import Destinations, list_files

    failures: list[Path] = []
    sources = []
    for path in images:
        with _file_errors(path, failures):
            sources += list_files(path) if path.is_dir() else [path]
    with _fatal_errors():
        segmenter = _load(model, device, full_resolution, segments, threshold)
        destinations = Destinations([*sources, model] if model else sources, overwrite)
    suffixes = [f".{kind.value}", files.OVERLAY_SUFFIX] if overlay else [f".{kind.value}"]
    for source in tqdm(dict.fromkeys(sources), "Segmenting", disable=quiet):
        with _file_errors(source, failures):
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


@app.command()
def evaluate(
    labels: Labels,
    images: Annotated[Path | None, _folder("Images to segment and score.")] = None,
    predictions: Annotated[Path | None, _folder("Instead, finished label images to score.")] = None,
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

    from .image.arrays import as_regions
    from .image.files import read_image, read_labels
    from .image.folders import pair_files
    from .metrics import Scores, compare

    with _fatal_errors():
        pairs = pair_files(folder, labels)
        segmenter = _load(model, device, full_resolution, segments, threshold) if images else None
    failures: list[Path] = []
    rows = []
    for source, label_file in tqdm(pairs, "Evaluating", disable=quiet):
        with _file_errors(source, failures):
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


def _load(
    model: Path | None,
    device: str,
    full_resolution: bool,
    segments: int | None,
    threshold: float | None,
) -> Segmenter:
    if segments is not None and threshold is not None:
        raise typer.BadParameter("give --segments or --threshold, not both")

    from .image.segmenter import Segmenter

    segmenter = Segmenter.load(model, device=device)
    if full_resolution:
        segmenter.working_pixels = None
    return segmenter


@contextmanager
def _fatal_errors() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        typer.echo(f"error: {_describe(error)}", err=True)
        raise typer.Exit(1) from error


@contextmanager
def _file_errors(path: Path, failures: list[Path]) -> Iterator[None]:
    """Report a failure with one file, and let the batch go on."""
    from tqdm import tqdm

    try:
        yield
    except _FAILURES as error:
        failures.append(path)
        with tqdm.external_write_mode():
            place = "" if str(path) in str(error) else f"{path}: "
            typer.echo(f"error: {place}{_describe(error)}", err=True)


def _describe(error: Exception) -> str:
    return f"out of memory. {error}".strip() if isinstance(error, MemoryError) else str(error)
