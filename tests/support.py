"""Random graphs, and oracles in plain loops and SciPy."""

import numpy as np
import torch
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyg_merge import DistanceScorer, MergePooling, PairScorer

seeds = st.integers(0, 2**31 - 1)
scorers = st.sampled_from([DistanceScorer, PairScorer])


def random_pairs(num_nodes, degree=3.0, device="cpu"):
    """Canonical pairs of a random graph with about the given mean degree."""
    return (torch.rand(num_nodes, num_nodes) * num_nodes < degree).triu(1).nonzero().T.to(device)


def random_graph(seed, num_nodes=20, channels=5, degree=3.0, device="cpu"):
    """Features, and edges in both directions, sorted."""
    torch.manual_seed(seed)
    pairs = random_pairs(num_nodes, degree)
    edge_index = torch.cat([pairs, pairs.flip(0)], dim=1)
    edge_index = edge_index[:, (edge_index[0] * num_nodes + edge_index[1]).argsort()]
    return torch.randn(num_nodes, channels).to(device), edge_index.to(device)


def random_dense(seed, batch=3, n=9, channels=4, device="cpu"):
    """Features, a symmetric 0/1 adjacency and a mask with holes."""
    torch.manual_seed(seed)
    adj = (torch.rand(batch, n, n) * n < 3).triu(1)
    tensors = torch.randn(batch, n, channels), (adj | adj.mT).float(), torch.rand(batch, n) < 0.8
    return [tensor.to(device) for tensor in tensors]


def distance_inputs(nodes, count, channels, hidden, device="cpu", dtype=torch.float32):
    """The arguments of `ops.distance_scores`, with distances on both sides of 1."""
    x, size = torch.randn(channels, nodes).T, torch.rand(nodes) ** 4 * 200 + 1
    weights = [torch.randn(shape) * 0.3 for shape in ((1, channels), (hidden, channels), 3)]
    stretch, units = torch.rand(count) + 0.5, torch.tensor([6.0 * channels, channels]).log() / 2
    x, *rest = (t.to(device, dtype) for t in (x, size, stretch, units, *weights))
    return x, torch.randint(max(nodes, 1), (count, 2)).T.to(device), *rest[:3], rest[3:]


def to_edges(adj, mask):
    """The `edge_index` and `batch` of the real nodes of a dense batch."""
    graph, i, j = (adj * mask[:, :, None] * mask[:, None, :]).nonzero().T
    node = (mask.flatten().cumsum(0) - 1).view(mask.shape)
    return torch.stack([node[graph, i], node[graph, j]]), mask.nonzero()[:, 0]


def path(num_nodes, device="cpu"):
    nodes = torch.arange(num_nodes, device=device)
    return torch.stack([nodes[:-1], nodes[1:]])


def scramble(module, scale=1.0):
    """Give a module large random weights, so that its scores fall on both sides of 0.5."""
    with torch.no_grad():
        for weight in module.parameters():
            weight.copy_(torch.randn(weight.shape) * scale / weight.size(-1) ** 0.5)
    return module


def renumber(ids):
    """Ids as a list, consecutive in order of first appearance."""
    seen = {}
    return [seen.setdefault(i, len(seen)) for i in torch.as_tensor(ids).tolist()]


def components(pairs, num_nodes):
    u, v = torch.as_tensor(pairs).cpu().numpy().reshape(2, -1)
    graph = coo_array((np.ones(len(u)), (u, v)), shape=(num_nodes, num_nodes))
    return renumber(connected_components(graph, directed=False)[1])


def max_min(a, b):
    return a[..., :, :, None].minimum(b[..., None, :, :]).amax(-2)


def pair_score(scorer, a, b):
    """Equations 4 and 5 for rows `a` and `b`, from a PairScorer's weights."""
    first, last = scorer.lins
    z = [last(first(torch.cat(ends, dim=-1)).relu()).sigmoid() for ends in ((a, b), (b, a))]
    return ((z[0] + z[1]) / 2)[..., 0]


def distance_score(scorer, a, b, m=1, n=1):
    """The formula of docs/method.md for rows `a` and `b` of sizes `m` and `n`."""
    (s, tau, alpha), (unit, norm) = scorer.coefficients[:3], scorer.units.exp()
    g, mixing = scorer.log_gain.weight[0], scorer.mixing.weight
    floor, relative = (tau - 1.4).sigmoid(), (4 * alpha - 2).sigmoid()
    square = (g.exp() * (a - b)).square().sum()
    square = square + (mixing @ (a - b)).square().sum() / max(mixing.shape)
    noise = (1 / m + 1 / n) / 2 * (1 + 3 * ((m - n) / (m + n)) ** 32)
    spread = 1 - relative + relative * (g.exp() * torch.stack([a, b]) / norm).square().sum()
    t = (1 + s.exp() / unit * (square / (floor + (1 - floor) * noise) / spread).sqrt()) / 2
    return 1 / (1 + t**2 * t.clamp(3 / 4, 4 / 3) ** 30)


def rounds_by_loops(x, edge_index, scorer, linkage="absorb", rounds=1, threshold=0.5):
    """The labels after the last round, and each round's (score, nodes, other nodes) per pair."""
    labels, scored = list(range(len(x))), []
    edges = {(min(e), max(e)) for e in edge_index.T.tolist() if e[0] != e[1]}

    def score(one, other):
        a, b = x[one].mean(0), x[other].mean(0)
        if isinstance(scorer, DistanceScorer):
            return distance_score(scorer, a, b, len(one), len(other)).item()
        behind = [e for e in edges if set(e) & set(one) and set(e) & set(other)]
        first = sum(pair_score(scorer, x[u], x[v]).item() for u, v in behind) / len(behind)
        square = sum((x[u] - x[v]).square().sum().item() for u, v in behind) / len(behind)
        excess = (a - b).square().sum().item() / square - 0.75 / len(one) - 0.75 / len(other)
        own = pair_score(scorer, a, b).item()
        return own * min(first / own, 1) ** min(max(12 * excess, 0), len(one) > 1 < len(other))

    for _ in range(rounds or len(x)):
        nodes = [[i for i, c in enumerate(labels) if c == k] for k in range(len(set(labels)))]
        pairs = {tuple(sorted((labels[u], labels[v]))) for u, v in edges if labels[u] != labels[v]}
        rank = {
            (a, b): (score(nodes[a], nodes[b]), -(x[nodes[a]].mean(0) - x[nodes[b]].mean(0)).norm())
            for a, b in pairs
        }
        scored += [(rank[a, b][0], nodes[a], nodes[b]) for a, b in pairs]
        chosen = set(pairs) if linkage == "all" else set()
        for c in {c for pair in pairs for c in pair}:
            best = max((pair for pair in pairs if c in pair), key=rank.get)
            if linkage == "best" or len(nodes[c]) == min(len(nodes[end]) for end in best):
                chosen.add(best)
        chosen = [pair for pair in chosen if rank[pair][0] > threshold]
        cluster = components(torch.tensor(chosen, dtype=torch.long).view(-1, 2).T, len(nodes))
        labels = [cluster[label] for label in labels]
        if not chosen:
            break
    return labels, scored


def scrambled_pool(kind, x, edge_index, **options):
    """A layer in float64, with scores on both sides of 0.5."""
    scorer = scramble(kind(x.size(1), 16), 2 if kind is PairScorer else 0.3)
    pool = MergePooling(x.size(1), threshold=0.5, scorer=scorer, **options).to(x.device, float)
    pool(x, edge_index)  # it sets a DistanceScorer's units
    return pool


class Closeness(torch.nn.Module):
    """A user's scorer with no weights: 1 / (1 + distance)."""

    def forward(self, x, pairs, context):
        return 1 / (1 + (x[pairs[0]] - x[pairs[1]]).abs().sum(1))


class EdgeValue(torch.nn.Module):
    """Scores each edge by its mean `edge_attr`, so that a test can set the scores."""

    def forward(self, x, pairs, context):
        return context.edge_attr
