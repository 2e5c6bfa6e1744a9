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
    is_picture,
    to_float,
    white_level,
)
from .raster import TIFF_SUFFIXES, Raster, read_raster

_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif")
IMAGE_SUFFIXES = (*_PICTURE_SUFFIXES, *TIFF_SUFFIXES, ".pgm", ".ppm", ".npy")
LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".mat")
OVERLAY_SUFFIX = ".overlay.png"


def read_image(path: str | Path) -> NDArray[Any]:
    """An image file as [H, W, C], the way up that a viewer shows it.

    Palette and CMYK pictures become RGB, and transparent ones are laid on white. TIFF, `.npy` and
    16-bit PNG files keep their precision, and the first two all their channels.
    """
    path = Path(path)
    with _reading(path):
        if path.suffix.lower() == ".npy":
            return np.array(as_image(np.load(path, mmap_mode="r"), "it"))
        raster = read_raster(path, allow_pages=False)
        values = as_image(raster.values, "it")
        # Many tools mark any fourth channel of a TIFF as opacity, so its values have to tell.
        doubtful = path.suffix.lower() in TIFF_SUFFIXES and raster.colour
        alpha = raster.premultiplied or (raster.alpha and not doubtful)
        shown = values[..., :-1] if alpha else values
        if raster.palette is not None:
            shown = raster.palette[shown[..., 0]]
        if raster.inverted:
            shown = -shown if shown.dtype.kind == "f" else ~shown
        return _on_white(shown, values[..., -1], raster.premultiplied) if alpha else shown


def read_labels(path: str | Path) -> NDArray[np.int64]:
    """A label file as [H, W], or as [annotators, H, W].

    The label is a pixel's grey value or palette index, or its colour as 0xRRGGBB. A fully
    transparent pixel is unlabelled, -1.
    """
    path = Path(path)
    with _reading(path):
        if path.suffix.lower() == ".npy":
            ids = np.load(path, mmap_mode="r")
        elif path.suffix.lower() == ".mat":
            ids = _read_bsds(path)
        else:
            ids = _raster_ids(read_raster(path, allow_pages=True))
        if ids.ndim not in (2, 3):
            raise ValueError(f"it has shape {list(ids.shape)}, not [H, W] or [annotators, H, W]")
        check_size("it", *ids.shape[-2:])
        return as_ids(ids, "it")


def encode_labels(labels: NDArray[np.integer], kind: str) -> bytes:
    """A label image as the contents of a "png" (16-bit), "tif" or "npy" (both 32-bit) file."""
    contents = io.BytesIO()
    if kind == "npy":
        np.save(contents, labels)
    elif kind == "tif":
        tifffile.imwrite(contents, labels, compression="zlib")
    elif labels.max() > np.iinfo(np.uint16).max:
        raise ValueError(f"{labels.max() + 1:,} segments do not fit in a PNG: use tif or npy")
    else:
        Image.fromarray(labels.astype(np.uint16)).save(contents, "PNG", compress_level=3)
    return contents.getvalue()


def draw_boundaries(image: NDArray[Any], labels: NDArray[np.integer]) -> NDArray[np.uint8]:
    """An RGB picture of the image with the segments outlined in yellow."""
    pixels = as_image(image)
    if not is_picture(pixels):
        pixels = pixels.mean(axis=2, keepdims=True)
    planes = to_float(pixels, 3)
    if pixels.dtype != np.uint8:  # deeper images rarely fill their range
        planes -= planes.min()
        planes /= planes.max() or 1
    planes *= 255
    picture = planes.round(out=planes).astype(np.uint8).transpose(1, 2, 0).copy()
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


def _on_white(colours: NDArray[Any], alpha: NDArray[Any], premultiplied: bool) -> NDArray[Any]:
    """Lay `colours` [H, W, C] on white, in place."""
    white = white_level(alpha)
    partly = alpha < white
    opacity = alpha[partly][:, None] / np.float32(white)
    mixed = colours[partly] * (1 if premultiplied else opacity) + white * (1 - opacity)
    colours[partly] = mixed if colours.dtype.kind == "f" else mixed.round().clip(max=white)
    return colours


def _read_bsds(path: Path) -> NDArray[Any]:
    contents = loadmat(path, variable_names=["groundTruth"])
    if "groundTruth" not in contents:
        raise ValueError("it has no `groundTruth` variable, as BSDS files do")
    return np.stack([cell["Segmentation"][0, 0] for cell in contents["groundTruth"].flat])


def _raster_ids(raster: Raster) -> NDArray[np.int64]:
    if raster.lossy:
        raise ValueError("its compression may be lossy, which changes labels: use a lossless PNG")
    if raster.colour:
        ids = _pack(raster.values[..., :3])
    else:
        planes = raster.values[..., :-1] if raster.alpha else raster.values
        ids = as_ids(planes[..., 0] if planes.shape[2] == 1 else planes.transpose(2, 0, 1), "it")
    if raster.palette is not None:
        # A palette of distinct greys is how PNG optimisers store a grey file.
        used = raster.palette[np.flatnonzero(np.bincount(ids.ravel()))]
        if (used == used[:, :1]).all() and len(set(used[:, 0])) == len(used):
            ids = raster.palette[ids, 0].astype(np.int64)
    if raster.alpha:
        ids[..., raster.values[..., -1] == 0] = UNLABELLED
    return ids


def _pack(colours: NDArray[Any]) -> NDArray[np.int64]:
    """One integer for each colour of [H, W, 3]: the grey value, if all are grey."""
    red, green, blue = as_ids(colours, "it").transpose(2, 0, 1)
    bits = 8 if colours.max() < 256 else 16
    all_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return red if all_grey else (red << bits | green) << bits | blue
