"""Model files: safetensors, with the configuration and a format version in the metadata."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .atomic import write_atomically
from .migration import from_format_1
from .model import Config, Model

FORMAT_VERSION = 3

_CLASSES = {"image": "Segmenter", "mesh": "MeshSegmenter", "graph": "GraphSegmenter"}
_KEY = "pyg_merge"


def save_model(model: Model, path: Path) -> None:
    """Write the file atomically."""
    # Copies, because safetensors refuses tensors that share memory.
    weights = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    fields = {"format_version": FORMAT_VERSION, "domain": model.config.domain}
    header = json.dumps(fields | asdict(model.config))
    metadata = {_KEY: header, "sha256": _digest(header, weights)}
    write_atomically(path, safetensors.torch.save(weights, metadata))


def load_model(path: Path, kind: type[Config], build: Callable[[Any], Model]) -> Model:
    """Read a file with settings of `kind` to the CPU, into the model that `build` makes of them."""
    path.open("rb").close()  # raises the usual errors, which name the file
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version, fields = _read_header(metadata)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _digest(metadata[_KEY], weights):
            raise ValueError("it was damaged or altered after saving: its checksum does not match")
        if version == 1:
            fields = from_format_1(fields, weights)
        if (domain := fields.pop("domain", None)) != kind.domain:
            reader = _CLASSES.get(domain, "a later release")
            raise ValueError(f"its domain is {domain!r}: use {reader}")
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ValueError("it has NaN or infinite weights")
        with torch.random.fork_rng(devices=[]):
            model = build(kind(**fields))
        model.load_state_dict(weights)
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot load {path}: truncated, or not a model file ({error})") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    return model.eval()


def domain_of(path: Path) -> str | None:
    """What a model file is for, or None if it is none. Loading it says what is wrong."""
    with (
        suppress(OSError, ValueError, safetensors.SafetensorError),
        safetensors.safe_open(path, "pt") as file,
    ):
        return _read_header(file.metadata() or {})[1].get("domain", "image")
    return None


def model_digest(model: Model) -> str:
    """A checksum of its weights."""
    return _digest("", {name: x.cpu().contiguous() for name, x in model.state_dict().items()})


def _digest(header: str, weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _read_header(metadata: dict[str, str]) -> tuple[int, dict[str, Any]]:
    fields = json.loads(metadata.get(_KEY, "null"))
    if not isinstance(fields, dict) or "format_version" not in fields:
        raise ValueError("it is not a pyg-merge model")
    if (version := fields.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade pyg-merge"
        )
    return version, fields
