"""What earlier releases saved, in today's terms."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .graph_network import SMOOTHINGS

State = dict[str, Tensor]


def from_format_1(fields: dict[str, Any], weights: State) -> dict[str, Any]:
    """The fields of a format 1 file, which held an image model. `weights` change in place."""
    learned = bool(weights.pop("scorer.learned", True))
    weights |= _scorer(learned, least=0)
    if not learned:
        for name in ("weight", "bias"):
            weights[f"scorer.perceptron.lins.2.{name}"].zero_()
    # The network has since gained the local contrast as an input, and objects as an output.
    first = weights["network.down.0.0.0.weight"]
    weights["network.down.0.0.0.weight"] = torch.cat([first, torch.zeros_like(first)], dim=1)
    weights["network.objects.weight"] = torch.zeros(12, 16, 3, 3)
    weights["network.objects.bias"] = torch.zeros(12)
    normalisation = "joint" if fields.get("channels") == 3 else "separate"
    return fields | {"domain": "image", "normalisation": normalisation}


def from_mesh_weights_1(old: State, fresh: State) -> State:
    """The `state_dict` of a `MeshSegmenter` of version 0.1, as that of a `Model` like `fresh`."""
    new = fresh | _scorer(learned=True, least=1)  # it counted patches, not their area
    for name, value in old.items():
        if "pool." in name:
            new[name.replace("pool.scorer", "scorer.perceptron")] = value
        else:
            new[f"network.{name}"] = value
    # The network has since gained last inputs and a first output, which these weights ignore.
    new["network.edges.0.weight"] = pad(old["edges.0.weight"], (0, len(SMOOTHINGS)))
    new["network.edges.2.weight"] = pad(old["edges.2.weight"], (0, 0, 1, 0))
    new["network.edges.2.bias"] = pad(old["edges.2.bias"], (1, 0))
    new["network.skip.weight"] = torch.zeros_like(fresh["network.skip.weight"])
    nodes, rest = old["pool.scorer.lins.0.weight"].tensor_split([len(old["nodes.2.bias"])], dim=1)
    new["scorer.perceptron.lins.0.weight"] = torch.cat([nodes, pad(rest, (1, 0))], dim=1)
    return new


def _scorer(learned: bool, least: float) -> State:
    """A scorer was once either a perceptron alone or average linkage alone, at any size."""
    limits = torch.tensor([[least] * 2, [1e30] * 2])
    return {"scorer.trust": torch.tensor(1.0 - learned), "scorer.limits": limits}
