"""Users' images and label arrays, checked and put in one form."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from skimage.measure import label

MAX_PIXELS = 80_000_000
UNLABELLED = -1


def check_size(name: str, height: int, width: int) -> None:
    """Refuse a picture that is empty or past `MAX_PIXELS`."""
    if height * width == 0:
        raise ValueError(f"{name} has no pixels")
    if height * width > MAX_PIXELS:
        raise ValueError(f"{name} is {width}×{height}, past the limit of {MAX_PIXELS:,} pixels")


def as_image(image: ArrayLike, name: str = "`image`") -> NDArray[Any]:
    """The image as [H, W, C], in its own dtype."""
    # As an array, such a picture's palette indices or inks would pass for grey or RGBA.
    if isinstance(image, Image.Image) and image.mode in ("P", "CMYK", "LA"):
        image = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "buif":
        raise ValueError(f"{name} must be an array of real numbers, not of {pixels.dtype}")
    if pixels.ndim not in (2, 3) or pixels.shape[2:] == (0,):
        raise ValueError(f"{name} must have shape [H, W] or [H, W, C], not {list(pixels.shape)}")
    check_size(name, *pixels.shape[:2])
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ValueError(f"{name} has NaN or infinite values")
    return pixels if pixels.ndim == 3 else pixels[..., None]


def model_channels(images: list[NDArray[Any]]) -> int:
    """The channels of a model for these images: 3 for grey, RGB and RGBA pictures."""
    counts = {image.shape[2] for image in images}
    if counts == {4} and all((image[..., 3] == white_level(image)).all() for image in images):
        return 3
    if len(counts) == 1:
        return 3 if counts == {1} else counts.pop()
    if all(map(is_picture, images)):
        return 3
    raise ValueError(f"the images have different numbers of channels: {sorted(counts)}")


def is_picture(image: NDArray[Any]) -> bool:
    """Whether it is grey, RGB or RGBA. Unlike a measurement, opacity is constant or mostly full."""
    if image.shape[2] != 4:
        return image.shape[2] in (1, 3)
    last = image[..., 3]
    full = np.count_nonzero(last == white_level(image))
    return bool(last.min() == last.max() > 0 or 2 * full > np.count_nonzero(last))


def to_float(image: NDArray[Any], channels: int) -> NDArray[np.float32]:
    """A new [channels, H, W] array, in which white is 1 for integer images.

    For three channels, grey is repeated and RGBA is laid on white.
    """
    given = image.shape[2]
    if given != channels and not (channels == 3 and is_picture(image)):
        expected = "a grey, RGB or RGBA image" if channels == 3 else f"{channels} channels"
        doubt = ", and the last does not look like opacity" if (channels, given) == (3, 4) else ""
        raise ValueError(
            f"the model takes {expected}, but the image has {given} channels{doubt}: its shape is "
            f"{list(image.shape)}, read as [H, W, C]"
        )
    planes = np.array(image.transpose(2, 0, 1), dtype=np.float32, order="C")
    planes /= np.float32(white_level(image))
    if given == 4 and channels == 3:
        opacity = planes[3].clip(0, 1)
        planes = planes[:3]
        planes *= opacity
        planes += 1 - opacity
    return planes if len(planes) == channels else planes.repeat(channels, axis=0)


def standardise(image: NDArray[Any], channels: int, normalisation: str) -> torch.Tensor:
    """The image as [channels, H, W] with mean 0 and variance 1, so its range does not matter.

    With a "joint" `normalisation`, as for colours, the channels share one scale.
    """
    planes = to_float(image, channels)
    for group in [planes] if normalisation == "joint" else planes:
        group -= group.mean(dtype=np.float64).astype(np.float32)
        # Dividing by the peak first keeps the squares within float32.
        if (peak := max(group.max(), -group.min())) > 0:
            group /= peak
            group /= np.sqrt(np.square(group).mean())
    return torch.from_numpy(planes)


def as_ids(labels: ArrayLike, name: str) -> NDArray[np.int64]:
    """Integer ids. Floats are accepted if they are whole numbers, as many tools save them."""
    ids = np.asarray(labels)
    whole = ids.dtype.kind in "bui" or (
        ids.dtype.kind == "f" and np.isfinite(ids).all() and (ids == np.rint(ids)).all()
    )
    if not whole:
        raise ValueError(f"{name} must hold whole numbers")
    if ids.size and int(ids.max()) > np.iinfo(np.int64).max:  # they would wrap to unlabelled
        raise ValueError(f"{name} must hold numbers below 2**63")
    return ids.astype(np.int64)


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


def as_superpixels(superpixels: ArrayLike, shape: tuple[int, ...]) -> torch.Tensor:
    """The 4-connected pieces of the user's superpixels, numbered from 0."""
    ids = as_ids(superpixels, "`superpixels`")
    if ids.shape != shape[:2]:
        raise ValueError(f"`superpixels` must have shape {list(shape[:2])}, not {list(ids.shape)}")
    return torch.from_numpy(label(ids - ids.min() + 1, connectivity=1).astype(np.int32) - 1)


def white_level(image: NDArray[Any]) -> int:
    """The value of white, and of full opacity."""
    if image.dtype.kind == "u" and image.itemsize <= 2:
        return np.iinfo(image.dtype).max
    # Other types have no conventional range, and hold 8-bit values as often as values up to 1.
    return 255 if image.max() > 2 else 1
