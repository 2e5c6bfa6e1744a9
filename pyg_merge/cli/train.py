"""`pyg-merge train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .options import Device, IgnoreLabel, Labels, Overwrite, Quiet, fatal_errors, folder_option


def train(
    images: Annotated[Path, folder_option("The training images.")],
    labels: Labels,
    out: Annotated[Path, Option(dir_okay=False, help="The model file to write.")],
    ignore_label: IgnoreLabel = None,
    steps: Annotated[
        int | None, Option(min=1, help="Default: 1,000 to 12,000, by the amount of data.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Add a pretrained timm network's features.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Repeats a run on the same machine.")] = 0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Train a model. If it is interrupted, the file holds the best one so far."""
    from tqdm import tqdm

    from ..image.folders import Destinations, pair_files, read_pair
    from ..image.segmenter import Segmenter

    with fatal_errors():
        pairs = pair_files(images, labels)
        destinations = Destinations((path for pair in pairs for path in pair), overwrite)
        destinations.claim(out, images)
        destinations.check_free(out)
        segmenter = Segmenter(backbone, device)
        examples = [read_pair(*pair) for pair in tqdm(pairs, "Reading", disable=quiet)]
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            segmenter.fit(
                (image for image, _ in examples),
                (truth for _, truth in examples),
                ignore_label=ignore_label,
                steps=steps,
                seed=seed,
                checkpoint=out,
                progress=not quiet,
            )
        finally:
            if segmenter.validation is not None:
                threshold, covering, vi = segmenter.validation
                typer.echo(
                    f"Saved {out}: threshold {threshold:.2f}, "
                    f"held-out covering {covering:.3f} and VI {vi:.2f}"
                )
