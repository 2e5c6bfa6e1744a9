"""The files and options that make up one image or volume, for all three commands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Option

from .options import files_option

if TYPE_CHECKING:
    from ..image.grid import Grid
    from ..image.model import ImageConfig
    from ..image.placement import Placement
    from ..image.sources import Location
    from ..image.stack import Stack


class Case(NamedTuple):
    """The files of one input, by their arguments of `as_grid`. The first names the result."""

    files: dict[str, Location]
    labels: Location | None = None

    def all_files(self) -> list[Location]:
        return [*self.files.values(), *([self.labels] if self.labels else [])]

    @property
    def lead(self) -> Location:
        return next(iter(self.files.values()))


@dataclass
class GridOptions:
    """As they are typed."""

    channels: Annotated[
        str | None, Option(metavar="0,2", help="Use only these channels, numbered from 0.")
    ] = None
    axes: Annotated[
        str | None,
        Option(metavar="ZYX", help="The image's axes, from T, Z, Y, X and C, if it does not say."),
    ] = None
    spacing: Annotated[
        str | None,
        Option(metavar="4,1,1", help="A voxel's size along each axis. Default: the file's."),
    ] = None
    mask: Annotated[str | None, files_option("Segment only where this is not 0.")] = None
    superpixels: Annotated[
        str | None, files_option("Segments to start from, in place of a watershed.")
    ] = None
    boundaries: Annotated[
        str | None, files_option("Boundary maps or affinities, in place of the network.")
    ] = None
    offsets: Annotated[
        str | None,
        Option(metavar="-1,0;0,-1", help="The step of each affinity. Default: -1 on each axis."),
    ] = None
    invert: Annotated[
        bool | None,
        Option(help="Whether the maps are low on boundaries. Default: as in training, or not."),
    ] = None
    boundary_channel: Annotated[
        int | None, Option(min=0, metavar="K", help="The map to use, of several such as classes.")
    ] = None

    def __post_init__(self) -> None:
        steps = self.offsets and [_numbers(x, "--offsets", int) for x in self.offsets.split(";")]
        self.arguments: dict[str, Any] = {
            "channels": _numbers(self.channels, "--channels", int),
            "spacing": _numbers(self.spacing, "--spacing", float),
            "axes": self.axes,
            "offsets": steps,
            "invert": self.invert,
            "boundary_channel": self.boundary_channel,
        }

    def cases(self, images: Sequence[Location] | None, labels: str | None = None) -> list[Case]:
        """Each image with its other files, or without images each boundary map."""
        from ..image.folders import label_files, list_files, partners

        others = {"boundaries": self.boundaries, "superpixels": self.superpixels, "mask": self.mask}
        if images is not None and not images:
            return []
        if images is None:
            images = list_files(others.pop("boundaries") or "", maps=True)
            columns = {"boundaries": images}
        else:
            columns = {"image": list(images)}
        columns |= {role: partners(images, x, role) for role, x in others.items() if x is not None}
        truths = [None] * len(images) if labels is None else label_files(images, labels)
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return list(map(Case, rows, truths))

    def read(self, case: Case, config: ImageConfig | None) -> tuple[Grid, Stack]:
        """A grid and its labels, in memory."""
        from ..image.inputs import beside
        from ..image.sources import open_labels

        assert case.labels is not None
        labels = open_labels(case.labels).stated()
        grid = self.open(case, config, labels)[0].load()
        return grid, beside(grid.lead, labels, str(case.labels), "first").load()

    def open(
        self, case: Case, config: ImageConfig | None, labels: Any = None, stored: bool = False
    ) -> tuple[Grid, Placement]:
        """Its grid, of which only pictures are read yet. `labels` may help to tell its axes."""
        from ..image.opening import open_grid

        return open_grid(config, stored, **case.files, **self.arguments, labels=labels)


def _numbers(text: str | None, option: str, kind: type) -> list[Any] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise typer.BadParameter(f"{option} takes numbers between commas, not {text!r}") from None
