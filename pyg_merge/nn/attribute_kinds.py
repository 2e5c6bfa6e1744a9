"""Telling what each attribute of a `Data` describes, from its length and the words of its name."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import TensorFrame

from ..graph.checks import extremes

Kind = Literal["node", "edge", "graph", "index"]
"""A row per node, a row per edge, anything that a merge leaves alone, or node ids."""

# The words for splits, from the one that a merged node joins first.
_SPLITS = (
    {"train", "training"},
    {"val", "valid", "validation", "dev", "stopping"},
    {"test", "testing", "eval", "holdout"},
)
_LABELS = {"label", "labels", "target", "targets", "class", "classes"}
_NODE_NAMES = {"pos", "z", "feat", "normal", "n_id", "tf"}
_NODES = {"node", "nodes", "vertex", "vertices"}
# What an "index" counts, where that is nodes and where it is not.
_NODE_IDS = {*_NODES, "edge", "hyperedge", "root", "center", "centre", "seed", "src", "dst"}
_OTHER_IDS = {
    *("graph", "sample", "example", "item", "data", "dataset", "file", "row", "batch", "fold"),
    *("split", "class", "task", "time", "frame", "image", "scene", "mesh", "shape", "subject"),
    *("patient", "mol", "molecule"),
}


def attribute_kinds(
    data: Data, values: Mapping[str, Any], num_edges: int, declared: Mapping[str, Kind]
) -> dict[str, Kind]:
    """The kind of each of `values`, which are attributes of `data`. A doubt is a ValueError."""
    num_nodes, num_graphs = len(data.x), getattr(data, "num_graphs", 1)
    counts: dict[Kind, int] = {"node": num_nodes, "edge": num_edges, "graph": num_graphs}
    kinds = {key: kind for key, kind in declared.items() if key in values}
    for key, value in values.items():
        if key not in kinds and _holds_node_ids(key, value, num_nodes, num_graphs):
            kinds[key] = "index"
    links = [key.removesuffix("_index") for key, kind in kinds.items() if kind == "index"]
    for key, value in values.items():
        length = _length(data, key, value)
        if key in kinds:
            _check(key, value, length, kinds[key], counts)
        elif any(key == link or ("edge" in link and key.startswith(f"{link}_")) for link in links):
            kinds[key] = "graph"  # a row per link, however many those are
        else:
            kinds[key] = _by_length(key, length, counts)
    return kinds


def row_dim(data: Data, key: str, value: Any) -> int | None:
    """The dimension that PyG batches an attribute along, or None if it has none."""
    dim = data.__cat_dim__(key, value)
    if not isinstance(dim, int):
        return None
    return dim if isinstance(value, Tensor) and "index" not in key else 0


def split_of(key: str, *suffixes: str) -> int | None:
    """0, 1 or 2 if a name has one of `suffixes` and is about training, validation or testing."""
    words = _words(key)
    if words.isdisjoint(suffixes):
        return None
    return next((rank for rank, names in enumerate(_SPLITS) if words & names), None)


def is_label(key: str) -> bool:
    if split_of(key, "y") is not None or re.fullmatch(r"y(_.*)?|(node|edge)_y", key):
        return True
    return bool(_words(key) & _LABELS)


def _words(key: str) -> set[str]:
    return set(re.findall("[a-z]+", key.lower()))


def _length(data: Data, key: str, value: Any) -> int | None:
    if isinstance(value, list | tuple | TensorFrame):
        return len(value)
    if isinstance(value, np.ndarray) or (
        isinstance(value, Tensor) and value.layout == torch.strided
    ):
        dim = row_dim(data, key, value)
        return None if dim is None or value.ndim == 0 else value.shape[dim]
    return None


def _is_integer(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return False
    return not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)


def _in_range(ids: Tensor, num_nodes: int) -> bool:
    return ids.numel() == 0 or extremes(ids)[1] < num_nodes


def _holds_node_ids(key: str, value: Any, num_nodes: int, num_graphs: int) -> bool:
    words = _words(key)
    if not _is_integer(value):
        return False
    if "index" not in key:
        return split_of(key, "idx", "indices") is not None
    if key.endswith("edge_index") or (words & _NODE_IDS and not words & _OTHER_IDS):
        return True
    if key == "index" and value.numel() == num_graphs:
        return False
    if (words & _OTHER_IDS and not words & _NODE_IDS) or not _in_range(value, num_nodes):
        return False
    if value.numel() == num_graphs and split_of(key, "index") is None:
        raise ValueError(
            f"`{key}` may be a node's id or a value of the graph: "
            "name it in Coarsen's `index_attrs` or `graph_attrs`"
        )
    return True


def _by_length(key: str, length: int | None, counts: Mapping[Kind, int]) -> Kind:
    fits = [kind for kind, count in counts.items() if count == length]
    for kind in _named_kinds(key):
        if kind in fits:
            return kind
    if not fits or length in (0, 1):
        return "graph"
    if len(fits) > 1:
        raise ValueError(
            f"`{key}` has {length} rows, which may be one per {' or one per '.join(fits)}: "
            f"name it in Coarsen's {' or '.join(f'`{kind}_attrs`' for kind in fits)}"
        )
    return fits[0]


def _named_kinds(key: str) -> list[Kind]:
    """What a name suggests, from the likeliest."""
    words = _words(key)
    if words & {"edge", "edges"} or key == "e_id":
        return ["edge"]
    if words & _NODES or key in _NODE_NAMES or split_of(key, "mask") is not None:
        return ["node"]
    if "graph" in words or key == "index":
        return ["graph"]
    return ["node", "graph"] if key == "y" else []


def _check(
    key: str, value: Any, length: int | None, kind: Kind, counts: Mapping[Kind, int]
) -> None:
    if kind == "index" and not (_is_integer(value) and _in_range(value, counts["node"])):
        raise ValueError(
            f"`{key}` must be a tensor of node ids, below {counts['node']}: if it is not, name it "
            "in Coarsen's `node_attrs`, `edge_attrs` or `graph_attrs`"
        )
    if kind in ("node", "edge") and length != counts[kind]:
        raise ValueError(f"`{key}` must have {counts[kind]} rows, one per {kind}, not {length}")
