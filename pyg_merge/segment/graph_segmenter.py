"""Segmentation of any graph, learned from labelled examples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..graph.checks import check_channels, check_positive, full_precision
from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..graph.regions import RegionTable
from ..graph.weights import Weights
from ..nn.losses import read_labels
from .estimator import Estimator, check_count
from .graph_input import DomainGraph, read_graph
from .graph_network import EDGE_CHANNELS, NODE_CHANNELS, GraphNetwork
from .graph_training import Recipe, boundary_loss, draw_batch, purity_loss, vary
from .model import Config, Model, RegionScorer, within
from .model_file import load_model
from .pieces import boundary_odds, boundary_pieces, labelled_pieces, split_labels
from .region_graph import Labelled, RegionGraph, batch_of
from .training import Stage, descend, merging_loss, train
from .validation import FEW, hold_out

Self = TypeVar("Self", bound="GraphSegmenter")

_BOUND = 6.0  # deviations. Further out, a stray point would sway the mean of a whole region.
_LEAST_STEPS = 600
_STEPS_PER_EXAMPLE = 25


@dataclass(kw_only=True)
class GraphConfig(Config):
    domain: ClassVar[str] = "graph"
    channels: int = 0
    edge_channels: int = 0
    hidden_channels: int
    num_layers: int
    neighbors: int = 0
    fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.fields = tuple(self.fields)
        super().__post_init__()

    def checks(self) -> dict[str, bool]:
        limits = {"channels": (0, 2**20), "edge_channels": (0, 2**20)}
        limits |= {"hidden_channels": (1, 4096), "num_layers": (1, 64), "neighbors": (0, 64)}
        own = {name: within(getattr(self, name), *span, int) for name, span in limits.items()}
        return super().checks() | own | {"fields": all(isinstance(f, str) for f in self.fields)}


class GraphSegmenter(Estimator):
    """Cuts graphs into connected regions, the way that its training labels do.

    A graph is a PyG `Data` with `x` and `edge_index`, and optionally `edge_attr`, `node_weight` and
    `edge_weight`. A small graph network predicts boundaries, and regions merge by the mean along
    theirs, with a learned correction. Segments are numbered from 0.

    It also takes the clouds of `points.PointGraph`, which it can cut before any training.

    Args:
        hidden_channels: The width of the graph network.
        num_layers: Its number of convolutions.
        device: Where to train and run.

    >>> path = torch.stack([torch.arange(11), torch.arange(1, 12)])
    >>> y = torch.arange(12) // 4
    >>> graph = Data(x=y[:, None] * 5.0, edge_index=path, y=y)
    >>> GraphSegmenter().fit([graph], steps=20, progress=False).segment(graph)
    tensor([0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2])
    """

    _kind: ClassVar[type[GraphConfig]] = GraphConfig
    _recipe: ClassVar[Recipe] = Recipe()

    def __init__(
        self, hidden_channels: int = 48, num_layers: int = 2, device: torch.device | str = "cpu"
    ) -> None:
        super().__init__(device)
        self._config: Any = GraphConfig(hidden_channels=hidden_channels, num_layers=num_layers)

    @classmethod
    def load(cls: type[Self], path: str | Path, device: torch.device | str = "cpu") -> Self:
        """Read a model file."""
        segmenter = cls(device=device)
        segmenter.model = load_model(Path(path), cls._kind, new_model).to(segmenter.device)
        return segmenter

    def fit(
        self: Self,
        graphs: Data | Iterable[Data],
        steps: int | None = None,
        lr: float = 5e-3,
        progress: bool = True,
        *,
        seed: int = 0,
        checkpoint: str | Path | None = None,
    ) -> Self:
        """Learn from labelled graphs, and keep the model and threshold that do best held out.

        A segmenter that is trained goes on from its weights, and keeps them if they stay best.

        Args:
            graphs: One graph, or a list, dataset or loader of them, with region ids in `y`, [N] or
                [annotators, N]. Each connected piece of an id is a region, so class labels serve
                too. A negative id means unlabelled. Large graphs are trained on in pieces.
            steps: The number of updates: by default 600, and up to 1,200 for many clouds.
            lr: The peak learning rate.
            progress: Show progress bars.
            seed: The same seed gives the same model on the same CPU.
            checkpoint: A file in which to keep the best model so far.
        """
        self._fit(graphs, steps, lr, progress, seed, checkpoint)
        return self

    def hierarchy(self, graph: Data) -> Hierarchy:
        """All the segmentations of a graph or a batch at once, to be cut cheaply at any level."""
        if self.model is None and isinstance(graph, DomainGraph):
            return graph.untrained_hierarchy(self.device)
        _check_source(_source_of(graph), self._trained().config)
        return self._merge(self._regions(graph))

    def segment(
        self,
        graph: Data,
        num_segments: int | Tensor | None = None,
        threshold: float | None = None,
        min_size: float | None = None,
    ) -> Tensor:
        """The segment of each node. The options are those of `Hierarchy.cut`.

        A cloud or a mesh gets exactly `num_segments`, from finer fragments if it has too few, or
        else a `ValueError`.
        """
        if num_segments is None or not self._has_fragments(graph):
            return self.hierarchy(graph).cut(threshold, num_segments, min_size).to(graph.x.device)
        batch = torch.zeros(graph.num_nodes, dtype=torch.long, device=self.device)
        batch = batch if graph.batch is None else graph.batch.to(self.device)
        labels, wanted = torch.zeros_like(batch), torch.as_tensor(num_segments, device=batch.device)
        counts = torch.zeros_like(batch.bincount())
        wanted = wanted[: len(counts)] if wanted.dim() else wanted.expand_as(counts)
        for hierarchy in self._ever_finer(graph, int(wanted.max())):
            cut = hierarchy.cut(threshold, num_segments, min_size)
            labels = cut.where((counts < wanted)[batch], labels)
            keys, labels = (batch * len(batch) + labels).unique(return_inverse=True)
            if ((counts := (keys // len(batch)).bincount()) >= wanted).all():
                break
        for count, own in zip(counts.tolist(), wanted.tolist(), strict=True):
            check_count(count, own, min_size or 1, "")
        return labels.to(graph.x.device)

    def _has_fragments(self, graph: Data) -> bool:
        return isinstance(graph, DomainGraph)

    def _ever_finer(self, graph: Data, count: int) -> Iterator[Hierarchy]:
        """The hierarchies to try in turn for `count` segments."""
        yield self.hierarchy(graph)
        yield graph.finest().untrained_hierarchy(self.device)

    def _merge(self, regions: RegionGraph) -> Hierarchy:
        model = self._trained()
        _check_widths(regions.graph, model.config)
        with torch.no_grad(), full_precision(regions.graph.x):
            return model.hierarchy(regions._replace(graph=model.network(regions.graph)))

    def _regions(self, graph: Data) -> RegionGraph:
        return read_graph(graph, self.device)

    def _examples(self, data: Data, rng: np.random.Generator) -> Iterator[Labelled]:
        graph, _, leaves, _ = self._regions(data)
        y = read_labels(data.y, len(data.x), data.x.device).to(self.device)
        if not isinstance(leaves, Tensor):
            return labelled_pieces(graph, y, rng)
        ones = Weights(torch.ones_like(leaves))
        truth = RegionTable.from_labels(y, data.edge_index.to(self.device), ones)
        return boundary_pieces(Labelled(graph, truth.pool(leaves, graph.num_nodes)), rng)

    def _fit(
        self, graphs: Any, steps: int | None, lr: float, progress: bool, seed: int, checkpoint: Any
    ) -> list[float]:
        check_positive("steps", steps)
        with self._fitting(seed, checkpoint) as (rng, keep):
            by_graph, sources, recipe = [], [], self._recipe
            for data in _each(graphs):
                by_graph.append(list(self._examples(data, rng)))
                sources.append(_source_of(data))
                recipe = data.recipe if isinstance(data, DomainGraph) else recipe
            examples = [piece for pieces in by_graph for piece in pieces]
            if not examples:
                raise ValueError("`graphs` has no labelled face or node with a neighbour")
            if steps is None:
                wanted = max(_STEPS_PER_EXAMPLE * len(examples), _LEAST_STEPS)
                steps = min(wanted, recipe.most_steps)
            regions = [len(t.entries[1].unique()) / t.num_annotators for _, t in examples]
            mixing = min(2 / sum(regions) ** 0.5, 0.6)
            torch.default_generator.manual_seed(seed)  # a loader has drawn from it
            training, held_out = hold_out(
                examples,
                lambda one: split_labels(one, rng),
                lambda one: one.truth.has_boundary(),
                rng,
            )
            model, warm = self._new_model(examples, sources, recipe)
            odds = boundary_odds(training) if recipe.favour_boundaries else None

            def draw(varied: bool = True) -> Labelled:
                graph, truth = batch_of(
                    [
                        Labelled(vary(g, model.network, mixing) if varied else g, t)
                        for g, t in draw_batch(training, odds, recipe.batch, rng)
                    ]
                )
                return Labelled(model.network(graph), truth)

            def describe() -> Iterator[Labelled]:
                return (Labelled(model.network(graph), truth) for graph, truth in held_out)

            def merging(name: str, count: int, rate: float, varied: bool, *checks: float) -> Stage:
                def loss() -> Tensor:
                    own = purity_loss if model.config.harmless else merging_loss
                    return own(model, draw(varied), recipe.size_power)

                return Stage(name, descend(model, loss, count, rate), count, checks)

            first = 0 if warm else round(recipe.boundary_share * steps)
            losses = descend(model.network, lambda: boundary_loss(draw()), first, lr)
            slack = 0.0 if warm else recipe.slack
            checks = (1,) if slack else (0.3, 0.6, 1)
            # On unvaried rows, the network can tell regions by their values, not their contrast.
            # Only whole graphs that are held out show whether that is more than memory.
            last = round(recipe.plain_share * steps) * (len(by_graph) == len(examples) >= FEW)
            stages = (
                Stage("Boundaries", losses, first, (0.05, 0.3, 1)),
                merging("Merging", steps - first - last, lr, True, *checks),
                merging("Refining", last, 0.6 * lr, False, 1),
            )
            return train(model, stages, describe, keep, progress, warm, slack)

    def _new_model(
        self, examples: list[Labelled], sources: list[dict[str, Any]], recipe: Recipe
    ) -> tuple[Model, bool]:
        """A model to train, and whether it has been trained before."""
        first = examples[0].graph
        assert first.edge_attr is not None
        settings = {"channels": first.x.size(1), "edge_channels": first.edge_attr.size(1)}
        settings |= sources[0] | dict(recipe.settings)
        config = replace(self._config, **settings) if self.model is None else self.model.config
        for source in sources:
            _check_source(source, config)
        for graph, _ in examples:
            _check_widths(graph, config)
        model = new_model(config).to(self.device)
        if self.model is not None:
            model.load_state_dict(self.model.state_dict())
        if not (warm := model.network.is_measured()):
            model.network.measure(batch_of(examples).graph)
        return model, warm


def new_model(config: Any) -> Model:
    widths = config.channels, config.edge_channels, config.hidden_channels
    network = GraphNetwork(*widths, config.num_layers, _BOUND if config.neighbors else np.inf)
    return Model(config, network, RegionScorer(NODE_CHANNELS, EDGE_CHANNELS)).float()


def _each(graphs: Data | Iterable[Data]) -> Iterator[Data]:
    for data in [graphs] if isinstance(graphs, Data) else graphs:
        yield from data.to_data_list() if hasattr(data, "to_data_list") else [data]


def _check_widths(graph: Graph, config: GraphConfig) -> None:
    check_channels("x", graph.x.size(1), config.channels)
    if graph.edge_attr is not None and graph.edge_attr.size(1) != config.edge_channels:
        raise ValueError("`edge_attr` and `edge_weight` must be given as they were in training")


def _source_of(data: Data) -> dict[str, Any]:
    return data.source() if isinstance(data, DomainGraph) else {"neighbors": 0, "fields": ()}


def _check_source(source: dict[str, Any], config: GraphConfig) -> None:
    if source["neighbors"] != config.neighbors:
        kinds = [
            f"`PointGraph(k={k})`" if k else "no `PointGraph`"
            for k in (config.neighbors, source["neighbors"])
        ]
        raise ValueError("the model learns from graphs of {}, but this one is of {}".format(*kinds))
    ours, theirs = config.fields, source["fields"]
    if len(ours) != len(theirs):
        raise ValueError(f"the model reads {len(ours)} features of a point, not {len(theirs)}")
    if all(ours) and all(theirs) and ours != theirs:
        raise ValueError(f"the model reads the fields {', '.join(ours)}, not {', '.join(theirs)}")
