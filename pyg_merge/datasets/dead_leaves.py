"""Generated pictures of overlapping textured shapes, with their true regions."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import fft, ndimage
from skimage.measure import label

Field = NDArray[np.floating]

# Rows are the RGB directions of brightness, warm against cool, and green against magenta.
_COLOUR_AXES = np.array([[1.0, 1.0, 1.0], [0.8, 0.1, -0.9], [-0.5, 0.6, -0.5]])


def dead_leaves(
    height: int = 256, width: int = 256, seed: int = 0
) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Draw a picture of opaque shapes dropped one on another.

    Each shape has its own colour, texture, markings and shading. Shadows, blur and noise then
    fall on the whole picture, so that, as in a photograph, most edges are not region boundaries.

    Returns the RGB image ``[height, width, 3]`` and its regions ``[height, width]``, which are
    4-connected and numbered from 0.

    >>> image, regions = dead_leaves(48, 64, seed=1)
    >>> image.shape, regions.shape
    ((48, 64, 3), (48, 64))
    """
    if height < 1 or width < 1:
        raise ValueError(f"height and width must be positive, got {height} and {width}")
    rng = np.random.default_rng(seed)
    leaves = _drop_leaves(rng, height, width)
    image = _photograph(rng, _paint(rng, leaves))
    return image, (label(leaves, connectivity=1) - 1).astype(np.int32)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _outline(rng: Generator) -> NDArray[np.complexfloating]:
    """A closed curve of about unit radius: a polygon, or a smooth or ragged blob."""
    if rng.random() < 0.25:
        corners = rng.integers(3, 8)
        turn = (np.arange(corners) + rng.uniform(-0.3, 0.3, corners)) / corners
        curve = np.exp(2j * np.pi * turn)
    else:
        harmonics = np.arange(1, 129)
        spectrum = rng.normal(size=(128, 2)) @ [1, 1j] / (harmonics + 1) ** rng.uniform(1.2, 2.4)
        wobble = fft.irfft(np.append(0, spectrum))
        wobble *= rng.uniform(0.05, 0.45) / wobble.std()
        curve = np.exp(wobble + 2j * np.pi * np.arange(256) / 256)
    squash = log_uniform(rng, 0.04, 0.3) if rng.random() < 0.15 else rng.uniform(0.4, 1)
    return (curve.real + 1j * squash * curve.imag) * np.exp(2j * np.pi * rng.random())


def _drop_leaves(rng: Generator, height: int, width: int) -> NDArray[np.int32]:
    """The number, from 1, of the topmost leaf at each pixel."""
    canvas = Image.new("I", (width, height), 1)
    draw = ImageDraw.Draw(canvas)
    count = round(log_uniform(rng, 4, 24))
    radii = np.sqrt(height * width) * np.exp(rng.uniform(np.log(0.06), np.log(0.7), count))
    # Large leaves tend to fall first, or they would hide all the others.
    radii = radii[np.argsort(-radii * rng.lognormal(0, 0.5, count))]
    for number, radius in enumerate(radii, start=2):
        points = _outline(rng) * radius + complex(width * rng.random(), height * rng.random())
        draw.polygon(list(zip(points.real, points.imag, strict=True)), fill=number)
    return np.array(canvas)


def noise_field(
    rng: Generator, shape: tuple[int, ...], period: float, bandwidth: float, stretch: float = 1.0
) -> Field:
    """Unit Gaussian noise whose wavelengths spread log-normally about ``period`` pixels."""
    rows, columns = (fft.next_fast_len(max(side, 32), real=True) for side in shape)
    frequency = fft.fftfreq(rows)[:, None] + 1j * fft.rfftfreq(columns)
    frequency = (frequency * np.exp(2j * np.pi * rng.random())).astype(np.complex64)
    radius = np.sqrt(frequency.real**2 + (stretch * frequency.imag) ** 2) + 1e-6
    gain = np.exp(-0.5 * (np.log(radius * period) / bandwidth) ** 2) / radius
    gain[0, 0] = 0
    phase = rng.standard_normal((*gain.shape, 2), dtype=np.float32).view(np.complex64)[..., 0]
    field = fft.irfft2(gain * phase, (rows, columns))
    return field[: shape[0], : shape[1]] / (field.std() + 1e-20)


def _pattern(rng: Generator, shape: tuple[int, ...]) -> Field:
    """One layer of texture: grain, streaks, patches, spots, veins or stripes."""
    period = log_uniform(rng, 3, 36)
    stretch = log_uniform(rng, 1, 8) if rng.random() < 0.5 else 1.0
    field = noise_field(rng, shape, period, rng.uniform(0.3, 1.4), stretch)
    kind = rng.random()
    if kind < 0.4:
        return field
    if kind < 0.6:
        return np.tanh(field * rng.uniform(2, 8))
    if kind < 0.8:
        return 2 * np.tanh((field - rng.uniform(0.8, 2.2)).clip(0) * 5)
    if kind < 0.92:
        return 2 * np.exp(-((field * rng.uniform(2, 8)) ** 2)) - 0.5
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    angle = rng.uniform(0, np.pi)
    phase = (rows * np.cos(angle) + columns * np.sin(angle)) * 2 * np.pi / (period + 1)
    return np.tanh(3 * np.sin(phase + rng.uniform(0, 4) * noise_field(rng, shape, 80, 0.5)))


def _colour(rng: Generator, brightness: float, chroma: float) -> Field:
    return rng.normal(0, [brightness, chroma, 0.5 * chroma]) @ _COLOUR_AXES


def _surface(rng: Generator, mask: NDArray[np.bool_], chroma: float) -> Field:
    """Log intensities ``[pixels, 3]`` for the pixels of one leaf."""
    surface = np.tile(_colour(rng, 0.42, chroma), (mask.sum(), 1))
    shading = noise_field(rng, mask.shape, log_uniform(rng, 40, 300), 0.8)
    surface += shading[mask, None] * _colour(rng, 0.12, 0.12 * chroma)
    if rng.random() < 0.2:
        return surface
    contrast = log_uniform(rng, 0.04, 0.4)
    patchiness = np.exp(rng.uniform(0, 0.7) * noise_field(rng, mask.shape, 70, 0.7)[mask] - 0.2)
    for _ in range(rng.integers(1, 4)):
        strength = _colour(rng, contrast, 0.8 * contrast * chroma)
        surface += (_pattern(rng, mask.shape)[mask] * patchiness.clip(0, 2))[:, None] * strength
    if rng.random() < 0.4:
        rim = np.exp(-ndimage.distance_transform_edt(mask)[mask] / log_uniform(rng, 1.5, 12))
        surface += rim[:, None] * rng.normal(-0.15, 0.25)
    return surface


def _paint(rng: Generator, leaves: NDArray[np.int32]) -> Field:
    """Log intensities ``[height, width, 3]``, before lighting."""
    scene = np.zeros((*leaves.shape, 3), dtype=np.float32)
    chroma = log_uniform(rng, 0.06, 0.35) * (rng.random() > 0.08)
    for number, box in enumerate(ndimage.find_objects(leaves), start=1):
        if box is not None:
            mask = leaves[box] == number
            scene[box][mask] = _surface(rng, mask, chroma)
    return scene + _colour(rng, 0.15, 0.7 * chroma).astype(np.float32)


def _photograph(rng: Generator, scene: Field) -> NDArray[np.uint8]:
    """Light the scene and record it with an imperfect camera."""
    shape = scene.shape[:2]
    shadow = np.tanh(noise_field(rng, shape, log_uniform(rng, 30, 200), 0.8) * rng.uniform(0.5, 4))
    image = 1 - np.exp(-0.6 * np.exp(1.3 * scene + rng.uniform(0, 0.2) * shadow[..., None]))
    blur = rng.uniform(0.4, 0.9)
    image = ndimage.gaussian_filter(image, (blur, blur, 0))
    if rng.random() < 0.4:
        blur = rng.uniform(1, 3)
        defocus = (0.5 + noise_field(rng, shape, 250, 0.5)).clip(0, 1)[..., None]
        image += defocus * (ndimage.gaussian_filter(image, (blur, blur, 0)) - image)
    # Cameras and JPEG keep less detail in colour than in brightness.
    grey = image.mean(axis=2, keepdims=True)
    image = grey + ndimage.gaussian_filter(image - grey, (0.9, 0.9, 0))
    grain = rng.normal(size=grey.shape) + 0.4 * rng.normal(size=image.shape)
    image += log_uniform(rng, 0.002, 0.025) * grain
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8)
