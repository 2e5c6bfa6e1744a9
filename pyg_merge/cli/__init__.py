"""The `pyg-merge` command. Heavy imports wait until a command runs, so that help is instant."""

import gc
import warnings

import typer

from . import evaluate, segment, train
from .options import with_groups

app = typer.Typer(
    help="Segment images, volumes, clouds and meshes, with a model that learns from your labels.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (train.train, segment.segment, evaluate.evaluate):
    app.command()(with_groups(command))


@app.callback()
def _start() -> None:
    # PyG's import calls a deprecated function, and Pillow warns of images that are then refused.
    warnings.filterwarnings("ignore", "`torch.jit.script`")
    warnings.filterwarnings("ignore", ".*decompression bomb")
    gc.set_threshold(100_000)  # otherwise the collector keeps rescanning torch's imports
