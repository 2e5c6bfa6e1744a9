"""Means over groups and over neighbours, with their fake and gradient rules."""

from .operator import like, operator
from .reference import means

_segment_mean_backward = operator(
    means.segment_mean_backward,
    lambda grad, group, weight, total: grad.new_empty(group.size(0), grad.size(1)),
)
segment_mean = operator(
    means.segment_mean,
    fake=lambda x, group, weight, count: (x.new_empty(count, x.size(1)), group.new_empty(count)),
    save=lambda x, group, weight, count, output: (group, weight, output[1]),
    gradient=lambda saved, grad, _: [_segment_mean_backward(grad, *saved)],
)

_neighbor_mean_backward = operator(means.neighbor_mean_backward, like)
neighbor_mean = operator(
    means.neighbor_mean,
    fake=lambda x, pairs, weight: (like(x), like(weight)),
    save=lambda x, pairs, weight, output: (pairs, weight, output[1]),
    gradient=lambda saved, grad, _: [_neighbor_mean_backward(grad, *saved)],
)
