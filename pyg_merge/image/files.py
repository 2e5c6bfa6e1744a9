"""Reading images and labels from files, and encoding results."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from scipy.io import loadmat
from skimage.segmentation import find_boundaries

from .arrays import (
    MAX_PIXELS,
    UNLABELLED,
    as_ids,
    as_image,
    check_size,
    data_and_mask,
    is_cutout,
    is_picture,
    white_level,
    with_mask,
)
from .placement import Placement
from .raster import TIFF_SUFFIXES, Raster, read_raster
from .scaling import standardise

_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif")
IMAGE_SUFFIXES = (*_PICTURE_SUFFIXES, *TIFF_SUFFIXES, ".pgm", ".ppm", ".npy")
LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".mat")
OVERLAY_SUFFIX = ".overlay.png"


def read_image(path: str | Path) -> NDArray[Any]:
    """An image file as [H, W, C], the way up that a viewer shows it.

    Values keep their precision, and palette and CMYK pictures become RGB. If any pixel is
    transparent or has the file's no-data value, the result is a masked array.
    """
    return read_placed_image(path)[0]


def read_placed_image(path: str | Path) -> tuple[NDArray[Any], Placement]:
    """`read_image`, and where its pixels lie."""
    path = Path(path)
    with _reading(path):
        if path.suffix.lower() == ".npy":
            return np.array(as_image(np.load(path, mmap_mode="r"), "it")), Placement()
        raster = read_raster(path, allow_pages=False)
        shown, missing = as_image(raster.values, "it"), raster.missing
        # Many tools mark any fourth channel of a TIFF as opacity, so its values have to tell.
        doubtful = path.suffix.lower() in TIFF_SUFFIXES and shown.shape[2] > 2
        doubtful = doubtful and not (is_cutout(shown[..., -1]) or is_picture(shown))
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
        return with_mask(shown, missing), raster.placement


def read_labels(path: str | Path, masked: bool = True) -> NDArray[np.int64]:
    """A label file as [H, W], or as [annotators, H, W].

    The label is a pixel's grey value or palette index, or its colour as 0xRRGGBB. A pixel that
    is fully transparent, not finite or of the file's no-data value is unlabelled, -1. Without
    `masked`, the first and the last of those keep their stored values.
    """
    path = Path(path)
    with _reading(path):
        if path.suffix.lower() == ".npy":
            ids = np.load(path, mmap_mode="r")
        elif path.suffix.lower() == ".mat":
            ids = _read_bsds(path)
        else:
            ids = _raster_ids(read_raster(path, allow_pages=True), masked)
        if ids.ndim not in (2, 3):
            raise ValueError(f"it has shape {list(ids.shape)}, not [H, W] or [annotators, H, W]")
        check_size("it", *ids.shape[-2:])
        return as_ids(ids, "it")


def encode_labels(
    labels: NDArray[np.integer], kind: str, placement: Placement | None = None
) -> bytes:
    """A label image as the contents of a "png" (16-bit), "tif" or "npy" (both 32-bit) file."""
    contents, placement = io.BytesIO(), placement or Placement()
    if kind == "npy":
        np.save(contents, labels)
    elif kind == "tif":
        tifffile.imwrite(contents, labels, compression="zlib", **placement.tiff_options(labels))
    elif labels.max() > np.iinfo(np.uint16).max:
        raise ValueError(f"{labels.max():,} segments do not fit in a PNG: use tif or npy")
    else:
        picture = Image.fromarray(labels.astype(np.uint16))
        picture.save(contents, "PNG", compress_level=3, dpi=placement.dpi)
    return contents.getvalue()


def draw_boundaries(image: NDArray[Any], labels: NDArray[np.integer]) -> NDArray[np.uint8]:
    """An RGB picture of the image with the segments outlined in yellow, and no data in blue."""
    pixels, valid = data_and_mask(as_image(image), opacity=True)
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (1, 3) or pixels.max() < 128:
        # Such images rarely fill their range, and a few outliers would set it.
        planes = standardise(pixels, valid, joint=pixels.shape[2] == 3).numpy()
        planes = planes if len(planes) == 3 else planes.mean(axis=0, keepdims=True)
        low, high = np.quantile(planes.ravel()[:: planes.size // 100_003 + 1], [0.001, 0.999])
        planes -= low
        planes *= 255 / (min(high - low, 12) or planes.max() or 1)
        pixels = planes.clip(0, 255, out=planes).astype(np.uint8).transpose(1, 2, 0)
    picture = np.broadcast_to(pixels, (*labels.shape, 3)).copy()
    if valid is not None:
        picture[~valid] = (40, 60, 110)
    picture[find_boundaries(labels)] = (255, 230, 0)
    return picture


def encode_picture(picture: NDArray[np.uint8]) -> bytes:
    """An RGB picture as the contents of a PNG file."""
    contents = io.BytesIO()
    Image.fromarray(picture).save(contents, "PNG", compress_level=3)
    return contents.getvalue()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in any failure. Decoders raise errors of many types for damaged files."""
    path.stat()
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ValueError(f"cannot read {path}: past the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ValueError(f"cannot read {path}: it is damaged, or of an unknown format") from error
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _read_bsds(path: Path) -> NDArray[Any]:
    contents = loadmat(path, variable_names=["groundTruth"])
    if "groundTruth" not in contents:
        raise ValueError("it has no `groundTruth` variable, as BSDS files do")
    return np.stack([cell["Segmentation"][0, 0] for cell in contents["groundTruth"].flat])


def _raster_ids(raster: Raster, masked: bool) -> NDArray[np.int64]:
    if raster.lossy:
        raise ValueError("its compression may be lossy, which changes labels: use a lossless PNG")
    values = raster.values
    if values.dtype.kind == "f":
        values = np.where(raster.missing & (np.abs(values) > 1e18), 0, values)
    if raster.colour:
        ids = _pack(values[..., :3])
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


def _pack(colours: NDArray[Any]) -> NDArray[np.int64]:
    """One integer for each colour of [H, W, 3]: the grey value, if all are grey."""
    red, green, blue = as_ids(colours, "it").transpose(2, 0, 1)
    bits = 8 if colours.max() < 256 else 16
    all_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return red if all_grey else (red << bits | green) << bits | blue
