"""The options and the error reports that the commands share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

if TYPE_CHECKING:
    from ..image.segmenter import Segmenter

# torch reports a lack of memory as a RuntimeError.
_FAILURES = (OSError, ValueError, MemoryError, RuntimeError)


def files_option(description: str) -> typer.models.OptionInfo:
    return Option(metavar="PATH", help=description)


Labels = Annotated[
    str | None, files_option("A label file, or a folder of them named as the images are.")
]
LabelField = Annotated[
    str | None,
    Option(metavar="NAME", help="In a cloud or mesh, the labels' field. Default: label."),
]
Fields = Annotated[
    str | None,
    Option(metavar="a,b", help="The fields of a cloud to read. Default: colour, intensity."),
]
Axes = Annotated[
    str | None,
    Option(metavar="ZYX", help="The image's axes, from T, Z, Y, X and C, if it does not say."),
]
Spacing = Annotated[
    str | None, Option(metavar="4,1,1", help="A voxel's size along each axis. Default: the file's.")
]
Mask = Annotated[str | None, files_option("Segment only where this is not 0.")]
Superpixels = Annotated[
    str | None, files_option("Segments to start from, in place of a watershed.")
]
Boundaries = Annotated[
    str | None, files_option("Boundary maps or affinities, in place of the network.")
]
Offsets = Annotated[
    str | None,
    Option(metavar="-1,0;0,-1", help="The step of each affinity. Default: -1 on each axis."),
]
BoundaryChannel = Annotated[
    int | None, Option(min=0, metavar="K", help="The map to use, of several such as classes.")
]
Invert = Annotated[
    bool | None,
    Option(help="Whether the maps are low on boundaries. Default: as in training, or not."),
]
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


def check_cut(segments: int | None, threshold: float | None) -> None:
    if segments is not None and threshold is not None:
        raise typer.BadParameter("give --segments or --threshold, not both")


def refuse_for_shapes(context: typer.Context, *known: str) -> None:
    """Refuse the options that were typed, but mean nothing for clouds and meshes."""
    shared = ("images", "out", "model", "fields", "device", "overwrite", "quiet")
    for option in context.command.params:
        typed = context.params.get(option.name or "") != option.default
        if typed and option.name not in (*shared, *known):
            raise typer.BadParameter(
                f"{option.opts[0]} is for images and volumes, not clouds or meshes"
            )


def load_segmenter(model: str | None, device: str, full_resolution: bool) -> Segmenter:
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
def file_errors(path: object, failures: list[object]) -> Iterator[None]:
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
