"""Users' images and label arrays, checked and put in one form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from skimage.measure import label

from .scaling import standardise

MAX_PIXELS = 80_000_000
UNLABELLED = -1


def check_size(name: str, height: int, width: int) -> None:
    """Refuse a picture that is empty or past `MAX_PIXELS`."""
    if height * width == 0:
        raise ValueError(f"{name} has no pixels")
    if height * width > MAX_PIXELS:
        raise ValueError(f"{name} is {width}×{height}, past the limit of {MAX_PIXELS:,} pixels")


def as_image(image: ArrayLike, name: str = "`image`") -> NDArray[Any]:
    """The image as [H, W, C], in its own dtype. A masked array stays one."""
    # As an array, palette indices, inks or other colour spaces would pass for grey or RGB.
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        if image.has_transparency_data:
            layers = np.asarray(
                (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
            )
            image = with_mask(layers[..., :3], layers[..., 3:] == 0)
        else:
            image = np.asarray(image if image.mode in ("1", "L") else image.convert("RGB"))
    pixels = image if np.ma.isMaskedArray(image) else np.asarray(image)
    assert isinstance(pixels, np.ndarray)
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"{name} must be an array of real numbers, not of {pixels.dtype}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] == (0,):
        raise ValueError(f"{name} must have shape [H, W] or [H, W, C], not {list(pixels.shape)}")
    check_size(name, *pixels.shape[:2])
    return pixels if pixels.ndim == 3 else pixels[..., None]


def with_mask(values: NDArray[Any], missing: NDArray[np.bool_] | bool) -> NDArray[Any]:
    """A masked array, if anything is `missing`."""
    return (
        np.ma.array(values, mask=np.broadcast_to(missing, values.shape).copy())
        if np.any(missing)
        else values
    )


def choose_channels(image: NDArray[Any], chosen: Sequence[int] | None) -> NDArray[Any]:
    if chosen is None:
        return image
    count = image.shape[2]
    if len(chosen) == 0 or not all(k in range(count) for k in chosen):
        raise ValueError(
            f"`channels` is {list(chosen)}, but the image has channels 0 to {count - 1}"
        )
    if count == 4 and 3 not in chosen and is_picture(image):
        return with_mask(image[..., list(chosen)], np.asarray(image)[..., 3:] == 0)
    return image[..., list(chosen)]


def model_channels(images: list[NDArray[Any]]) -> int:
    """The channels of a model for these images: 3 for grey, RGB and RGBA pictures."""
    counts = {image.shape[2] for image in images}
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
    if image.shape[2] != 4:
        return image.shape[2] in (1, 3)
    last = np.asarray(image)[..., 3]
    full = np.count_nonzero(last == white_level(last))
    return bool(
        is_cutout(last) or last.min() == last.max() > 0 or 2 * full > np.count_nonzero(last)
    )


def data_and_mask(
    image: NDArray[Any], opacity: bool
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """The plain values, and which pixels [H, W] are data, or None if all are.

    Masked and non-finite pixels are not, nor with `opacity` the transparent ones of an RGBA image.
    """
    values, missing = np.asarray(image), []
    if np.ma.is_masked(image):
        missing.append(np.ma.getmaskarray(image).any(axis=2))
    if opacity and values.shape[2] == 4 and is_picture(values):
        missing.append(values[..., 3] == 0)
        values = values[..., :3]
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        missing.append(~finite.all(axis=2))
    valid = ~np.any(missing, axis=0)
    return values, None if valid.all() else valid


def prepare(
    image: NDArray[Any], channels: int, joint: bool, chosen: Sequence[int] | None
) -> tuple[torch.Tensor, NDArray[np.bool_] | None]:
    """The `chosen` channels, standardised as [channels, H, W] for a model, and the valid pixels."""
    values, valid = data_and_mask(choose_channels(image, chosen), channels == 3 and chosen is None)
    given = values.shape[2]
    if given != channels and not (channels == 3 and given in ((1,) if chosen is None else (1, 2))):
        expected = "a grey, RGB or RGBA image" if channels == 3 else f"{channels} channels"
        doubt = ", and the last does not look like opacity" if (channels, given) == (3, 4) else ""
        raise ValueError(
            f"the model takes {expected}, but the image has {given} channels{doubt}: its shape is "
            f"{list(image.shape)}, read as [H, W, C]. Choose some with --channels (`channels`)"
        )
    planes = standardise(values, valid, joint and given != 2)
    if given == 2 != channels:
        planes = torch.cat([planes, planes.mean(0, keepdim=True)])
    return planes.expand(channels, -1, -1), valid


def as_ids(labels: ArrayLike, name: str) -> NDArray[np.int64]:
    """Integer ids, from whole numbers of any type. Masked and non-finite ones are unlabelled."""
    ids = np.asarray(labels)
    missing = np.ma.getmask(labels) | (ids.dtype.kind == "f" and ~np.isfinite(ids))
    ids = np.where(missing, ids.dtype.type(0), ids) if np.any(missing) else ids
    whole = ids.dtype.kind in "bui" or (ids.dtype.kind == "f" and (ids == np.rint(ids)).all())
    if not whole:
        raise ValueError(f"{name} must hold whole numbers")
    if ids.size and int(ids.max()) > np.iinfo(np.int64).max:  # they would wrap to unlabelled
        raise ValueError(f"{name} must hold numbers below 2**63")
    ids = ids.astype(np.int64)
    ids[np.broadcast_to(missing, ids.shape)] = UNLABELLED
    return ids


def as_regions(
    labels: ArrayLike, shape: tuple[int, ...], ignore_label: int | None, name: str
) -> NDArray[np.int32]:
    """Each annotator's connected regions [annotators, H, W], with -1 where there is no label."""
    ids = as_ids(labels, name)
    if ids.ndim not in (2, 3) or ids.shape[-2:] != shape[:2] or ids.size == 0:
        raise ValueError(
            f"{name} must have the image's shape {list(shape[:2])}, or "
            f"[annotators, {shape[0]}, {shape[1]}], not {list(ids.shape)}"
        )
    ids = ids.reshape(-1, *shape[:2])
    ids[(ids < 0) | (ids == ignore_label)] = UNLABELLED
    # A region may continue through a corner, unless that would cross a thin unlabelled line.
    pieces = [label(plane, UNLABELLED, connectivity=1 if plane.min() < 0 else 2) for plane in ids]
    return np.stack(pieces).astype(np.int32) - 1


def on_background(regions: NDArray[np.int32], background: NDArray[np.bool_]) -> NDArray[np.int32]:
    """The `regions` numbered from 1, with all of the `background` as one region 0."""
    return np.where(background, 0, regions + (regions >= 0))


def as_superpixels(
    superpixels: ArrayLike, shape: tuple[int, ...], valid: NDArray[np.bool_] | None
) -> torch.Tensor:
    """The 4-connected pieces of the user's superpixels, from 1, and 0 where not `valid`."""
    ids = as_ids(superpixels, "`superpixels`")
    if ids.shape != shape[:2]:
        raise ValueError(f"`superpixels` must have shape {list(shape[:2])}, not {list(ids.shape)}")
    ids = (ids - ids.min() + 1) * (True if valid is None else valid)
    return torch.from_numpy(label(ids, connectivity=1).astype(np.int32))


def white_level(image: NDArray[Any]) -> int:
    """The value of white, and of full opacity."""
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return np.iinfo(image.dtype).max
    # Other types have no conventional range, and hold 8-bit values as often as values up to 1.
    return 255 if image.max() > 2 else 1
