"""Decoding image files to their stored values, which may be a picture or labels.

Pillow decodes what it can without losing bits or channels. Sizes are checked before decoding.
"""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import netpbmfile
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ..segment.reading import UNLABELLED, as_ids
from .arrays import MAX_PIXELS, Alpha, check_size, is_picture, white_level, with_mask
from .placement import Placement
from .tiff import TIFF_SUFFIXES, is_colour, is_lossy, no_data, open_tiff, stated_alpha

LOSSY = "its compression may be lossy, which changes labels: use a lossless PNG"

_LOSSLESS_FORMATS = ("PNG", "BMP", "GIF", "PPM", "TIFF")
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
    stated_alpha: Alpha = "yes"
    """What the file says of a fourth channel that `raster_image` keeps."""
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
    turned: bool = False


def read_raster(path: Path) -> Raster:
    """Decode a file that holds one picture."""
    try:
        return _read_tiff(path) if path.suffix.lower() in TIFF_SUFFIXES else _read_picture(path)
    except Image.DecompressionBombError as error:
        raise ValueError(f"past the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError("it is damaged, or of an unknown format") from error


def raster_image(raster: Raster) -> NDArray[Any]:
    """The colours or measurements [H, W, C], masked where they are no data."""
    shown, missing = raster.values, raster.missing
    # tifffile and GDAL mark any fourth band as opacity, so one that looks measured is kept.
    doubtful = raster.stated_alpha != "yes" or bool(raster.placement.geo_tags)
    doubtful = doubtful and shown.shape[2] == 4 and not is_picture(shown)
    if raster.premultiplied or (raster.alpha and not doubtful):
        shown, opacity = shown[..., :-1], shown[..., -1:]
        missing = np.any(np.atleast_3d(missing), axis=2, keepdims=True) | (opacity == 0)
        if raster.premultiplied:
            white = white_level(opacity)
            plain = (shown / np.where(missing, 1, opacity / white)).clip(max=white)
            shown = (plain if shown.dtype.kind == "f" else plain.round()).astype(shown.dtype)
    if raster.palette is not None:
        shown = raster.palette[shown[..., 0]]
    elif raster.bits < 8:
        shown = shown * np.uint8(255 // (2**raster.bits - 1))
    if raster.inverted:
        shown = -shown if shown.dtype.kind == "f" else ~shown
    return with_mask(shown, missing)


def raster_ids(raster: Raster, masked: bool) -> NDArray[np.int64]:
    if raster.lossy:
        raise ValueError(LOSSY)
    values = raster.values
    if values.dtype.kind == "f":
        values = np.where(raster.missing & (np.abs(values) > 1e18), 0, values)
    if raster.colour:
        ids = pack_colours(values[..., :3], True)
    else:
        planes = values[..., :-1] if raster.alpha else values
        ids = as_ids(planes[..., 0] if planes.shape[2] == 1 else planes.transpose(2, 0, 1), "it")
    if raster.palette is not None:
        # A palette of distinct greys is how PNG optimisers store a grey file.
        used = raster.palette[np.flatnonzero(np.bincount(raster.values[..., 0].ravel()))]
        if (used == used[:, :1]).all() and len(set(used[:, 0])) == len(used):
            ids = raster.palette[ids, 0].astype(np.int64)
    if raster.alpha and masked:
        ids[..., raster.values[..., -1] == 0] = UNLABELLED
    if np.any(raster.missing) and masked:
        missing = np.moveaxis(raster.missing, 2, 0)
        ids[np.broadcast_to(missing if ids.ndim == 3 else missing.any(axis=0), ids.shape)] = (
            UNLABELLED
        )
    return ids


def pack_colours(colours: NDArray[Any], whole: bool) -> NDArray[np.int64]:
    """One integer for each colour of [..., 3]: the grey value, if a `whole` file is all grey."""
    red, green, blue = np.moveaxis(as_ids(colours, "it"), -1, 0)
    bits = 8 if colours.itemsize == 1 or (whole and colours.max() < 256) else 16
    all_grey = whole and np.array_equal(red, green) and np.array_equal(red, blue)
    return red if all_grey else (red << bits | green) << bits | blue


def _read_picture(path: Path) -> Raster:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is turned.
    with path.open("rb") as file, Image.open(file) as picture:
        check_size("it", picture.height, picture.width)
        # The further frames of a camera's JPEG are previews.
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise ValueError("it is a stack of frames: save it as a TIFF, or each on its own")
        stored: Any = picture.tile[0][3] if picture.format == "PNG" else picture.mode
        stored = stored if isinstance(stored, str) else stored[0]  # with a flag for interlacing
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
            missing=_keyed(picture, values, bits),
            bits=bits,
            placement=placement.transposed() if orientation in range(5, 9) else placement,
            turned=orientation in _ORIENTATIONS,
        )


def _keyed(picture: Image.Image, values: NDArray[Any], bits: int) -> NDArray[np.bool_] | bool:
    """The pixels of a transparent colour, or of the palette's entries that have no opacity."""
    if not picture.has_transparency_data or values.shape[2] in (2, 4):
        return False
    if picture.mode == "P":
        entries = picture.crop((0, 0, 256, 1))
        entries.frombytes(bytes(range(256)))
        return (np.asarray(entries.convert("RGBA"))[0, :, 3] == 0)[values]
    key = picture.info["transparency"]
    if bits < 8 and key >= 2**bits:  # some releases of Pillow scale it to 8 bits
        key //= 255 // (2**bits - 1)
    return (values == key).all(axis=2, keepdims=True)


def _palette(picture: Image.Image) -> NDArray[np.uint8]:
    """All 256 colours. Files may use indices past those that they list, which show as black."""
    listed = np.array(picture.getpalette(), dtype=np.uint8).reshape(-1, 3)
    return np.pad(listed, [(0, 256 - len(listed)), (0, 0)])


def _read_tiff(path: Path) -> Raster:
    file, series = open_tiff(path)
    with file:
        page = series.keyframe
        kind, lossy, colour = page.photometric, is_lossy(page), is_colour(page)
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
            return _read_picture(path)._replace(
                lossy=lossy, placement=placement, turned=orientation in _ORIENTATIONS
            )

        places = series.axes.index("Y"), series.axes.index("X")
        size = [series.shape[place] for place in places]
        check_size("it", *size, channels=series.size // math.prod(size))
        values = np.moveaxis(series.asarray(), places, (0, 1)).reshape(*size, -1)
        values = values.astype(np.uint8) if values.dtype == bool else values
        missing = no_data(values, page.tags.valueof("GDAL_NODATA"), 2)
        sidecar = path.with_name(f"{path.name}.msk")
        masks = [p.asarray() for p in file.pages if p.aspage().is_mask and list(p.shape) == size]
        masks += [tifffile.imread(sidecar)] if sidecar.exists() else []
        masks += [_lerc_mask(file, page)] if page.compression == COMPRESSION.LERC else []
        for mask in masks:
            missing = missing | (mask == 0)[..., None]
        values, missing = (_turn(a, orientation) if np.ndim(a) else a for a in (values, missing))

        alpha = stated_alpha(series)
        return Raster(
            values,
            colour=colour,
            alpha=alpha in ("yes", "by default"),
            stated_alpha=alpha if values.shape[2] == 4 else "no",
            premultiplied=page.extrasamples[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
            inverted=kind == PHOTOMETRIC.MINISWHITE,
            palette=colormap(np.array(page.colormap).T) if kind == PHOTOMETRIC.PALETTE else None,
            lossy=lossy,
            missing=missing,
            bits=min(page.bitspersample, 8),
            placement=placement,
            turned=orientation in _ORIENTATIONS,
        )


def _lerc_mask(file: Any, page: Any) -> NDArray[np.bool_]:
    """The valid pixels. LERC keeps NaN as a mask, which tifffile decodes as 0."""
    valid = np.ones((page.imagelength, page.imagewidth), bool)
    for data, index in file.filehandle.read_segments(page.dataoffsets, page.databytecounts):
        if data and (mask := imagecodecs.lerc_decode(data, masks=True)[1]) is not None:
            top, left = page.decode(data, index)[1][2:4]
            part = valid[top : top + mask.shape[-2], left : left + mask.shape[-1]]
            part &= mask[: len(part), : part.shape[1]]
    return valid


def colormap(colours: NDArray[np.uint16]) -> NDArray[Any]:
    """In 8 bits if that loses nothing. Writers scale those by 1, 256 or 257."""
    for factor in (1, 257, 256):
        if (colours % factor == 0).all() and colours.max() // factor < 256:
            return (colours // factor).astype(np.uint8)
    return colours


def _turn(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (values.swapaxes(0, 1) if transpose else values)[::down, ::across]
