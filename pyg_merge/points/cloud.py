"""What `PointGraph` returns: a `Data` that can pool its points into a region graph."""

import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..graph.checks import as_ids, check_finite
from ..graph.graph import Graph
from ..graph.hierarchy import Hierarchy
from ..ops.cpu.runtime import array
from ..ops.cpu.shapes import group_moments, summed_lengths
from ..segment.graph_input import DomainGraph
from ..segment.graph_training import Recipe
from ..segment.region_graph import Contacts, RegionGraph
from . import untrained
from .descriptors import Fragments, describe

_CHUNK = 1 << 20
_SAMPLE = 1 << 16
_HARMLESS_ROUNDS = (0.998, 0.995, 0.99, 0.98, 0.96, 0.93)
_SCHEDULE = (*_HARMLESS_ROUNDS, 0.9, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)


class Cloud(DomainGraph):
    """A point cloud with the attributes that `PointGraph` lists."""

    # Merges that would misplace little come first, which orders superpoints and absorbs slivers.
    recipe = Recipe(
        most_steps=1200,
        batch=9000,
        favour_boundaries=True,
        size_power=0.7,
        boundary_share=0.3,
        plain_share=0.0,
        slack=0.05,
        settings=(("harmless", 6.0), ("schedule", _SCHEDULE)),
    )

    def source(self) -> dict[str, Any]:
        count = self.x.size(1) - untrained.NUM_SHAPE_FEATURES
        k, fields = self.k, self.fields if "fields" in self else []
        if isinstance(k, Tensor):  # a batch, or one of its graphs
            k = int(k.flatten()[0])
            fields = fields[0] if fields and not isinstance(fields[0], str) else fields
        return {"neighbors": k, "fields": tuple(fields) if len(fields) == count else ("",) * count}

    def __inc__(self, key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        if key == "fragment":
            return int(value.max()) + 1
        return super().__inc__(key, value, *args, **kwargs)

    def regions(self, device: torch.device) -> RegionGraph:
        (graph, size, leaves, batch), fragments = self._pool(gaps=True)
        x, edge_attr = describe(graph, fragments)
        graph = untrained.moved(replace(graph, x=x, edge_attr=edge_attr), device)
        rest = (torch.as_tensor(part, device=device) for part in (size, leaves, batch))
        return RegionGraph(graph, *rest)

    def untrained_hierarchy(self, device: torch.device) -> Hierarchy:
        return untrained.hierarchy(self._pool(gaps=False)[0], device)

    def finest(self) -> "Cloud":
        cloud, pos = copy.copy(self), array(self.pos.double())
        places = pos if self.batch is None else np.column_stack([array(self.batch), pos])
        place = np.unique(places, axis=0, return_inverse=True)[1].ravel()
        cloud.fragment = torch.as_tensor(place, device=self.x.device)
        return cloud

    def _pool(self, gaps: bool) -> tuple[RegionGraph, Fragments]:
        """The fragments with the untrained rule's rows, and with `gaps`, mean edge lengths."""
        leaves, edges = self._checked()
        size = leaves.bincount()
        if not size.all():  # a subgraph
            leaves, size = ((size > 0).cumsum(0) - 1)[leaves], size[size > 0]
        pos, counted, count = self.pos.cpu(), ~self.repeat.cpu(), len(size)
        spacing, weight = ops.segment_mean(self.spacing.cpu()[:, None], leaves, counted, count)
        if not weight.all():  # a subgraph with nothing but copies in a fragment
            counted |= (weight == 0)[leaves]
            spacing, weight = ops.segment_mean(self.spacing.cpu()[:, None], leaves, counted, count)
        points = array(pos if pos.dtype == torch.float32 else pos.double())
        centre, covariance = group_moments(points, array(leaves), array(counted), count)
        batch, rows = torch.zeros_like(size), self._rows(array(leaves), array(counted))
        if self.batch is not None:
            batch[leaves] = self.batch.cpu()
        rows = array(ops.segment_mean(torch.from_numpy(rows), leaves, counted, count)[0])
        fragments = Fragments(centre, covariance, array(spacing)[:, 0], rows[:, :6], rows[:, 6:])
        cuts = np.flatnonzero(batch.diff()) + 1
        parts = (np.split(part, cuts) for part in (centre, *fragments[2:]))
        pooled = torch.cat([untrained.rows_of(*own) for own in zip(*parts, strict=True)])
        pairs, contact, gap = _contacts(edges, leaves, count, points if gaps else None)
        graph = Graph(pooled, pairs, weight, contact, gap if gaps else None)
        return RegionGraph(graph, size, leaves, batch), fragments

    def _rows(self, leaves: NDArray, counted: NDArray) -> NDArray:
        """Each point's six `planes_of`, and its `x` on the scale of its cloud."""
        x, normal = array(self.x.float()), array(self.normal)
        stops = [len(x)] if self.batch is None else self.batch.bincount().cumsum(0).tolist()
        rows = np.empty((len(x), 6 + x.shape[1]), np.float32)
        for start, stop in pairwise([0, *stops]):
            own, step = slice(start, stop), (stop - start) // _SAMPLE + 1
            sample = (leaves[own] - leaves[own].min()) % step == 0  # the same in any order
            scale = untrained.scale_of(x[own][sample & counted[own]])
            for first in range(start, stop, _SAMPLE):
                part = slice(first, min(first + _SAMPLE, stop))
                rows[part, :6] = untrained.planes_of(normal[part], x[part])
                rows[part, 6:] = untrained.rescale(x[part], scale)
        return rows

    def _checked(self) -> tuple[Tensor, Tensor]:
        """`fragment` and `edge_index` on the CPU. Users can change what kernels will trust."""
        count, device = len(self.x), self.x.device
        shapes = {"pos": (count, 3), "normal": (count, 3), "spacing": (count,), "repeat": (count,)}
        for key, shape in (shapes | {"fragment": (count,)}).items():
            if not count or key not in self or self[key].shape != shape:
                raise ValueError(
                    f"`{key}` does not fit the {count} rows of `x`: apply `PointGraph` last"
                )
        if self.x.dim() != 2 or self.x.size(1) < untrained.NUM_SHAPE_FEATURES:
            raise ValueError("`x` must start with the columns that `PointGraph` gave it")
        check_finite("x", self.x)
        leaves, edges = (as_ids(key, self[key], device) for key in ("fragment", "edge_index"))
        for key, ids, limit in (("fragment", leaves, 2**31), ("edge_index", edges, count)):
            if ids.numel() and not 0 <= ids.min() <= ids.max() < limit:
                raise ValueError(f"`{key}` has a number out of range")
        return leaves.cpu(), edges.cpu()


def _contacts(edges: Tensor, leaves: Tensor, count: int, points: NDArray | None) -> Contacts:
    """The edges between each two fragments, and with `points`, their mean length."""
    parts, chunk = [], max(_CHUNK, 4 * count)
    ones = ops.ones(min(chunk, edges.size(1)), edges.device)
    for ends in edges.split(chunk, dim=1):
        pairs, total, pair = ops.quotient(ends, leaves, count, ones[: ends.size(1)])
        gap = torch.zeros(len(total), 0)
        if points is not None:
            sums = summed_lengths(points, *map(array, (*ends, pair)), len(total))
            gap = (torch.from_numpy(sums) / total)[:, None]
        parts.append(Contacts(pairs, total, gap))
    return parts[0] if len(parts) == 1 else Contacts.combine(parts, count)


torch.serialization.add_safe_globals([Cloud])  # so that a dataset of them loads
