"""Where an image's pixels lie: their size, and their place on a map."""

from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray

_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_NO_DATA_TAG = 42113
_PER_INCH = {2: 1, 3: 2.54, 4: 25.4, 5: 25_400}  # by TIFF's resolution unit
_MICRONS = {"Å": 1e-4, "nm": 1e-3, "µm": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
_SCREEN = 1200.5  # dots per inch: more is a measurement, and less only a size for printing


class Placement(NamedTuple):
    """A file's calibration, in the form in which its results are given it back."""

    resolution: tuple[float, float] | None = None
    """Pixels per unit, along x and y."""
    resolution_unit: int = 2
    imagej_unit: str | None = None
    ome: dict[str, Any] | None = None
    """OME's physical sizes, and their units."""
    geo_tags: tuple[tuple[Any, ...], ...] = ()

    @classmethod
    def of_tiff(cls, file: tifffile.TiffFile, page: tifffile.TiffPage) -> "Placement":
        tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
        geo_tags = tuple((tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags)
        ome = None
        if file.ome_metadata:
            image = tifffile.xml2dict(file.ome_metadata)["OME"].get("Image", {})
            pixels = (image[0] if isinstance(image, list) else image).get("Pixels", {})
            ome = {
                k: v for k, v in pixels.items() if k.startswith(("PhysicalSizeX", "PhysicalSizeY"))
            }
        unit = (file.imagej_metadata or {}).get("unit")
        return cls(page.resolution, int(page.resolutionunit), unit, ome or None, geo_tags)

    @property
    def dpi(self) -> tuple[float, float] | None:
        factor = _PER_INCH.get(self.resolution_unit)
        if self.resolution is None or factor is None or not min(self.resolution) > 0:
            return None
        return self.resolution[0] * factor, self.resolution[1] * factor

    @property
    def pixel_size(self) -> tuple[float, float, str] | None:
        """The width and the height of a pixel, and their unit, if they were measured."""
        if self.ome and "PhysicalSizeX" in self.ome:
            width, unit = self.ome["PhysicalSizeX"], self.ome.get("PhysicalSizeXUnit", "µm")
            other = self.ome.get("PhysicalSizeYUnit", "µm" if "PhysicalSizeY" in self.ome else unit)
            factor = _MICRONS.get(other, 1) / _MICRONS.get(unit, 1)
            return width, self.ome.get("PhysicalSizeY", width) * factor, unit
        if self.imagej_unit and self.resolution and min(self.resolution) > 0:
            unit = self.imagej_unit.replace("\\u00B5", "µ")
            return 1 / self.resolution[0], 1 / self.resolution[1], unit
        if self.dpi and max(self.dpi) > _SCREEN:
            return 25_400 / self.dpi[0], 25_400 / self.dpi[1], "µm"
        return None

    @property
    def needs_tiff(self) -> bool:
        return bool(self.geo_tags or self.pixel_size)

    def transposed(self) -> "Placement":
        return self._replace(resolution=self.resolution and self.resolution[::-1])

    def tiff_options(self, labels: NDArray[Any]) -> dict[str, Any]:
        """The arguments with which `tifffile.imwrite` gives a label image this placement."""
        options: dict[str, Any] = {"photometric": "minisblack"}
        if self.resolution and min(self.resolution) > 0:
            options |= {"resolution": self.resolution, "resolutionunit": self.resolution_unit}
        if self.geo_tags:
            options["extratags"] = [*self.geo_tags, (_NO_DATA_TAG, "s", 0, "0", True)]
        if self.ome:
            options |= {"ome": True, "metadata": {"axes": "YX", **self.ome}}
        elif self.imagej_unit:  # tifffile's own ImageJ mode has no 32-bit integers
            description = tifffile.imagej_description(np.shape(labels), unit=self.imagej_unit)
            options |= {"description": description, "metadata": None}
        return options
