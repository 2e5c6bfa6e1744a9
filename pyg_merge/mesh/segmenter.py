"""A model that learns to divide meshes into parts."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleList, ReLU, Sequential
from torch_geometric.data import Batch, Data
from torch_geometric.nn import SAGEConv
from tqdm import trange

from ..graph.checks import as_ids, check_positive
from ..graph.hierarchy import Hierarchy
from ..nn.losses import merge_loss
from ..nn.merge_pooling import MergePooling
from ..nn.scorers import BoundaryScorer
from .face_graph import FaceGraph
from .patches import patch_graph, patch_labels

_THRESHOLDS = (0.9, 0.9, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4)
_NODE_CHANNELS = 16
_EDGE_CHANNELS = 8
_MESHES_PER_STEP = 3
_ANNOTATORS_PER_STEP = 6
_JITTER = 0.5  # in standard deviations, added to each feature of a whole training mesh


class MeshSegmenter(Module):
    """Learn from labelled meshes which neighbouring pieces of a surface are the same part.

    A `FaceGraph` is merged into patches. A graph network describes the patches and the borders
    between them, and a `MergePooling` with a `BoundaryScorer` merges them into parts. Calling the
    model on a `FaceGraph` gives a `Hierarchy`, whose `cut()` labels the faces.

    Args:
        hidden_channels: The width of the graph network.
        num_layers: Its number of convolutions.
        num_patches: The number of patches in each mesh. Parts are unions of patches.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, hidden_channels: int = 48, num_layers: int = 2, num_patches: int = 600
    ) -> None:
        super().__init__()
        check_positive("hidden_channels", hidden_channels)
        check_positive("num_layers", num_layers)
        check_positive("num_patches", num_patches)
        self.num_patches, width = num_patches, hidden_channels
        self.register_buffer("mean", torch.zeros(FaceGraph.num_features))
        self.register_buffer("deviation", torch.ones(FaceGraph.num_features))
        self.embed = Sequential(Linear(FaceGraph.num_features, width), ReLU(), Linear(width, width))
        self.norms = ModuleList(Sequential(LayerNorm(width), ReLU()) for _ in range(num_layers))
        self.convs = ModuleList(SAGEConv(width, width) for _ in range(num_layers))
        self.nodes = Sequential(LayerNorm(width), ReLU(), Linear(width, _NODE_CHANNELS))
        self.edges = Sequential(
            Linear(2 * _NODE_CHANNELS + FaceGraph.num_edge_features, width),
            ReLU(),
            Linear(width, _EDGE_CHANNELS),
        )
        self.pool = MergePooling(
            _NODE_CHANNELS,
            linkage="absorb",
            rounds=len(_THRESHOLDS),
            threshold=_THRESHOLDS,
            scorer=BoundaryScorer(_NODE_CHANNELS, _EDGE_CHANNELS),
        )

    @torch.no_grad()
    def forward(self, graph: Data) -> Hierarchy:
        """Every merge of one mesh. Its cuts label the faces, and `min_size` counts faces."""
        patches = self._patches(graph)
        x, pairs, edge_attr = self._encode(patches)
        hierarchy = self.pool.hierarchy(x, pairs, edge_attr=edge_attr)
        return replace(hierarchy, size=patches.node_size, leaves=patches.label_index, threshold=0.5)

    def fit(
        self, graphs: Sequence[Data], steps: int = 600, lr: float = 5e-3, progress: bool = True
    ) -> list[float]:
        """Train with `merge_loss`, and return the loss of each step.

        Args:
            graphs: `FaceGraph`s with part ids in `y`, [faces] or [annotators, faces]. Ids are
                local to a mesh and an annotator, and a negative one means unlabelled.
            steps: The number of updates, each on a few meshes.
            lr: The peak learning rate.
            progress: Show a progress bar.
        """
        check_positive("steps", steps)
        examples = [self._example(graph) for graph in graphs]
        if not any((y >= 0).any() for _, y in examples):
            raise ValueError("`graphs` has no labelled face")
        features = torch.cat([patches.x for patches, _ in examples])
        self.mean, self.deviation = features.mean(0), features.std(0, correction=0) + 0.01
        optimizer = torch.optim.AdamW(self.parameters(), lr, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, steps, pct_start=0.15)
        losses = []
        for _ in trange(steps, desc="training", disable=not progress):
            batch, y = self._draw(examples)
            x, pairs, edge_attr = self._encode(batch)
            info = self.pool(x, pairs, batch.batch, edge_attr=edge_attr).info
            loss = merge_loss(info, y, size_power=1.0)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        return losses

    def _patches(self, graph: Data) -> Data:
        if "area" not in graph or graph.batch is not None:
            raise ValueError("pass one mesh at a time, after the `FaceGraph` transform")
        return patch_graph(graph, self.num_patches).to(self.mean.device)

    def _example(self, graph: Data) -> tuple[Data, Tensor]:
        """A mesh's patches, and their ids [annotators, patches]."""
        patches = self._patches(graph)
        y = torch.atleast_2d(as_ids("y", graph.y, graph.x.device))
        if y.shape[1:] != (graph.num_nodes,) or len(y) == 0:
            raise ValueError(
                f"`y` must have shape [{graph.num_nodes}] or [annotators, {graph.num_nodes}], "
                f"an id per face, not {list(graph.y.shape)}"
            )
        return patches, patch_labels(y.to(self.mean.device), patches.pop("label_index"))

    def _draw(self, examples: list[tuple[Data, Tensor]]) -> tuple[Batch, Tensor]:
        """A few jittered meshes, with equally many annotators of each."""
        drawn = [examples[i] for i in torch.randperm(len(examples))[:_MESHES_PER_STEP]]
        batch = Batch.from_data_list([patches for patches, _ in drawn])
        jitter = _JITTER * torch.randn(len(drawn), len(self.mean)).to(self.mean) * self.deviation
        batch.x = batch.x + jitter[batch.batch]
        turns = torch.arange(_ANNOTATORS_PER_STEP)
        return batch, torch.cat([y[torch.randperm(len(y))[turns % len(y)]] for _, y in drawn], 1)

    def _encode(self, patches: Data) -> tuple[Tensor, Tensor, Tensor]:
        """Features of the patches, each adjacent pair once, and features of their borders."""
        edge_index = patches.edge_index
        x = self.embed((patches.x - self.mean) / self.deviation)
        for norm, conv in zip(self.norms, self.convs, strict=True):
            x = x + conv(norm(x), edge_index)
        x = self.nodes(x)
        once = edge_index[0] < edge_index[1]
        pairs = edge_index[:, once]
        u, v = (x.index_select(0, ends) for ends in pairs)
        border = torch.cat([u + v, (u - v).abs(), patches.edge_attr[once]], dim=1)
        return x, pairs, self.edges(border)
