"""A model that learns to divide meshes into parts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.hierarchy import Hierarchy
from ..graph.regions import RegionTable
from ..graph.weights import Weights
from ..nn.losses import read_labels
from ..segment.graph_segmenter import GraphConfig, GraphSegmenter, new_model
from ..segment.graph_training import Recipe
from ..segment.migration import from_mesh_weights_1
from ..segment.model import within
from ..segment.region_graph import Labelled, RegionGraph
from .face_graph import FaceGraph
from .patches import patch_graph
from .untrained import untrained_hierarchy


@dataclass(kw_only=True)
class MeshConfig(GraphConfig):
    domain: ClassVar[str] = "mesh"
    channels: int = FaceGraph.num_features
    edge_channels: int = FaceGraph.num_edge_features
    num_patches: int

    def checks(self) -> dict[str, bool]:
        return super().checks() | {"num_patches": within(self.num_patches, 1, 2**31, int)}


class MeshSegmenter(GraphSegmenter):
    """A `GraphSegmenter` for `FaceGraph`s, which it first merges into patches.

    It has the same methods, and labels the faces. `min_size` counts faces. Before any training it
    cuts by a fixed rule, at concave creases and where the local shape changes. Its `state_dict`
    loads into one that was made with the same arguments.

    Args:
        hidden_channels, num_layers, device: As in `GraphSegmenter`.
        num_patches: The number of patches in each mesh. Parts are unions of patches.
    """

    _kind = MeshConfig
    _recipe = Recipe(plain_share=0.0, slack=0.05)

    def __init__(
        self,
        hidden_channels: int = 48,
        num_layers: int = 2,
        num_patches: int = 600,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(hidden_channels, num_layers, device)
        sizes: Any = {"hidden_channels": hidden_channels, "num_layers": num_layers}
        self.model = new_model(MeshConfig(num_patches=num_patches, **sizes)).to(self.device)
        self.register_load_state_dict_pre_hook(_migrate)

    @property
    def num_patches(self) -> int:
        return self._trained().config.num_patches

    @num_patches.setter
    def num_patches(self, count: int) -> None:
        self._configure(num_patches=count)

    def forward(self, graph: Data) -> Hierarchy:
        """The `hierarchy` of one mesh."""
        return self.hierarchy(graph)

    def fit(  # type: ignore[override]
        self,
        graphs: Data | Iterable[Data],
        steps: int | None = None,
        lr: float = 5e-3,
        progress: bool = True,
        *,
        seed: int | None = None,
        checkpoint: str | Path | None = None,
    ) -> list[float]:
        """As `GraphSegmenter.fit`, with an id per face. It returns the loss of each step.

        With no `seed`, it draws one from torch.
        """
        seed = int(torch.randint(2**31, ())) if seed is None else seed
        return self._fit(graphs, steps, lr, progress, seed, checkpoint)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.threshold, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.threshold = float(state)

    def _has_fragments(self, graph: Data) -> bool:
        return True

    def _ever_finer(self, graph: Data, count: int) -> Iterator[Hierarchy]:
        polygon = getattr(graph, "polygon", None)  # a file gives each of them one segment
        for patches in (self.num_patches, 2 * max(self.num_patches, count)):
            yield self._merge(patch_graph(graph, patches, self.device, polygon))

    def _merge(self, regions: RegionGraph) -> Hierarchy:
        if self._trained().network.is_measured():
            return super()._merge(regions)
        return untrained_hierarchy(regions, self.threshold)

    def _regions(self, graph: Data) -> RegionGraph:
        return patch_graph(graph, self.num_patches, self.device)

    def _examples(self, data: Data, rng: np.random.Generator) -> Iterator[Labelled]:
        graph, _, patch, _ = self._regions(data)
        y, pairs, area = read_labels(data.y, len(data.x), data.x.device), data.edge_index, data.area
        y, pairs, area = (tensor.to(self.device) for tensor in (y, pairs, area))
        if graph.num_edges and (y >= 0).any():
            truth = RegionTable.from_labels(y, pairs, Weights.of(area))
            yield Labelled(graph, truth.pool(torch.as_tensor(patch), graph.num_nodes))


def _migrate(segmenter: Any, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    if f"{prefix}pool.scorer.lins.0.weight" in state:
        old = {
            key.removeprefix(prefix): state.pop(key)
            for key in list(state)
            if key.startswith(prefix)
        }
        new = from_mesh_weights_1(old, new_model(segmenter.model.config).state_dict())
        state.update({f"{prefix}model.{key}": value for key, value in new.items()})
        state[f"{prefix}_extra_state"] = torch.tensor(0.5)
