"""Decoding image files to their stored values, which may be a picture or labels.

Pillow decodes what it can without losing bits or channels. Sizes are checked before decoding.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import netpbmfile
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from .arrays import check_size
from .placement import Placement

TIFF_SUFFIXES = (".tif", ".tiff")

_LOSSLESS_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF")
_LOSSLESS_CODECS = ("NONE", "LZW", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS", "ZSTD", "LZMA", "PNG")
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
    palette: NDArray[Any] | None = None
    """[colours, 3], into which the first channel is an index."""
    lossy: bool = False
    """The compression is of a kind that can change values."""
    missing: Any = False
    """[H, W, 1 or C]: the values that the file declares to be transparent, or not data."""
    bits: int = 8
    """With fewer than 8, the highest value that they hold is white."""
    placement: Placement = Placement()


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
        stored = str(picture.tile[0][3]) if picture.format == "PNG" else picture.mode
        bits = {"1": 1, "L;2": 2, "L;4": 4}.get(stored, 8)
        picture.load()
        orientation = 1
        with suppress(SyntaxError):  # viewers ignore unreadable EXIF data
            orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        # Pillow would rescale these.
        if picture.format == "PPM" and picture.mode != "1":
            values = netpbmfile.imread(path)
        elif picture.format == "AVIF" or stored.endswith(";16B"):
            decode = imagecodecs.avif_decode if picture.format == "AVIF" else imagecodecs.png_decode
            values = decode(path.read_bytes())
        else:
            as_stored = picture.mode in ("1", "L", "LA", "P", "RGBA") or picture.mode[0] in "IF"
            values = np.array(picture if as_stored else picture.convert("RGB"))
            if bits == 1:
                values = values.astype(np.uint8)
            elif bits < 8:
                values = values // (255 // (2**bits - 1))
        values = _turn(np.atleast_3d(values), orientation)
        placement = Placement(picture.info.get("dpi"))
        return Raster(
            values,
            colour=values.shape[2] > 2,
            alpha=values.shape[2] in (2, 4),
            palette=_palette(picture) if picture.mode == "P" else None,
            lossy=picture.format not in _LOSSLESS_FORMATS,
            missing=_keyed(values, picture.info.get("transparency"), bits),
            bits=bits,
            placement=placement.transposed() if orientation in range(5, 9) else placement,
        )


def _keyed(values: NDArray[Any], key: Any, bits: int) -> NDArray[np.bool_] | bool:
    """The pixels of a transparent colour, or of the palette's entries that have no opacity."""
    if key is None or values.shape[2] in (2, 4):
        return False
    if isinstance(key, bytes):
        return np.isin(values, np.flatnonzero(np.frombuffer(key, np.uint8) == 0))
    return (values == (key > 0 if bits == 1 else key)).all(axis=2, keepdims=True)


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
        kind, codec = page.photometric, COMPRESSION(page.compression).name
        lossy = codec not in _LOSSLESS_CODECS and not codec.startswith("CCITT")
        colour = kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and "JPEG" in codec)
        orientation, placement = (
            page.tags.valueof(ExifTags.Base.Orientation, 1),
            Placement.of_tiff(file, page),
        )
        placement = placement.transposed() if orientation in range(5, 9) else placement
        if not colour and kind not in (
            PHOTOMETRIC.MINISWHITE,
            PHOTOMETRIC.MINISBLACK,
            PHOTOMETRIC.PALETTE,
        ):  # CMYK or Lab
            return _read_picture(path)._replace(lossy=lossy, placement=placement)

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
        values = values.astype(np.uint8) if values.dtype == bool else values
        missing = _no_data(values, page.tags.valueof("GDAL_NODATA"))
        sidecar = path.with_name(f"{path.name}.msk")
        masks = [p.asarray() for p in file.pages if p.aspage().is_mask and list(p.shape) == size]
        masks += [tifffile.imread(sidecar)] if sidecar.exists() else []
        masks += [_lerc_mask(file, page)] if codec == "LERC" else []
        for mask in masks:
            missing = missing | (mask == 0)[..., None]
        values, missing = (_turn(a, orientation) if np.ndim(a) else a for a in (values, missing))

        # tifffile marks any array of three or four planes as RGB, unless it is told otherwise.
        if allow_pages and series.kind == "shaped" and axes == "SYX":
            return Raster(values, lossy=lossy, missing=missing)
        premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
        return Raster(
            values,
            colour=colour,
            alpha=premultiplied or page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,),
            premultiplied=premultiplied,
            inverted=kind == PHOTOMETRIC.MINISWHITE,
            palette=_colormap(np.array(page.colormap).T) if kind == PHOTOMETRIC.PALETTE else None,
            lossy=lossy,
            missing=missing,
            bits=min(page.bitspersample, 8),
            placement=placement,
        )


def _no_data(values: NDArray[Any], declared: str | None) -> Any:
    """Where GDAL's no-data value stands. In only some bands, 0 or 255 is a mere colour."""
    if declared is None:
        return False
    value = float(declared)
    with np.errstate(over="ignore"):  # the text may be a rounded form of a float's limit
        same = values == (values.dtype.type(value) if values.dtype.kind == "f" else value)
        same |= abs(value) > 1e38 and np.abs(values) > 1e38
    return same.all(axis=2, keepdims=True) if value in (0, 255) else same


def _lerc_mask(file: Any, page: Any) -> NDArray[np.bool_]:
    """The valid pixels. LERC keeps NaN as a mask, which tifffile decodes as 0."""
    valid = np.ones((page.imagelength, page.imagewidth), bool)
    for data, index in file.filehandle.read_segments(page.dataoffsets, page.databytecounts):
        if data and (mask := imagecodecs.lerc_decode(data, masks=True)[1]) is not None:
            top, left = page.decode(data, index)[1][2:4]
            part = valid[top : top + mask.shape[-2], left : left + mask.shape[-1]]
            part &= mask[: len(part), : part.shape[1]]
    return valid


def _colormap(colours: NDArray[np.uint16]) -> NDArray[Any]:
    """In 8 bits if that loses nothing. Writers scale those by 1, 256 or 257."""
    for factor in (1, 257, 256):
        if (colours % factor == 0).all() and colours.max() // factor < 256:
            return (colours // factor).astype(np.uint8)
    return colours


def _tiff_axes(axes: str, shape: tuple[int, ...]) -> str:
    """tifffile stores an [H, W, C] array that is not RGB as H pages of W×C, with no axis names."""
    return "YXQ" if axes == "QYX" and shape[2] < min(shape[:2]) else axes


def _turn(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (values.swapaxes(0, 1) if transpose else values)[::down, ::across]
