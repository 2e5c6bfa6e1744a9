"""Edge scores, formed a chunk of edges at a time so that no [edges, hidden] tensor exists."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from .chunks import chunks
from .precision import wide_linear, widest


def pair_scores(x: Tensor, pairs: Tensor, weights: list[Tensor]) -> Tensor:
    """The mean of sigmoid(w1·relu(w0·[xᵢ|xⱼ] + b0) + b1) over both orders of each pair.

    `weights` is w0 [H, 2D], b0 [H], w1 [1, H] and b1 [1].
    """
    w0, b0, w1, b1 = weights
    p, q = _projections(x, w0, b0)
    score = x.new_zeros(pairs.size(1))
    for chunk in chunks(pairs.size(1), len(w0), x.device):
        u, v = pairs[:, chunk]
        for i, j in ((u, v), (v, u)):
            score[chunk] += _head((p[i] + q[j]).relu_(), w1, b1) / 2
    return score


def pair_scores_backward(
    grad: Tensor, x: Tensor, pairs: Tensor, weights: list[Tensor]
) -> list[Tensor]:
    """The gradients of `pair_scores` for `x` and each of `weights`."""
    w0, b0, w1, b1 = weights
    p, q = _projections(x, w0, b0)
    dp, dq, dw1, db1 = (t.new_zeros(t.shape) for t in (p, q, w1, b1))
    for chunk in chunks(pairs.size(1), len(w0), x.device):
        u, v = pairs[:, chunk]
        for i, j in ((u, v), (v, u)):
            dhidden = _head_backward(grad[chunk] / 2, (p[i] + q[j]).relu_(), w1, b1, dw1, db1)
            dp.index_add_(0, i, dhidden)
            dq.index_add_(0, j, dhidden)
    wp, wq = w0.tensor_split(2, dim=1)
    return [dp @ wp + dq @ wq, torch.cat([dp.T @ x, dq.T @ x], dim=1), dp.sum(0), dw1, db1]


def boundary_scores(
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    edge_size: Tensor,
    edge_attr: Tensor,
    weights: list[Tensor],
) -> Tensor:
    """A perceptron on [|xᵢ − xⱼ|, edge_attr, smaller size, larger size, edge_size].

    `weights` is the weight and bias of two hidden ReLU layers and of one sigmoid output.
    """
    w0, b0, w1, b1, w2, b2 = weights
    score = x.new_empty(pairs.size(1))
    for chunk in chunks(pairs.size(1), max(w0.shape), x.device):
        features = _features(x, pairs[:, chunk], size, edge_size[chunk], edge_attr[chunk])
        hidden = wide_linear(features, w0, b0).relu_()
        score[chunk] = _head(wide_linear(hidden, w1, b1).relu_(), w2, b2)
    return score


def boundary_scores_backward(
    grad: Tensor,
    x: Tensor,
    pairs: Tensor,
    size: Tensor,
    edge_size: Tensor,
    edge_attr: Tensor,
    weights: list[Tensor],
) -> list[Tensor]:
    """The gradients of `boundary_scores` for every argument but `pairs`."""
    w0, b0, w1, b1, w2, b2 = weights
    grads = [t.new_zeros(t.shape) for t in (x, size, edge_size, edge_attr, *weights)]
    dx, dsize, dedge_size, dedge_attr, dw0, db0, dw1, db1, dw2, db2 = grads
    for chunk in chunks(pairs.size(1), max(w0.shape), x.device):
        u, v = pairs[:, chunk]
        features = _features(x, pairs[:, chunk], size, edge_size[chunk], edge_attr[chunk])
        hidden = linear(features, w0, b0).relu_()
        delta = _head_backward(grad[chunk], linear(hidden, w1, b1).relu_(), w2, b2, dw2, db2)
        delta = _linear_backward(delta, hidden, w1, dw1, db1).mul_(hidden.sign())
        delta = _linear_backward(delta, features, w0, dw0, db0)
        ddifference = delta[:, : x.size(1)] * (x.index_select(0, u) - x.index_select(0, v)).sign_()
        dx.index_add_(0, u, ddifference).index_add_(0, v, ddifference.neg_())
        dedge_attr[chunk] = delta[:, x.size(1) : -3]
        dsmaller, dlarger, dedge_size[chunk] = delta[:, -3:].T
        u_larger = ((size[u] - size[v]).sign() + 1) / 2
        dsize.index_add_(0, u, dsmaller.lerp(dlarger, u_larger))
        dsize.index_add_(0, v, dlarger.lerp(dsmaller, u_larger))
    return grads


def _projections(x: Tensor, w0: Tensor, b0: Tensor) -> tuple[Tensor, Tensor]:
    wp, wq = w0.tensor_split(2, dim=1)
    return wide_linear(x, wp, b0), wide_linear(x, wq)


def _features(
    x: Tensor, pairs: Tensor, size: Tensor, edge_size: Tensor, edge_attr: Tensor
) -> Tensor:
    u, v = pairs
    sizes = torch.stack([size[u].minimum(size[v]), size[u].maximum(size[v]), edge_size], dim=1)
    difference = x.index_select(0, u) - x.index_select(0, v)
    return torch.cat([difference.abs_(), edge_attr, sizes], dim=1)


def _head(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # A matrix-vector product and `sigmoid` both round a row by its position, which breaks ties.
    logit = (hidden * weight).sum(dim=1, dtype=widest(hidden)).to(hidden.dtype) + bias
    return 1 / (1 + logit.neg_().exp_())


def _head_backward(
    grad: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor, dweight: Tensor, dbias: Tensor
) -> Tensor:
    """Add to the head's gradients, and return the gradient before the ReLU that made `hidden`."""
    score = linear(hidden, weight, bias).sigmoid_()
    dlogit = grad[:, None] * score * (1 - score)
    return _linear_backward(dlogit, hidden, weight, dweight, dbias).mul_(hidden.sign())


def _linear_backward(
    grad: Tensor, inputs: Tensor, weight: Tensor, dweight: Tensor, dbias: Tensor
) -> Tensor:
    dweight.addmm_(grad.T, inputs)
    dbias += grad.sum(0)
    return grad @ weight
