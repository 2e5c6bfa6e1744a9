"""Merging in step across the blocks, until the graph is small enough for one worker.

A *pass* is one contraction. Each block chooses among its edges, the driver joins the clusters that
cross blocks, each block sends its rows to their new owners, and those pool them. Every merge is
sent to the blocks of its two fragments, so that together they hold the whole hierarchy.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..graph.checks import check_scores
from ..graph.hierarchy import merges_of, run_to_end, runs_of
from ..graph.partition import Partition
from ..graph.rule import record
from ..image.boxes import Box
from ..image.tiling import clump_votes, is_object, is_sure
from ..segment.model import Model
from .cluster import DaskRunner
from .groups import Links, components, links_of, resolve
from .layout import Layout
from .shards import Shard, gather, load_shard, save_shard
from .workspace import Workspace

GATHERED = 3_000_000
"""The most edges that one worker merges alone."""

_TIES, _CLUMPS = "superpixels", "objects"
_TIED = 2.0  # a score that no cut undoes


def merge(runner: DaskRunner, layout: Layout, model: Model, edges: int) -> None:
    """From the first shards, which have this many edges, to the hierarchy."""
    runs, number = runs_of(model.config.schedule, model.config.settle), 0
    first = [_TIES] * bool(layout.grid.superpixels)
    first += [_CLUMPS] * (model.config.background and not layout.grid.boundaries)
    while first or (edges > GATHERED and runs):
        rule = first.pop(0) if first else runs[0][0]
        step = _Pass(layout, runner.work, model, number, rule, lone=bool(first))
        own = runner.under(f"passes/{number} at {rule}", f"Round {number + 1}: ")
        sent, merges = zip(*own.map("Choosing", step.choose, layout.blocks), strict=True)
        if any(merges) or rule == _CLUMPS:
            own.map("Sending", step.send, layout.blocks, resolve(sent))
            edges = sum(own.map("Pooling", step.pool, layout.blocks))
            (runner.work / "shards" / number).remove()
            number += 1
        if not isinstance(rule, str) and (len(runs[0]) > 1 or not any(merges)):
            runs = [run for run in (runs[0][1:], *runs[1:]) if run]
    rest = partial(_finish, layout, runner.work, model, number, runs)
    runner.map("Merging the rest", rest, [layout.grid.box])
    (runner.work / "shards").remove()


@dataclass(frozen=True)
class _Pass:
    """A round at a threshold, or before the rounds, one of `_TIES` and `_CLUMPS`."""

    layout: Layout
    work: Workspace
    model: Model
    number: int
    rule: float | str
    lone: bool

    @property
    def shards(self) -> Workspace:
        return self.work / "shards" / self.number

    @torch.no_grad()
    def choose(self, box: Box) -> tuple[Links, int]:
        shard = load_shard(self.layout, self.shards, block := self.layout.block(box), True)
        graph, weakest = shard.graph(self.layout), shard.nodes["weakest"]
        terms, merges = torch.zeros(graph.num_nodes, 0), 0
        if self.rule == _CLUMPS:
            kept = is_object(graph)
            partition = Partition.connected(graph.pairs, len(kept), kept[graph.pairs].all(0))
            terms = clump_votes(graph) * kept[:, None]
        else:
            if isinstance(self.rule, str):
                tied = shard.edges.get("tied", graph.edge_size < 0)
                step = record(graph, torch.full((graph.num_edges,), _TIED), tied)
            else:
                step = self.model.rule().votes(graph, self.rule, shard.own)
                check_scores(step.score)
            partition, (edges, scores) = step.partition, merges_of([step], weakest)
            scores = scores.fill_(_TIED) if self.rule == _TIES else scores
            weakest, merges = weakest[partition.first[partition.cluster]], len(edges)
            order = (shard.nodes["id"][ends[edges]] for ends in graph.pairs)
            _send_merges(self.layout, self.work, shard, edges, scores, self.number, block, *order)
        (self.shards / f"{block}.choice").save(
            {**partition._asdict(), "terms": terms, "weakest": weakest}
        )
        return links_of(shard, partition, terms), merges

    def send(self, box: Box, answer: Links) -> None:
        shard = load_shard(self.layout, self.shards, block := self.layout.block(box), False)
        choice = (self.shards / f"{block}.choice").load()
        ids, sums = components(
            shard, Partition(choice["cluster"], choice["first"]), choice["terms"], answer
        )
        shard.nodes["weakest"] = choice["weakest"]
        shard.edges.pop("tied", None)
        if self.rule == _CLUMPS:
            kept, ids = is_sure(self.model, sums), shard.nodes["id"]
            (self.work / "background" / block / 0).save({"id": ids[shard.own & ~kept]})
            ids, shard.nodes["x"] = ids.where(kept, -1), shard.nodes["x"][:, :-1]
        nodes, edges = shard.named(ids)
        if self.rule == _TIES:  # superpixels are what the hierarchy starts from
            edges |= {
                "first_u": edges["u"].minimum(edges["v"]),
                "first_v": edges["u"].maximum(edges["v"]),
            }
        owner = self.layout.owner
        (self.shards / "nodes").send(block, nodes, owner(nodes["id"]), always=block)
        (self.shards / "edges").send(
            block, edges, owner(edges["u"]), owner(edges["v"]), always=block
        )

    def pool(self, box: Box) -> int:
        block, after = self.layout.block(box), self.work / "shards" / (self.number + 1)
        nodes, edges = ((self.shards / part).receive(block) or {} for part in ("nodes", "edges"))
        return save_shard(self.layout, after, block, nodes, edges, self.lone)


@torch.no_grad()
def _finish(
    layout: Layout, work: Workspace, model: Model, number: int, runs: list[list[float]], box: Box
) -> None:
    shard = gather(layout, work / "shards" / number)
    if len(shard.edges["u"]):
        steps = run_to_end(shard.graph(layout), model.rule(), runs)
        edges, scores = merges_of(steps, shard.nodes["weakest"])
        turn = torch.arange(len(edges))
        _send_merges(layout, work, shard, edges, scores, number, "rest", turn, turn)


def _send_merges(
    layout: Layout,
    work: Workspace,
    shard: Shard,
    edges: Tensor,
    scores: Tensor,
    number: int,
    sender: object,
    *order: Tensor,
) -> None:
    """Their `turn` is the order in which a run in memory would list merges of equal score."""
    u, v = shard.edges["first_u"][edges], shard.edges["first_v"][edges]
    turn = torch.stack([torch.full_like(u, number), *order], dim=1)
    rows = {"u": u, "v": v, "score": scores, "turn": turn}
    (work / "merges").send(f"{number}-{sender}", rows, layout.owner(u), layout.owner(v))
