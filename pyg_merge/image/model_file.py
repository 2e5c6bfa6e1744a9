"""Model files: safetensors, with the configuration and a format version in the metadata."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from .atomic import write_atomically
from .model import Config, Model

FORMAT_VERSION = 1
DEFAULT_MODEL = Path(__file__).with_name("default.safetensors")

_KEY = "pyg_merge"


def save_model(model: Model, path: Path) -> None:
    """Write the file atomically."""
    # Copies, because safetensors refuses tensors that share memory.
    weights = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    header = json.dumps({"format_version": FORMAT_VERSION, **asdict(model.config)})
    metadata = {_KEY: header, "sha256": _digest(header, weights)}
    write_atomically(path, safetensors.torch.save(weights, metadata))


def load_model(path: Path, encoder: nn.Module | None = None) -> Model:
    """Read a file to the CPU. One that was trained with a custom encoder needs a like `encoder`."""
    path.open("rb").close()  # raises the usual errors, which name the file
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            config = _read_config(metadata)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _digest(metadata[_KEY], weights):
            raise ValueError("it was damaged or altered after saving: its checksum does not match")
        if config.custom_encoder and encoder is None:
            raise ValueError("it has a custom encoder: use Segmenter.load(path, encoder=...)")
        if encoder is not None and not config.custom_encoder:
            raise ValueError("it was not trained with a custom `encoder`")
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ValueError("it has NaN or infinite weights")
        with torch.random.fork_rng(devices=[]):
            model = Model(config, encoder)
        model.load_state_dict(weights)
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot load {path}: truncated, or not a model file ({error})") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error
    return model.eval()


def _digest(header: str, weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _read_config(metadata: dict[str, str]) -> Config:
    fields = json.loads(metadata.get(_KEY, "null"))
    if not isinstance(fields, dict) or "format_version" not in fields:
        raise ValueError("it is not a pyg-merge model")
    if (version := fields.pop("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads version {FORMAT_VERSION}: "
            "upgrade pyg-merge"
        )
    return Config(**fields)
