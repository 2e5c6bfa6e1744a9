"""The paper's MERGE, on dense graphs."""

from typing import Literal

from torch import Tensor
from torch.nn import Module
from torch_geometric.nn.inits import reset

from ..graph import dense
from ..graph.checks import check_channels, check_scores, check_threshold, widen
from ..graph.dense import DenseState
from .scorers import PairScorer, ScorerContext, run_scorer

_COALESCE = {"exact": dense.coalesce_exact, "paper": dense.coalesce_paper}


class DenseMergeConv(Module):
    """Score adjacent pairs, merge them softly, and average the features of merged nodes.

    `eq[b, i, j]` is how far nodes i and j are the same node. The layer is differentiable
    throughout, and the same in `train()` and `eval()`. With `coalesce="exact"`, `eq[b, i, j]` is
    the weakest score on the best path from i to j, so any threshold on it is a partition, and a
    call costs O(N²) per graph. `"paper"` follows the published equations, in up to O(N³).

    Args:
        in_channels: The width of the features, or -1 to take it from the first input.
        hidden_channels: The hidden width of the default scorer.
        coalesce: `"exact"` or `"paper"`.
        threshold: For inference: make `eq` and `adj` binary before features are averaged.
        scorer: A module called as `scorer(x, pairs, context)`, in place of a `PairScorer`.

    >>> import torch
    >>> x, adj, eq = DenseMergeConv(8)(torch.randn(2, 5, 8), torch.ones(5, 5))
    >>> x.shape, eq.shape
    (torch.Size([2, 5, 8]), torch.Size([2, 5, 5]))
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int = 64,
        coalesce: Literal["exact", "paper"] = "exact",
        threshold: float | None = None,
        scorer: Module | None = None,
    ) -> None:
        super().__init__()
        if coalesce not in _COALESCE:
            raise ValueError(f"`coalesce` must be 'exact' or 'paper', not {coalesce!r}")
        self.in_channels = in_channels
        self.coalesce = coalesce
        self.threshold = None if threshold is None else check_threshold(threshold)
        self.scorer = PairScorer(in_channels, hidden_channels) if scorer is None else scorer

    def reset_parameters(self) -> None:
        reset(self.scorer)

    def forward(
        self,
        x: Tensor,
        adj: Tensor,
        mask: Tensor | None = None,
        eq: Tensor | None = None,
        input_adj: Tensor | None = None,
    ) -> DenseState:
        """Merge once.

        Args:
            x: Features [B, N, D] or [N, D].
            adj: Adjacency [B, N, N], or [N, N] for the whole batch.
            mask: The real nodes [B, N]. The others are 0 in every output.
            eq: The equality from the previous merge, if there was one.
            input_adj: The adjacency before any merge. It is needed only with `eq`, and only by a
                scorer that reads `context.edge_size`.
        """
        x, adj, mask = dense.read_dense(x, adj, mask)
        batch, n, channels = x.shape
        if self.in_channels != -1:
            check_channels("x", channels, self.in_channels)
        known = dense.identity(adj) if eq is None else dense.read_matrix("eq", eq, x, mask)
        # A GPU scores every pair sooner than it tells the host how many are adjacent.
        every_pair = x.is_cuda and type(self.scorer) is PairScorer
        pairs = dense.all_pairs(batch, n, x.device) if every_pair else dense.adjacent_pairs(adj)

        def edge_size() -> Tensor:
            if eq is None:
                return adj.new_ones(pairs.size(1))
            if input_adj is None:
                raise ValueError("pass `input_adj`: the scorer reads `edge_size` after a merge")
            edges = dense.read_matrix("input_adj", input_adj, x, mask).triu(1)
            between = (known @ (edges + edges.mT) @ known).flatten(0, 1)
            return between[pairs[0], pairs[1] % n].clamp(min=1)

        # The default scorer reads only the ends of pairs. Any other must not see the padding.
        real: Tensor | slice = slice(None)
        ends = pairs
        if mask is not None and type(self.scorer) is not PairScorer:
            real = mask.flatten()
            ends = (real.cumsum(0) - 1)[pairs]
        context = ScorerContext(lambda: known.sum(2).flatten()[real], edge_size, None)
        score = run_scorer(self.scorer, widen(x).flatten(0, 1)[real], ends, context)
        check_scores(score)
        if self.threshold is not None:  # at a threshold of 1, not even a score of 1 merges
            score = score * (score.new_ones(()) > self.threshold)
        new_eq, new_adj = _COALESCE[self.coalesce](known, adj, score, pairs)
        if self.threshold is not None:
            new_eq, new_adj = (
                dense.above(m, self.threshold).to(m.dtype) for m in (new_eq, new_adj)
            )
        return DenseState(dense.row_mean(new_eq, x), new_adj, new_eq)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, coalesce={self.coalesce!r}, threshold={self.threshold}"
