"""Decoding image files to their stored values, which may be a picture or labels.

Pillow decodes what it can without losing bits or channels. Sizes are checked before decoding.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .arrays import check_size

TIFF_SUFFIXES = (".tif", ".tiff")

_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF", "WEBP")
_LOSSY_CODECS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.WEBP)
_STACK = "it is a stack of pages or frames: save each as its own image, or channels as .npy"
# For each EXIF orientation: whether to transpose, and then the steps through rows and columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Raster(NamedTuple):
    """A file's values, the way up that a viewer shows them, and what they stand for."""

    values: NDArray[Any]
    """[H, W, C]"""
    colour: bool = False
    """The first three channels are red, green and blue."""
    alpha: bool = False
    """The last channel is opacity."""
    premultiplied: bool = False
    """The other channels have been multiplied by the opacity."""
    inverted: bool = False
    """Zero is white."""
    palette: NDArray[np.uint8] | None = None
    """[colours, 3], into which the first channel is an index."""
    lossy: bool = False
    """The compression is of a kind that can change values."""


def read_raster(path: Path, allow_pages: bool) -> Raster:
    """Decode a file. With `allow_pages`, a TIFF's pages of one size become channels."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        return _read_tiff(path, allow_pages)
    return _read_picture(path)


def _read_picture(path: Path) -> Raster:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is turned.
    with path.open("rb") as file, Image.open(file) as picture:
        check_size("it", picture.height, picture.width)
        # The further frames of a camera's JPEG are previews.
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise ValueError(_STACK)
        deep_png = picture.format == "PNG" and str(picture.tile[0][3]).endswith(";16B")
        picture.load()
        orientation = 1
        with suppress(SyntaxError):  # viewers ignore unreadable EXIF data
            orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        values = np.atleast_3d(
            imagecodecs.png_decode(path.read_bytes()) if deep_png else _picture_values(picture)
        )
        return Raster(
            _turn(values, orientation),
            colour=values.shape[2] > 2,
            alpha=values.shape[2] in (2, 4),
            palette=_palette(picture) if picture.mode == "P" else None,
            lossy=picture.format in _LOSSY_FORMATS,
        )


def _picture_values(picture: Image.Image) -> NDArray[Any]:
    """Grey values, palette indices or RGB, followed by the opacity if there is any."""
    mode = picture.mode
    if mode != "P" and not mode.startswith(("I", "F")):
        mode = "L" if mode in ("1", "L", "LA") else "RGB"
    values = np.array(picture if mode == picture.mode else picture.convert(mode))
    if picture.has_transparency_data:
        return np.dstack([values, np.array(picture.convert("RGBA").getchannel("A"))])
    return values


def _palette(picture: Image.Image) -> NDArray[np.uint8]:
    """All 256 colours. Files may use indices past those that they list, which show as black."""
    listed = np.array(picture.getpalette(), dtype=np.uint8).reshape(-1, 3)
    return np.pad(listed, [(0, 256 - len(listed)), (0, 0)])


def _read_tiff(path: Path, allow_pages: bool) -> Raster:
    with tifffile.TiffFile(path) as file:
        # Thumbnails and masks are not pages of their own.
        parts = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        if not parts:
            raise ValueError("it is truncated, or holds no image")
        series, page = parts[0], parts[0].keyframe
        kind, lossy = page.photometric, page.compression in _LOSSY_CODECS
        colour = kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and lossy)
        inverted = kind == PHOTOMETRIC.MINISWHITE
        grey = (inverted or kind == PHOTOMETRIC.MINISBLACK) and page.bitspersample > 1
        if not (colour or grey or kind == PHOTOMETRIC.PALETTE):  # bilevel, CMYK or Lab
            shown = _read_picture(path)
            stored = ~shown.values if inverted else shown.values
            return shown._replace(values=stored, inverted=inverted, lossy=lossy)

        axes = _tiff_axes(series.axes, series.shape)
        others = [a for a, n in zip(axes, series.shape, strict=True) if n > 1 and a not in "YX"]
        others += "I" * (len(parts) > 1)
        # Samples, channels or an unnamed axis, and else pages, depth or time.
        if len(others) > 1 or not set(others) <= set("SCQIZT" if allow_pages else "SCQ"):
            raise ValueError(_STACK)
        if any(part.shape != series.shape for part in parts):
            raise ValueError(_STACK)
        places = axes.index("Y"), axes.index("X")
        size = [series.shape[place] for place in places]
        check_size("it", *size)
        planes = [np.moveaxis(part.asarray(), places, (0, 1)).reshape(*size, -1) for part in parts]
        values = planes[0] if len(planes) == 1 else np.dstack(planes)
        values = _turn(values, page.tags.valueof(ExifTags.Base.Orientation, 1))

        # tifffile marks any array of three or four planes as RGB, unless it is told otherwise.
        if allow_pages and series.kind == "shaped" and axes == "SYX":
            return Raster(values, lossy=lossy)
        premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
        palette = page.colormap if kind == PHOTOMETRIC.PALETTE else None
        return Raster(
            values,
            colour=colour,
            alpha=premultiplied or page.extrasamples == (EXTRASAMPLE.UNASSALPHA,),
            premultiplied=premultiplied,
            inverted=inverted,
            palette=None if palette is None else (palette.T >> 8).astype(np.uint8),
            lossy=lossy,
        )


def _tiff_axes(axes: str, shape: tuple[int, ...]) -> str:
    """tifffile stores an [H, W, C] array that is not RGB as H pages of W×C, with no axis names."""
    return "YXQ" if axes == "QYX" and shape[2] < min(shape[:2]) else axes


def _turn(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (values.swapaxes(0, 1) if transpose else values)[::down, ::across]
