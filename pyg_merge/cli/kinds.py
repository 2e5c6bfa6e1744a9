"""Whether a file or a folder is for the commands' image side, or for `shapes`."""

from pathlib import Path

import typer

from .shapes import SUFFIXES


def shape_files(name: str | None, model: str | None, likely: bool) -> list[Path]:
    """The clouds and meshes that a name stands for, or none if it stands for images.

    A folder may hold both, such as meshes and their textures. Then the `model` decides, and with
    none, whether the other options make shapes `likely`.
    """
    from ..image.folders import is_folder, list_files
    from ..image.sources import Location
    from ..segment.model_file import domain_of

    if name is None or not is_folder(Location(Path(name))):
        return [Path(name)] if name and Path(name).suffix.lower() in SUFFIXES else []
    found = []
    for suffixes in ((SUFFIXES,), ()):
        try:
            found.append([Path(file.path) for file in list_files(name, *suffixes)])
        except ValueError:
            found.append([])
    if model is not None:
        likely = domain_of(Path(model)) in ("graph", "mesh")
    if all(found):
        skipped = "images" if likely else "clouds or meshes"
        typer.echo(
            f"{name} also holds {skipped}, which are skipped unless you name them.", err=True
        )
    return found[0] if likely or not found[1] else []
