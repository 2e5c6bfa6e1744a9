"""A grid from files, with the axes and the spacing that they state."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .grid import Grid
from .inputs import as_grid, stored_array
from .model import ImageConfig
from .placement import Placement
from .sources import Location, Source, open_image, open_labels

ROLES = ("image", "boundaries", "superpixels", "mask")


def open_grid(config: ImageConfig | None, stored: bool, **inputs: Any) -> tuple[Grid, Placement]:
    """`as_grid`, in which any input may be a file's name. Only pictures are read yet.

    With `stored`, TIFFs are left to be read in parts where they can be.
    """
    axes, spacing = inputs.pop("axes", None), inputs.get("spacing")
    names = {role: inputs.pop(role) for role in ROLES if inputs.get(role) is not None}
    sources = {role: _open(role, x, stored or axes is not None) for role, x in names.items()}
    if (image := sources.get("image")) and image.guess and getattr(config, "dimensions", 2) == 2:
        others = [x.data for role, x in sources.items() if role != "image"]
        if (labels := inputs.get("labels")) is not None:
            others.append(stored_array(labels))
        if all(getattr(x, "shape", None) != image.data.shape for x in others):
            sources["image"] = image._replace(axes=image.guess)
    chosen = inputs.get("channels") is not None or getattr(config, "chosen_channels", None)
    if image and image.alpha == "by default" and chosen:
        sources["image"] = _open("image", names["image"], True)  # with its fourth channel
    first = next(iter(names.values()), None)
    if isinstance(first, str | Path | Location):
        inputs["name"] = str(first)
        decoded = isinstance(next(iter(sources.values())).data, np.ndarray)
        axes = None if decoded else axes  # a picture's axes are known
    grid = as_grid(config, **inputs | {role: x.stated() for role, x in sources.items()}, axes=axes)
    if image:
        as_array = image.alpha == "by default" and axes is not None
        grid = replace(grid, alpha="unstated" if as_array else image.alpha)
    places = [source.placement for source in sources.values()]
    placement = next((x for x in places if x.needs_tiff), places[0])
    if spacing is None:
        stated = placement.spacing(grid.lead.space)
        return replace(grid, spacing=tuple(stated)) if stated else grid, placement
    sizes = placement.voxel[0] | dict(zip(grid.lead.space, grid.spacing or (), strict=True))
    given = Placement.of_voxel(sizes, placement.voxel[1], placement.time_unit)
    return grid, placement if placement.geo_tags else given._replace(origin=placement.origin)


def _open(role: str, given: Any, stored: bool) -> Source:
    if not isinstance(given, str | Path | Location):
        return Source(given)
    if role in ("superpixels", "mask"):
        return open_labels(given, stored, masked=False)
    return open_image(given, stored, shown=role == "image")
