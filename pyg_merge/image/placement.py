"""Where an image's pixels lie: their size, and their place on a map."""

import math
import re
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import tifffile
from numpy.typing import NDArray

_TIE_POINTS, _TRANSFORM, _GEO_KEYS, _GEO_TEXT = 33922, 34264, 34735, 34737
_GEO_TAGS = (33550, _TIE_POINTS, _TRANSFORM, _GEO_KEYS, 34736, _GEO_TEXT, 50844)
_NO_DATA_TAG = 42113
_PER_INCH = {2: 1, 3: 2.54, 4: 25.4, 5: 25_400}  # by TIFF's resolution unit
MICRONS = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "µm": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6, "km": 1e9}
_SPELLINGS = dict.fromkeys(["um", "\N{GREEK SMALL LETTER MU}m", "micron", "microns"], "µm")
_SPELLINGS |= dict.fromkeys(["us", "usec", "\N{GREEK SMALL LETTER MU}s"], "µs") | {"msec": "ms"}
_SPELLINGS |= dict.fromkeys(["sec", "second", "seconds"], "s") | {"minute": "min", "minutes": "min"}
_SPELLINGS |= dict.fromkeys(["hr", "hour", "hours"], "h") | {"day": "d", "days": "d"}
_SCREEN = 1200.5  # dots per inch: more is a measurement, and less only a size for printing
_PLACEHOLDERS = (72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)  # per inch


class Placement(NamedTuple):
    """A file's calibration, in the form in which its results are given it back."""

    resolution: tuple[float, float] | None = None
    """Pixels per unit, along x and y."""
    resolution_unit: int = 2
    imagej_unit: str | None = None
    ome: dict[str, Any] | None = None
    """OME's physical sizes, and their units."""
    geo_tags: tuple[tuple[Any, ...], ...] = ()
    imagej_depth: float = 1.0
    origin: dict[str, float] | None = None
    """Where the first pixel lies along each axis, as OME-Zarr says."""
    interval: float | None = None
    """The time between frames."""
    time_unit: str | None = None

    @classmethod
    def of_voxel(
        cls, sizes: dict[str, float], unit: str | None, time_unit: str | None = None
    ) -> "Placement":
        """From a voxel's length along some of the axes T, Z, Y and X."""
        ome: dict[str, Any] = {}
        for axis in sorted(set(sizes) & set("ZYX")):
            ome |= {f"PhysicalSize{axis}": sizes[axis], f"PhysicalSize{axis}Unit": unit or "pixel"}
        return cls(ome=ome, interval=sizes.get("T"), time_unit=time_unit)

    @classmethod
    def of_tiff(cls, file: tifffile.TiffFile, page: tifffile.TiffPage) -> "Placement":
        tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
        geo_tags = tuple((tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags)
        ome, imagej = None, file.imagej_metadata or {}
        interval, time_unit = imagej.get("finterval"), _imagej_symbol(imagej.get("tunit", "s"))
        if file.ome_metadata:
            image = tifffile.xml2dict(file.ome_metadata)["OME"].get("Image", {})
            pixels = (image[0] if isinstance(image, list) else image).get("Pixels", {})
            ome = {k: v for k, v in pixels.items() if k.startswith("PhysicalSize")}
            interval, time_unit = pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
        unit, depth = imagej.get("unit"), abs(imagej.get("spacing", 1.0))
        unit = unit or ("pixel" if "spacing" in imagej else None)
        across, down = page.resolution
        own = {axis: _imagej_symbol(imagej.get(f"{axis}unit", unit)) for axis in ("", "y", "z")}
        depth, down = depth * ratio(own["z"], own[""]), down / ratio(own["y"], own[""])
        space = cls((across, down), int(page.resolutionunit), unit, ome or None, geo_tags, depth)
        return space._replace(interval=interval, time_unit=time_unit) if interval else space

    def with_world_file(self, image: Path) -> "Placement":
        """With the place in a world file beside the `image`, unless that has its own."""
        kind, codes = image.suffix[1:], {tag[0] for tag in self.geo_tags}
        world = _beside(image, f"{kind[:1]}{kind[-1:]}w", f"{kind}w", "wld")
        if world is None or codes & {_TIE_POINTS, _TRANSFORM}:
            return self
        try:
            a, d, b, e, x, y = map(float, world.read_text("utf-8-sig").replace(",", ".").split())
            if not (a * e - b * d and math.isfinite(a + b + d + e + x + y)):
                raise ValueError
        except ValueError:
            raise ValueError(f"{world.name} is not the six numbers of a world file") from None
        # It places the first pixel's centre, and a GeoTIFF its corner.
        matrix = a, b, 0, x - (a + b) / 2, d, e, 0, y - (d + e) / 2, 0, 0, 0, 0, 0, 0, 0, 1
        tags: list[tuple[Any, ...]] = [(_TRANSFORM, "d", 16, matrix, True)]
        if _GEO_KEYS not in codes and (system := _beside(image, "prj")):
            text = f"ESRI PE String = {' '.join(system.read_text('utf-8-sig', 'replace').split())}|"
            # A user-defined model, whose citation GDAL and ArcGIS read as WKT.
            keys = 1, 1, 0, 3, 1024, 0, 1, 32767, 1025, 0, 1, 1, 3073, _GEO_TEXT, len(text), 0
            tags += [(_GEO_KEYS, "H", 16, keys, True)]
            tags += [(_GEO_TEXT, "s", 0, text.encode("ascii", "replace"), True)]
        return self._replace(geo_tags=(*self.geo_tags, *tags))

    @property
    def dpi(self) -> tuple[float, float] | None:
        factor = _PER_INCH.get(self.resolution_unit)
        if self.resolution is None or factor is None or not min(self.resolution) > 0:
            return None
        return self.resolution[0] * factor, self.resolution[1] * factor

    @property
    def voxel(self) -> tuple[dict[str, float], str | None]:
        """A voxel's length along each axis that was measured, and the unit of those in space."""
        sizes, unit = self._in_space()
        return sizes | ({"T": self.interval} if self.interval else {}), unit

    def _in_space(self) -> tuple[dict[str, float], str | None]:
        if self.ome and "PhysicalSizeX" in self.ome:
            unit, sizes = self.ome.get("PhysicalSizeXUnit", "µm"), {"Y": self.ome["PhysicalSizeX"]}
            for axis in "XYZ":
                if (name := f"PhysicalSize{axis}") in self.ome:
                    sizes[axis] = self.ome[name] * ratio(self.ome.get(f"{name}Unit", "µm"), unit)
            return sizes, unit
        if self.imagej_unit and self.resolution and min(self.resolution) > 0:
            sizes = {
                "X": 1 / self.resolution[0],
                "Y": 1 / self.resolution[1],
                "Z": self.imagej_depth,
            }
            return sizes, _imagej_symbol(self.imagej_unit)
        if self.dpi and (max(self.dpi) > _SCREEN or self._is_metric_measure()):
            return {"X": 25_400 / self.dpi[0], "Y": 25_400 / self.dpi[1]}, "µm"
        return {}, None

    def _is_metric_measure(self) -> bool:
        """Whether the resolution is metric, and none that programs write for want of one."""
        if self.resolution_unit == 2 or self.resolution is None:
            return False
        usual = [dpi / _PER_INCH[self.resolution_unit] for dpi in _PLACEHOLDERS]
        usual += [*map(int, usual), *map(round, usual), 1, 72, 96]
        return not all(any(abs(n / x - 1) < 0.002 for x in usual if x) for n in self.resolution)

    def spacing(self, axes: str) -> list[float] | None:
        """A voxel's length along each of these axes, if all were measured."""
        sizes = [self.voxel[0].get(axis, 0) for axis in axes]
        return sizes if min(sizes) > 0 else None

    @property
    def needs_tiff(self) -> bool:
        return bool(self.geo_tags or self._in_space()[0])

    def transposed(self) -> "Placement":
        return self._replace(resolution=self.resolution and self.resolution[::-1])

    def tiff_options(self, labels: NDArray[Any], axes: str) -> dict[str, Any]:
        """The arguments with which `tifffile.imwrite` gives a label image this placement."""
        options: dict[str, Any] = {"photometric": "minisblack", "metadata": {"axes": axes}}
        if self.resolution and min(self.resolution) > 0:
            options |= {"resolution": self.resolution, "resolutionunit": self.resolution_unit}
        if self.geo_tags:
            options["extratags"] = [*self.geo_tags, (_NO_DATA_TAG, "s", 0, "0", True)]
        interval = self.interval if "T" in axes else None
        if self.ome or (interval and not self.imagej_unit):
            name = UUID(bytes=sha256(labels.tobytes()).digest()[:16])  # so that a rerun repeats
            ome = {"axes": axes, "UUID": name.urn, **(self.ome or {})}
            ome |= {"TimeIncrement": interval} if interval else {}
            ome |= {"TimeIncrementUnit": self.time_unit} if interval and self.time_unit else {}
            options |= {"ome": True, "metadata": ome}
        elif self.imagej_unit:  # tifffile's own ImageJ mode has no 32-bit integers
            lines: dict[str, Any] = {"spacing": self.imagej_depth} if "Z" in axes else {}
            if interval:
                lines |= {"finterval": interval, "tunit": str(self.time_unit).replace("µ", "u")}
            description = tifffile.imagej_description(
                labels.shape, axes, unit=self.imagej_unit, **lines
            )
            options |= {"description": description, "metadata": None}
        return options


def ratio(unit: str | None, other: str | None) -> float:
    """The length of one unit in another, or 1 if either is unknown."""
    return MICRONS[unit] / MICRONS[other] if unit in MICRONS and other in MICRONS else 1


def _beside(image: Path, *suffixes: str) -> Path | None:
    names = (image.with_suffix(f".{x}") for own in suffixes for x in (own.lower(), own.upper()))
    return next(filter(Path.is_file, names), None)


def _imagej_symbol(unit: object) -> str:
    """ImageJ's units are free text, with Java's escapes."""
    text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), str(unit))
    return _SPELLINGS.get(text, text)
