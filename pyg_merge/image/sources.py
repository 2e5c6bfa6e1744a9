"""Opening any input by its name. Stacks and large images are read only when they are sliced."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from ..segment.reading import reading
from .arrays import MAX_PIXELS, MAX_VALUES, Alpha, with_mask
from .containers import HDF5_SUFFIXES, is_zarr, open_hdf5, open_zarr, read_hdf5
from .placement import Placement
from .raster import LOSSY, colormap, pack_colours, raster_ids, raster_image, read_raster
from .stack import Stack
from .tiff import (
    TIFF_SUFFIXES,
    is_colour,
    is_lossy,
    is_plain,
    is_saved_array,
    no_data,
    open_tiff,
    read_part,
    stated_alpha,
    stated_axes,
)

# An address, and a name after its last `.zarr`. An address with a query stays whole.
_REMOTE = r"(\w\w+(?:::\w+)*://.*?)(?:(?<=\.zarr)(?::|/(?!.*(?:\.zarr|\?)))(.+))?"


class Location(NamedTuple):
    """A file, folder or Zarr address, and the name of an array in it: `cells.h5:raw`."""

    path: Path | str
    key: str | None = None

    @classmethod
    def of(cls, name: str | Path | Location) -> Location:
        if isinstance(name, Location):
            return name
        if remote := re.fullmatch(_REMOTE, str(name)):
            return cls(*remote.groups())
        parts = re.fullmatch(r"(.+\.(?:h5|hdf5?))/(.+)|(.+):(.+)", str(name))
        if parts and not Path(name).exists() and Path(parts[1] or parts[3]).exists():
            return cls(Path(parts[1] or parts[3]), parts[2] or parts[4])
        inner = re.fullmatch(r"(.+\.zarr)/([^:]+)", Path(name).as_posix())
        if (
            inner
            and is_zarr(Path(inner[1]))
            and is_zarr(Path(name))
            and not inner[2].endswith(".zarr")
        ):
            return cls(Path(inner[1]), inner[2])
        return cls(Path(name))

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def kind(self) -> str:
        """The format of the result of a stack, which is that of its file."""
        if isinstance(self.path, str) or self.path.suffix.lower() == ".zarr" or is_zarr(self.path):
            return "zarr"
        suffix = self.path.suffix.lower()
        return "h5" if suffix in HDF5_SUFFIXES else "tif" if suffix in TIFF_SUFFIXES else suffix[1:]

    def reading(self) -> AbstractContextManager[None]:
        return reading(self.path, self)

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"{self.path}:{self.key}"


@dataclass(frozen=True, eq=False)
class FileArray:
    """An array that is read as it is sliced, in any process. A failure names the file."""

    location: Location
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Any], NDArray[Any]]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        with self.location.reading():
            return self.read(index)


class Source(NamedTuple):
    """An array as it is stored, and what its file says of it."""

    data: Any
    axes: str | None = None
    placement: Placement = Placement()
    guess: str | None = None
    """The axes to take if nothing speaks for others."""
    alpha: Alpha = "unstated"

    def stated(self) -> Any:
        """A `Stack` if the file names the axes, and otherwise the plain array."""
        return self.data if self.axes is None else Stack.of(self.data, self.axes, "it")


def open_image(name: str | Path | Location, stored: bool = False, shown: bool = True) -> Source:
    """An image or a volume. With `stored`, a TIFF is left to be read in parts if it can be.

    Unless it is wanted as it is `shown`, a TIFF's inversion and colour table are not applied.
    """
    return _open(Location.of(name), stored, False, True, shown)


def open_labels(name: str | Path | Location, stored: bool = False, masked: bool = True) -> Source:
    """Ids. Without `masked`, pixels that are transparent or no data keep their stored values."""
    return _open(Location.of(name), stored, True, masked, False)


def _open(location: Location, stored: bool, ids: bool, masked: bool, shown: bool) -> Source:
    with location.reading():
        kind, (path, key) = location.kind, location
        path = path.absolute() if isinstance(path, Path) else path  # workers are in other folders
        place = Location(path, key)
        if kind == "zarr" or isinstance(path, str):
            array, axes, placement = open_zarr(path, key)
            place = Location(path, array.path or None)
            data = FileArray(place, array.shape, array.dtype, array.__getitem__)
            return Source(data, axes, placement, alpha="no" if axes else "unstated")
        if kind == "h5":
            path, key, shape, dtype, axes, placement = open_hdf5(Path(location.path), key)
            place = Location(path, key)
            data = FileArray(place, shape, dtype, partial(read_hdf5, path, key))
            return Source(data, axes, placement, alpha="no" if axes else "unstated")
        if key is not None:
            raise ValueError("only HDF5 files and Zarr stores hold named arrays")
        if kind == "npy":
            array = np.load(path, mmap_mode="r")
            return Source(FileArray(place, array.shape, array.dtype, partial(_read_npy, path)))
        if kind == "mat" and ids:
            return Source(_read_bsds(path))
        if kind == "tif" and (source := _open_tiff(place, path, stored, ids, masked, shown)):
            return source
        raster = read_raster(path)
        if ids:
            return Source(raster_ids(raster, masked))
        if kind == "tif" and not shown:
            raster = raster._replace(inverted=False, palette=None)
        placement = raster.placement.with_world_file(path)
        if raster.turned and placement != raster.placement:
            raise ValueError(
                "its world file may describe it before or after the turn in its orientation tag: "
                "save it without that tag"
            )
        return Source(raster_image(raster), "YXC", placement, alpha=raster.stated_alpha)


def _open_tiff(
    location: Location, path: Path, stored: bool, ids: bool, masked: bool, shown: bool
) -> Source | None:
    """None for one picture, which is decoded whole."""
    file, series = open_tiff(path)
    with file:
        page, axes, shape, dtype = series.keyframe, stated_axes(series), series.shape, series.dtype
        plain = is_plain(file, page)
        planes = series.axes.endswith("SYX") and (axes or "").lstrip("-") == "CYX"
        planes = planes and is_saved_array(series) and series.kind != "ome"
        others = set(axes or "I") - set("YX-") if not ids else set(series.axes) - set("YXS")
        single = not ((planes or "C" in series.axes) and plain) and (
            others <= {"C"} if not ids else not others
        )
        large = page.imagelength * page.imagewidth > MAX_PIXELS or series.size > MAX_VALUES
        if single and not (plain and (stored or large)):
            return None
        if not plain:
            raise ValueError(
                "its pages are turned, masked, CMYK or partly transparent, as no stack may be"
            )
        if ids and is_lossy(page):
            raise ValueError(LOSSY)
        bands = series.axes.find("S")
        colours = ids and is_colour(page) and not planes
        palette = None
        if page.photometric == PHOTOMETRIC.PALETTE and shown:
            palette = colormap(np.array(page.colormap).T)
            # In a stack, it is how ImageJ shows a measurement.
            palette = None if file.is_imagej and not single else palette
        decode = _Decoder(
            path,
            page.tags.valueof("GDAL_NODATA") if masked else None,
            bands,
            page.photometric == PHOTOMETRIC.MINISWHITE and shown,
            palette,
            colours,
        )
        if colours:
            shape, dtype = (*shape[:bands], *shape[bands + 1 :]), np.dtype(np.int64)
            axes = axes and axes[:bands] + axes[bands + 1 :]
        if palette is not None:
            shape, dtype, axes = (*shape, 3), palette.dtype, axes and f"{axes}C"
        array, placement = FileArray(location, shape, dtype, decode), Placement.of_tiff(file, page)
        placement, guess = placement if ids else placement.with_world_file(path), None
        if planes:  # which are as likely to be slices, unless they are bands or ordinary RGB
            rgb = (shape[-3], dtype) == (3, np.uint8)
            guess = axes if rgb or placement.geo_tags or not is_colour(page) else None
            axes = None
        return Source(array, axes, placement, guess, stated_alpha(series))


@dataclass(frozen=True)
class _Decoder:
    """Reads a part of a TIFF, with all its samples."""

    path: Path
    no_data: str | None
    bands: int
    """The axis of the samples, or -1 if there is none."""
    inverted: bool
    palette: NDArray[Any] | None
    colours: bool
    """Whether colours stand for ids."""

    def __call__(self, index: Any) -> NDArray[Any]:
        bands: Any = self.bands if self.bands >= 0 else ()
        if index is not ...:
            index = index if self.palette is None else index[:-1]
            index = (*index[:bands], slice(None), *index[bands:]) if self.colours else index
            bands = bands and sum(isinstance(k, slice) for k in index[:bands])
        values = read_part(self.path, index)
        missing = no_data(values, self.no_data, bands)
        if self.colours:
            values = pack_colours(np.moveaxis(values, bands, -1)[..., :3], index is ...)
            missing = missing.any(axis=bands) if np.ndim(missing) else missing
        if self.palette is not None:
            values, missing = self.palette[values.astype(int)], np.asarray(missing)[..., None]
        elif self.inverted:
            values = -values if values.dtype.kind == "f" else ~values
        return with_mask(values, missing)


def _read_npy(path: Path, index: Any) -> NDArray[Any]:
    return np.array(np.load(path, mmap_mode="r")[index])


def _read_bsds(path: Path) -> NDArray[Any]:
    contents = scipy.io.loadmat(path, variable_names=["groundTruth"])
    if "groundTruth" not in contents:
        raise ValueError("it has no `groundTruth` variable, as BSDS files do")
    return np.stack([cell["Segmentation"][0, 0] for cell in contents["groundTruth"].flat])
