"""The options and the error reports that the commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import update_wrapper
from typing import TYPE_CHECKING, Annotated, Any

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
ModelFile = Annotated[
    str | None,
    Option(metavar="FILE", help="A trained model, or a built-in one: default or nuclei."),
]
IgnoreLabel = Annotated[int | None, Option(help="A label value that means unlabelled.")]
FullResolution = Annotated[
    bool, Option("--full-resolution", help="Never shrink an image for a built-in model.")
]
Device = Annotated[str, Option(help="A PyTorch device, such as cuda.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files, but never inputs.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress bars.")]


@dataclass
class CutOptions:
    """Where to cut a hierarchy."""

    segments: Annotated[
        int | None,
        Option(min=1, metavar="K", help="Give exactly K segments, besides 0, or else an error."),
    ] = None
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, metavar="T", help="Higher gives more segments. Default: the model's."),
    ] = None
    min_size: Annotated[
        int, Option(min=1, help="The fewest pixels, points or triangles in a segment.")
    ] = 1

    def __post_init__(self) -> None:
        if self.segments is not None and self.threshold is not None:
            raise typer.BadParameter("give --segments or --threshold, not both")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A command as Typer takes it: a parameter that is a dataclass becomes its fields."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(parameter.annotation, eval_str=True).parameters
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    def run(**values: Any) -> None:
        for name, members in groups.items():
            values[name] = own[name].annotation(*map(values.pop, members))
        command(**values)

    flat = (p for name in own for p in groups.get(name, {name: own[name]}).values())
    wrapper: Any = update_wrapper(run, command)
    wrapper.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    return wrapper


def field_names(fields: str | None) -> list[str] | None:
    return fields.split(",") if fields else None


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
    try:
        yield
    except _FAILURES as error:
        failures.append(path)
        tell(f"error: {'' if str(path) in str(error) else f'{path}: '}{_describe(error)}")


def tell(message: str) -> None:
    """Write to standard error, above any progress bar."""
    from tqdm import tqdm

    with tqdm.external_write_mode():
        typer.echo(message, err=True)


def _describe(error: Exception) -> str:
    return f"out of memory. {error}".strip() if isinstance(error, MemoryError) else str(error)
