"""The options and the error reports that the commands share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

if TYPE_CHECKING:
    from ..image.segmenter import Segmenter

# torch reports a lack of memory as a RuntimeError.
_FAILURES = (OSError, ValueError, MemoryError, RuntimeError)


def folder_option(description: str) -> typer.models.OptionInfo:
    return Option(exists=True, file_okay=False, metavar="DIR", help=description)


Labels = Annotated[Path, folder_option("Label files, named as the images are.")]
ModelFile = Annotated[
    str | None,
    Option(metavar="FILE", help="A trained model, or a built-in one: default or nuclei."),
]
Channels = Annotated[
    str | None, Option(metavar="0,2", help="Use only these channels, numbered from 0.")
]
Segments = Annotated[
    int | None, Option(min=1, metavar="K", help="Give exactly K segments, besides 0.")
]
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


def parse_channels(text: str | None) -> list[int] | None:
    if text is not None and not all(part.strip().isdecimal() for part in text.split(",")):
        raise typer.BadParameter(f"--channels takes numbers such as 0 or 0,2, not {text!r}")
    return None if text is None else [int(part) for part in text.split(",")]


def load_segmenter(
    model: str | None,
    device: str,
    full_resolution: bool,
    segments: int | None,
    threshold: float | None,
) -> Segmenter:
    if segments is not None and threshold is not None:
        raise typer.BadParameter("give --segments or --threshold, not both")

    from ..image.segmenter import Segmenter

    segmenter = Segmenter.load(model, device=device)
    if full_resolution:
        segmenter.working_pixels = None
    return segmenter


@contextmanager
def fatal_errors() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        typer.echo(f"error: {_describe(error)}", err=True)
        raise typer.Exit(1) from error


@contextmanager
def file_errors(path: Path, failures: list[Path]) -> Iterator[None]:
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
