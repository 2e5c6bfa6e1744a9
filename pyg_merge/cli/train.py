"""`pyg-merge train`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from . import options
from .options import fatal_errors, folder_option

_DECISIONS = {
    True: "It finds objects, and writes the background as 0. --no-background turns that off.",
    False: "It has no background: every pixel joins a segment. --background asks for one.",
}


def train(
    images: Annotated[Path, folder_option("The training images.")],
    labels: options.Labels,
    out: Annotated[Path, Option(dir_okay=False, help="The model file to write.")],
    background: Annotated[
        bool | None, Option(help="Whether label 0 is a background. Default: held-out images tell.")
    ] = None,
    channels: options.Channels = None,
    ignore_label: options.IgnoreLabel = None,
    model: Annotated[
        str | None, Option(metavar="FILE", help="A model to start from, such as nuclei.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Default: 1,000 to 16,000, by the amount of data.")
    ] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="Add a pretrained timm network's features.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Repeats a run on the same machine.")] = 0,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Train a model. If it is interrupted, the file holds the best one so far."""
    if model and backbone:
        raise typer.BadParameter("give --model or --backbone, not both")
    chosen = options.parse_channels(channels)

    from tqdm import tqdm

    from ..image.folders import Destinations, pair_files, read_pair
    from ..image.segmenter import Segmenter

    with fatal_errors():
        pairs = pair_files(images, labels)
        destinations = Destinations((path for pair in pairs for path in pair), overwrite)
        destinations.claim(out, images)
        destinations.check_free(out)
        segmenter = Segmenter.load(model, device=device) if model else Segmenter(backbone, device)
        examples = [read_pair(*pair) for pair in tqdm(pairs, "Reading", disable=quiet)]
        out.parent.mkdir(parents=True, exist_ok=True)
        try:
            segmenter.fit(
                (image for image, _ in examples),
                (truth for _, truth in examples),
                background=background,
                channels=chosen,
                ignore_label=ignore_label,
                steps=steps,
                seed=seed,
                checkpoint=out,
                progress=not quiet,
            )
        finally:
            if segmenter.validation is not None:
                threshold, covering, vi, f1 = segmenter.validation
                scores = f"covering {covering:.3f} and VI {vi:.2f}"
                scores = scores if f1 is None else f"F1 {f1:.3f}, {scores}"
                typer.echo(f"Saved {out}: threshold {threshold:.2f}, held-out {scores}")
                typer.echo(_DECISIONS[segmenter.background])
