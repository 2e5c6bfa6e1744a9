"""Generated pictures of small objects on a background, as a microscope gives them."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from .dead_leaves import log_uniform, noise_field


def spots(
    height: int = 256, width: int = 256, seed: int = 0
) -> tuple[NDArray[np.uint16], NDArray[np.int32]]:
    """Draw round objects, some of which touch, with blur, uneven light and photon noise.

    Most pictures are bright on dark, as in fluorescence. Returns the grey image and its labels,
    both ``[height, width]``, in which 0 is the background.

    >>> image, labels = spots(64, 64, seed=1)
    >>> bool(labels.max() > 1), int(labels.min())
    (True, 0)
    """
    rng, shape = np.random.default_rng(seed), (height, width)
    radius = log_uniform(rng, 3, 20)
    count = max(round(log_uniform(rng, 0.01, 0.5) * height * width / (np.pi * radius**2)), 2)
    warp = [rng.uniform(0, 0.12) * radius * noise_field(rng, shape, 3 * radius, 0.4) for _ in "yx"]
    place = np.indices(shape) + warp
    place = place[0] + 1j * place[1]
    # A pixel belongs to the object whose centre is nearest, in units of that object's radii.
    depth, labels = np.ones(shape), np.zeros(shape, np.int32)
    for number in range(1, min(count, 200) + 1):
        centre, size = rng.integers(shape), max(radius * rng.lognormal(0, 0.2), 2.5)
        box = tuple(slice(max(c - int(2 * size), 0), c + int(2 * size)) for c in centre)
        if depth[box][np.abs(place[box] - complex(*centre)) < 0.8 * size].min(initial=1) < 0.8:
            continue
        offset = (place[box] - complex(*centre)) * np.exp(2j * np.pi * rng.random()) / size
        own = np.hypot(offset.real, offset.imag / rng.uniform(0.6, 1))
        labels[box][own < depth[box]] = number
        depth[box] = np.minimum(depth[box], own)
    light = rng.lognormal(0, rng.uniform(0, 0.5), labels.max() + 1)[labels] * (labels > 0)
    light *= 1 - rng.uniform(0, 0.8) * depth ** rng.uniform(2, 6)
    light *= np.exp(rng.uniform(0, 0.25) * noise_field(rng, shape, log_uniform(rng, 3, 12), 0.6))
    blur = log_uniform(rng, 0.3, 0.8 + radius / 8)
    light = ndimage.gaussian_filter(light, blur) + rng.uniform(0, 0.4) * ndimage.gaussian_filter(
        light, radius
    )
    light += log_uniform(rng, 0.01, 0.4) * (
        3 + noise_field(rng, shape, log_uniform(rng, 150, 600), 0.5)
    ).clip(0)
    photons = log_uniform(rng, 3, 3000)
    image = rng.poisson(light * photons) / photons + rng.normal(
        0, rng.random() ** 2.5 * min(0.2 + radius / 16, 0.8), shape
    )
    image = (image - image.min()) / (np.ptp(image) or 1)
    image = 1 - image if rng.random() < 0.25 else image
    return np.rint(4095 * image).astype(np.uint16), label(labels, connectivity=1).astype(np.int32)
