"""Reading images and labels from files, and writing results."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from scipy.io import loadmat
from skimage.segmentation import find_boundaries

from .arrays import MAX_PIXELS, UNLABELLED, as_ids, as_image, check_size, is_picture, to_float

_TIFF = (".tif", ".tiff")
_LOSSY = (".jpg", ".jpeg", ".jfif", ".avif")
IMAGE_SUFFIXES = (*_TIFF, *_LOSSY, ".png", ".webp", ".bmp", ".gif", ".pgm", ".ppm", ".npy")
LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".mat")
OVERLAY_SUFFIX = ".overlay.png"

_STACK_AXES = {"Z": "depth", "T": "time"}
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


def read_image(path: str | Path) -> NDArray[Any]:
    """An image file as [H, W, C], the way up that a viewer shows it.

    Palette and CMYK pictures become RGB, and transparent ones are laid on white. TIFF, `.npy` and
    16-bit PNG files keep all their channels and their precision.
    """
    path = Path(path)
    with _reading(path):
        if path.suffix.lower() == ".npy":
            return np.array(as_image(np.load(path, mmap_mode="r"), "it"))
        if (raw := _read_raw(path)) is not None:
            return as_image(raw[0], "it")
        picture = _read_picture(path)
        if _is_deep(picture):
            return as_image(np.array(picture), "it")
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        return as_image(np.array(picture if picture.mode == "L" else picture.convert("RGB")), "it")


def read_labels(path: str | Path) -> NDArray[np.int64]:
    """A label file as [H, W], or as [annotators, H, W].

    The label is a pixel's grey value or palette index, or its colour as 0xRRGGBB. A fully
    transparent pixel of a colour file is unlabelled, -1.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with _reading(path):
        if suffix in _LOSSY:
            raise ValueError("lossy compression changes labels: save them as PNG or TIFF")
        if suffix == ".npy":
            return as_ids(np.load(path), "it")
        if suffix == ".mat":
            contents = loadmat(path)
            if "groundTruth" not in contents:
                raise ValueError("it has no `groundTruth` variable, as BSDS files do")
            planes = [cell["Segmentation"][0, 0] for cell in contents["groundTruth"].flat]
            return as_ids(np.stack(planes), "it")
        if (raw := _read_raw(path)) is not None:
            values, is_colour = as_ids(raw[0], "it"), raw[1]
            if is_colour:
                return _pack(values)
            return values if values.ndim == 2 else values.transpose(2, 0, 1)
        picture = _read_picture(path)
        if _is_deep(picture) or picture.mode == "L":
            return as_ids(np.array(picture), "it")
        # A palette of greys is how PNG optimisers store a grey file.
        if picture.mode == "P" and not _is_grey_palette(picture):
            return as_ids(np.array(picture), "it")
        return _pack(np.array(picture.convert("RGB" if picture.mode == "P" else "RGBA")))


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
    except Exception as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _read_picture(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        check_size("it", picture.height, picture.width)
        # The further frames of a camera's JPEG are previews.
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise ValueError("it has several frames: save each as its own image")
        return ImageOps.exif_transpose(picture)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def _read_raw(path: Path) -> tuple[NDArray[Any], bool] | None:
    """The values of a file that Pillow would lose precision or channels of, and if they are RGB."""
    if path.suffix.lower() in _TIFF:
        return _read_tiff(path)
    with Image.open(path) as picture:
        if picture.format != "PNG" or picture.tile[0][3] not in ("RGB;16B", "RGBA;16B"):
            return None
        check_size("it", picture.height, picture.width)
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    from imagecodecs import png_decode  # few files need it

    return _turn(png_decode(path.read_bytes()), orientation), True


def _read_tiff(path: Path) -> tuple[NDArray[Any], bool] | None:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = series.keyframe
        kinds = tifffile.PHOTOMETRIC
        grey = page.photometric == kinds.MINISBLACK and page.bitspersample > 1
        if grey and page.extrasamples in [(1,), (2,)]:  # with transparency
            grey = series.dtype != np.uint8
        if not (grey or page.photometric == kinds.RGB):
            return None
        others = [
            (n, axis)
            for n, axis in zip(series.shape, series.axes, strict=True)
            if n > 1 and axis not in "YX"
        ]
        if len(others) > 1 or any(axis in _STACK_AXES for _, axis in others):
            raise ValueError(f"it is a stack ({series.axes}): save each slice as its own image")
        check_size("it", page.imagelength, page.imagewidth)
        values = series.asarray()
        orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
        values = np.moveaxis(values, [series.axes.index(axis) for axis in "YX"], [0, 1])
    values = values.reshape(*values.shape[:2], *[n for n, _ in others])
    # tifffile stores an [H, W, C] array that is not RGB as H pages of W×C, with no axis names.
    if others and others[0][1] == "Q" and values.shape[1] < min(values.shape[0], values.shape[2]):
        values = values.transpose(2, 0, 1)
    return _turn(values, orientation), not grey


def _turn(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (values.swapaxes(0, 1) if transpose else values)[::down, ::across]


def _is_grey_palette(picture: Image.Image) -> bool:
    """Whether the palette entries in use are distinct greys."""
    palette = np.reshape(picture.getpalette() or [], (-1, 3))
    used = np.flatnonzero(picture.histogram())
    if used[-1] >= len(palette):
        return False
    colours = palette[used]
    return bool((colours == colours[:, :1]).all()) and len(set(colours[:, 0])) == len(used)


def _pack(colours: NDArray[np.integer]) -> NDArray[np.int64]:
    """One integer for each colour of [H, W, 3 or 4]: the grey value, if all are grey."""
    red, green, blue = colours[..., :3].transpose(2, 0, 1).astype(np.int64)
    bits = 8 if colours.max() < 256 else 16
    all_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    ids = red if all_grey else (red << bits | green) << bits | blue
    return np.where(colours[..., 3] == 0, UNLABELLED, ids) if colours.shape[2] > 3 else ids
