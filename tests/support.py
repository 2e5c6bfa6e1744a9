"""Random graphs, and oracles in plain loops and SciPy."""

import numpy as np
import torch
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

seeds = st.integers(0, 2**31 - 1)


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


def merge_by_loops(x, edge_index, score, linkage="best", rounds=1, threshold=0.5):
    """The labels before each round and after the last. `score` takes two rows of means."""
    history = [list(range(len(x)))]
    while rounds is None or len(history) <= rounds:
        labels = history[-1]
        count = max(labels, default=-1) + 1
        means = [x[[i for i in range(len(x)) if labels[i] == c]].mean(0) for c in range(count)]
        edges = {tuple(sorted((labels[u], labels[v]))) for u, v in edge_index.T.tolist()}
        scores = {(a, b): score(means[a], means[b]).item() for a, b in edges if a != b}
        best = [max((s for e, s in scores.items() if c in e), default=0) for c in range(count)]

        def voters(*ends, labels=labels):
            smallest = min(map(labels.count, ends))
            return [c for c in ends if linkage == "best" or labels.count(c) == smallest]

        chosen = [
            (a, b)
            for (a, b), s in scores.items()
            if s > threshold and (linkage == "all" or any(s == best[c] for c in voters(a, b)))
        ]
        cluster = components(torch.tensor(chosen, dtype=torch.long).view(-1, 2).T, count)
        history.append([cluster[label] for label in labels])
        if not chosen:
            break
    return history


class Closeness(torch.nn.Module):
    """A user's scorer with no weights: 1 / (1 + distance)."""

    def forward(self, x, pairs, context):
        return 1 / (1 + (x[pairs[0]] - x[pairs[1]]).abs().sum(1))


class EdgeValue(torch.nn.Module):
    """Scores each edge by its mean `edge_attr`, so that a test can set the scores."""

    def forward(self, x, pairs, context):
        return context.edge_attr
