"""Images, through Python and the command, beside their peers."""

import itertools
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from skimage import data
from skimage.measure import regionprops_table
from skimage.segmentation import felzenszwalb

from benchmarks.images.bsds import folders
from benchmarks.images.nuclei import otsu_watershed
from benchmarks.images.shared import Array, Sample, mean_count, mean_score, pair_files, read_samples
from benchmarks.speed import commands
from benchmarks.speed.measure import Case
from pyg_merge import Segmenter
from pyg_merge.datasets.spots import spots
from pyg_merge.image.exports import region_table
from pyg_merge.metrics import achievable_accuracy

PEER_SCRIPT = """
import sys; from skimage import io, segmentation
labels = segmentation.felzenszwalb(io.imread(sys.argv[1]), 400, 0.8, 1000)
io.imsave(sys.argv[2], labels.astype("u2"))
"""
SUPERPIXELS = 300


def mosaic(height: int, width: int) -> Array:
    """It has small objects everywhere, and so is not shrunk."""
    return np.tile(data.astronaut(), (height // 512 + 1, width // 512 + 1, 1))[
        :height, :width
    ].copy()


def photograph(height: int, width: int) -> Array:
    """One scene, with a sensor's noise."""
    scene = np.asarray(
        Image.fromarray(data.coffee()).resize((width, height), Image.Resampling.BICUBIC)
    )
    noise = np.random.default_rng(0).integers(-3, 4, scene.shape, np.int16)
    return (scene + noise).clip(0, 255).astype(np.uint8)


def images(args: Namespace) -> Iterator[Case]:
    model, large = Segmenter.load(), (3 * args.side, 4 * args.side)
    for shape, make in itertools.product(((321, 481), large), (photograph, mosaic)):
        image = make(*shape)
        peers = {"felzenszwalb": partial(felzenszwalb, image, 400, 0.8, 1000)}
        name = f"Segmenter.segment, {make.__name__} of {shape[1]}×{shape[0]}"
        yield Case(name, partial(model.segment, image), peers, count=image[..., 0].size)

    nuclei = Segmenter.load("nuclei")
    for side in (args.side // 4, 2 * args.side):
        image = np.tile(spots(256, 256, seed=1)[0].squeeze(), (-(-side // 256),) * 2)[:side, :side]
        peers = {"Otsu and watershed": partial(otsu_watershed, image[..., None], 1, 5)}
        yield Case(
            f"The nuclei model, {side}²", partial(nuclei.segment, image), peers, count=side**2
        )
    labels, columns = nuclei.segment(image), ("label", "area", "centroid", "bbox", "intensity_mean")
    peers = {"regionprops_table": partial(regionprops_table, labels, image, columns)}
    yield Case(f"region_table, {side}²", partial(region_table, labels, image), peers, count=side**2)


def image_command(args: Namespace) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "photo.jpg")
        ours = commands.segment(folder, file)
        peer = partial(commands.script, PEER_SCRIPT, file, Path(folder, "peer.png"))
        Image.fromarray(photograph(321, 481)).save(file)
        peers = {"a felzenszwalb script": peer(), "import torch": commands.script("import torch")}
        yield Case("pyg-merge segment, photograph of 481×321", ours, peers)
        Image.fromarray(mosaic(3 * args.side, 4 * args.side)).save(file)
        name = f"pyg-merge segment, mosaic of {4 * args.side}×{3 * args.side}"
        yield Case(name, ours, {"a felzenszwalb script": peer()})
        Image.fromarray(mosaic(7 * args.side, 7 * args.side)).save(file)
        name = f"pyg-merge segment, mosaic of {7 * args.side}²"
        yield Case(name, ours, {}, count=(7 * args.side) ** 2)


def seeds(
    image: Array, count: int, iterations: int, levels: int, prior: int, colours: int
) -> Array:
    height, width, _ = image.shape
    tool = cv2.ximgproc.createSuperpixelSEEDS(width, height, 3, count, levels, prior)
    tool.iterate(cv2.cvtColor(image, colours), iterations)
    return tool.getLabels()


def lsc(image: Array, count: int, iterations: int, ratio: float, blur: int) -> Array:
    lab = cv2.cvtColor(cv2.GaussianBlur(image, (blur, blur), 0), cv2.COLOR_RGB2Lab)
    tool = cv2.ximgproc.createSuperpixelLSC(lab, round((image[..., 0].size / count) ** 0.5), ratio)
    tool.iterate(iterations)
    tool.enforceLabelConnectivity()
    return tool.getLabels()


def tuned(
    method: Callable[..., Array], iterations: int, grid: list, samples: list[Sample]
) -> tuple:
    """The most accurate setting that gives at most a tenth too many superpixels."""

    def accuracy(setting: tuple) -> float:
        found = [method(image, *setting) for image, _ in samples]
        fits = mean_count(found) <= 1.1 * SUPERPIXELS
        return fits * mean_score(achievable_accuracy, found, samples)

    return max(itertools.product((270, 330, 400), [iterations], *grid), key=accuracy)


def superpixels(args: Namespace) -> Iterator[Case]:
    """Peers are tuned on training images. Accuracy is on all the val images, and time on ten."""
    cv2.setNumThreads(torch.get_num_threads())
    tuning = read_samples(pair_files(*folders(args.data / "BSDS500", "train"))[::25])
    samples, model = (
        read_samples(pair_files(*folders(args.data / "BSDS500", "val"))),
        Segmenter.load(),
    )

    def entry(name: str, method: Callable[..., Array], *setting: object) -> tuple:
        found = [method(image, *setting) for image, _ in samples]
        asa = mean_score(achievable_accuracy, found, samples)
        title = f"{name} (ASA {asa:.3f} at {mean_count(found):.0f})"
        return title, lambda: [method(image, *setting) for image, _ in samples[:10]]

    grids = {
        seeds: [(2, 4), (1, 3), (cv2.COLOR_RGB2Lab, cv2.COLOR_RGB2HSV)],
        lsc: [(0.04, 0.075, 0.15), (1, 3)],
    }
    peers = dict(
        entry(f"{method.__name__.upper()}, {n} iterations", method, *tuned(method, n, grid, tuning))
        for (method, grid), n in itertools.product(grids.items(), (2, 10))
    )
    yield Case(*entry(f"{SUPERPIXELS} superpixels", model.segment, SUPERPIXELS), peers)
