"""Reading images and labels from files whole, and encoding results."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from ..segment.reading import as_ids
from .arrays import check_size
from .containers import HDF5_SUFFIXES, encode_hdf5, encode_zarr
from .overlay import draw_boundaries as draw_boundaries
from .placement import Placement
from .sources import Location, open_image, open_labels
from .stack import Stack, guess_axes
from .tiff import TIFF_SUFFIXES

_PICTURE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".avif",
    ".bmp",
    ".gif",
    ".pgm",
    ".ppm",
)
IMAGE_SUFFIXES = (*_PICTURE_SUFFIXES, *TIFF_SUFFIXES, ".npy", *HDF5_SUFFIXES, ".zarr")
LABEL_SUFFIXES = (*IMAGE_SUFFIXES, ".mat")
OVERLAY_SUFFIX = ".overlay.png"


def read_image(path: str | Path, axes: str | None = None) -> NDArray[Any]:
    """An image file as [H, W, C], the way up that a viewer shows it, or a volume as [Z, Y, X, C].

    Time points come first. Values keep their precision, and palette and CMYK pictures become RGB.
    If any pixel is transparent or has the file's no-data value, the result is a masked array.

    Args:
        path: A file, or with several arrays in it, a name such as `cells.h5:raw`.
        axes: Those of the stored array, if the file does not say.
    """
    return read_placed_image(path, axes)[0]


def read_placed_image(path: str | Path, axes: str | None = None) -> tuple[NDArray[Any], Placement]:
    """`read_image`, and where its pixels lie."""
    data, stated, placement, guess, _ = open_image(path, axes is not None)
    with Location.of(path).reading():
        axes = axes or stated or guess or guess_axes(data.shape, "it", None, 0, False)
        (stack := Stack.of(data, axes, "it")).check_size()
    stack = stack.load()
    frames = [stack.at(t).read() for t in range(stack.length("T"))]
    return frames[0] if len(frames) == 1 else np.ma.stack(frames), placement


def read_labels(path: str | Path, masked: bool = True) -> NDArray[np.int64]:
    """A label file as it is stored: [H, W], [annotators, H, W], or a volume.

    The label is a pixel's grey value or palette index, or its colour as 0xRRGGBB. A pixel that
    is fully transparent, not finite or of the file's no-data value is unlabelled, -1. Without
    `masked`, the first and the last of those keep their stored values.
    """
    data = open_labels(path, masked=masked).data
    with Location.of(path).reading():
        if len(data.shape) < 2:
            raise ValueError(f"it has shape {list(data.shape)}, not [H, W] or [annotators, H, W]")
        check_size("it", *sorted(data.shape)[-2:])
        check_size("it", *data.shape)
    ids = data[...]
    with Location.of(path).reading():
        return as_ids(ids, "it")


def encode_labels(
    labels: NDArray[Any], kind: str, placement: Placement | None = None, axes: str = "YX"
) -> bytes | dict[str, bytes]:
    """Labels or a map, as the contents of a "png" (16-bit), "tif", "npy", "h5" or "zarr" file."""
    contents, placement = io.BytesIO(), placement or Placement()
    if kind == "zarr":
        return encode_zarr(labels, axes, placement)
    if kind == "h5":
        return encode_hdf5(
            labels, axes, placement, "labels" if labels.dtype.kind == "i" else "boundaries"
        )
    if kind == "npy":
        np.save(contents, labels)
        return contents.getvalue()
    order = [a for a in "TZYX" if a in "YX" or (a in axes and labels.shape[axes.index(a)] > 1)]
    shape = [labels.shape[axes.index(axis)] for axis in order]
    labels = np.moveaxis(labels, [axes.index(a) for a in order], range(len(order))).reshape(shape)
    if kind == "tif":
        options = placement.tiff_options(labels, "".join(order))
        tifffile.imwrite(contents, labels, compression="zlib", **options)
    elif labels.ndim > 2:
        raise ValueError("a PNG holds no volume or time series: use tif, npy, h5 or zarr")
    elif labels.max() > np.iinfo(np.uint16).max:
        raise ValueError(f"{labels.max():,} segments do not fit in a PNG: use tif or npy")
    else:
        labels = np.rint(labels * 65535) if labels.dtype.kind == "f" else labels
        picture = Image.fromarray(labels.astype(np.uint16))
        picture.save(contents, "PNG", compress_level=3, dpi=placement.dpi)
    return contents.getvalue()


def encode_picture(picture: NDArray[np.uint8]) -> bytes:
    """An RGB picture as the contents of a PNG file."""
    contents = io.BytesIO()
    Image.fromarray(picture).save(contents, "PNG", compress_level=3)
    return contents.getvalue()
