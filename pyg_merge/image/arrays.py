"""Users' images and label arrays, checked and put in one form."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import skimage
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ..segment.reading import UNLABELLED, as_ids

MAX_PIXELS = 80_000_000
MAX_VOXELS = 300_000_000
MAX_VALUES = 2_000_000_000  # over all channels

Alpha = Literal["yes", "no", "unstated", "by default"]
"""Whether a file calls its last channel opacity. tifffile does so by default for any fourth."""


class TooLarge(ValueError):
    """An input that is past the limit for memory."""

    advice = ". Plain TIFF, HDF5 and Zarr files are read in blocks"


def check_size(name: str, *shape: int, channels: int = 1) -> None:
    """Refuse an image or a volume that is empty, or too large to segment in memory."""
    limit, unit = (MAX_PIXELS, "pixels") if len(shape) == 2 else (MAX_VOXELS, "voxels")
    if math.prod(shape) == 0:
        raise ValueError(f"{name} has no pixels")
    size = "×".join(map(str, shape[::-1]))
    if math.prod(shape) > limit:
        raise TooLarge(f"{name} is {size}, past the limit of {limit:,} {unit} in memory")
    if math.prod(shape) * channels > MAX_VALUES:
        raise TooLarge(
            f"{name} is {size} with {channels} channels, past the limit of {MAX_VALUES:,} values "
            "in memory"
        )


def as_array(image: Any) -> Any:
    """Something with a shape and a dtype. A masked array stays one, and a file's stays unread."""
    # As an array, palette indices, inks or other colour spaces would pass for grey or RGB.
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        if image.has_transparency_data:
            layers = np.asarray(
                (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
            )
            image = with_mask(layers[..., :3], layers[..., 3:] == 0)
        else:
            image = np.asarray(image if image.mode in ("1", "L") else image.convert("RGB"))
    return image if isinstance(getattr(image, "dtype", None), np.dtype) else np.asarray(image)


def with_mask(values: NDArray[Any], missing: NDArray[np.bool_] | bool) -> NDArray[Any]:
    """A masked array, if anything is `missing`."""
    return (
        np.ma.array(values, mask=np.broadcast_to(missing, values.shape).copy())
        if np.any(missing)
        else values
    )


def choose_channels(
    image: NDArray[Any], chosen: Sequence[int] | None, picture: bool
) -> NDArray[Any]:
    """The `chosen` channels. If it is a `picture`, its transparent pixels are masked."""
    if chosen is None:
        return image
    count = image.shape[-1]
    if len(chosen) == 0 or not all(k in range(count) for k in chosen):
        raise ValueError(
            f"`channels` is {list(chosen)}, but the image has channels 0 to {count - 1}"
        )
    if count == 4 and 3 not in chosen and picture:
        return with_mask(image[..., list(chosen)], np.asarray(image)[..., 3:] == 0)
    return image[..., list(chosen)]


def model_channels(images: list[NDArray[Any]]) -> int:
    """The channels of a model for these pixels [..., C]: 3 for grey, RGB and RGBA pictures."""
    counts = {image.shape[-1] for image in images}
    if counts == {4} and all(is_cutout(np.asarray(image)[..., 3]) for image in images):
        return 3
    if len(counts) == 1:
        return 3 if counts == {1} else counts.pop()
    if all(map(is_picture, images)):
        return 3
    raise ValueError(f"the images have different numbers of channels: {sorted(counts)}")


def is_cutout(opacity: NDArray[Any]) -> bool:
    """Whether a channel is only ever 0 or full, at any usual value of full."""
    full = opacity.max()
    return full in (1, 255, 32767, 65535) and bool(((opacity == 0) | (opacity == full)).all())


def is_picture(image: NDArray[Any]) -> bool:
    """Whether it is grey, RGB or RGBA. Unlike a measurement, opacity is constant or mostly full."""
    if image.shape[-1] != 4:
        return image.shape[-1] in (1, 3)
    last = np.asarray(image)[..., 3]
    full = np.count_nonzero(last == white_level(last))
    return bool(
        is_cutout(last) or last.min() == last.max() > 0 or 2 * full > np.count_nonzero(last)
    )


def data_and_mask(
    image: NDArray[Any], opacity: bool
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """The plain values, and which pixels are data, or None if all are.

    Masked and non-finite pixels are not, nor with `opacity` the transparent ones of an RGBA image.
    """
    values, missing = np.asarray(image), []
    if np.ma.is_masked(image):
        missing.append(np.ma.getmaskarray(image).any(axis=-1))
    if opacity and values.shape[-1] == 4:
        missing.append(values[..., 3] == 0)
        values = values[..., :3]
    if values.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        missing.append(~np.isfinite(values).all(axis=-1))
    valid = ~np.any(missing, axis=0)
    return values, None if valid.all() else valid


def as_regions(
    labels: ArrayLike, shape: tuple[int, ...], ignore_label: int | None, name: str
) -> NDArray[np.int32]:
    """Each annotator's connected regions [annotators, *shape], with -1 where there is no label."""
    ids = as_ids(labels, name)
    if shape not in (ids.shape, ids.shape[1:]) or ids.size == 0:
        raise ValueError(
            f"{name} must have the image's shape {list(shape)}, or "
            f"[annotators, {', '.join(map(str, shape))}], not {list(ids.shape)}"
        )
    ids = ids.reshape(-1, *shape)
    ids[(ids < 0) | (ids == ignore_label)] = UNLABELLED
    # In an image a region may continue through a corner, unless that crosses an unlabelled line.
    reach = 2 if len(shape) == 2 else 1
    pieces = [
        skimage.measure.label(own, UNLABELLED, connectivity=1 if own.min() < 0 else reach)
        for own in ids
    ]
    return np.stack(pieces).astype(np.int32) - 1


def on_background(regions: NDArray[np.int32], background: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The `regions` numbered from 1, with all of the `background` as one region 0."""
    return np.where(background, 0, regions + (regions >= 0))


def white_level(image: NDArray[Any]) -> int:
    """The value of white, and of full opacity."""
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return np.iinfo(image.dtype).max
    # Other types have no conventional range, and hold 8-bit values as often as values up to 1.
    return 255 if image.max() > 2 else 1
