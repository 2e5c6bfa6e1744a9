"""The dense cross-entropy, with its fake and gradient rules."""

from .operator import like, operator
from .reference import entropy

_region_entropy_backward = operator(entropy.region_entropy_backward, like)
region_entropy = operator(
    entropy.region_entropy,
    fake=lambda eq, region: eq.new_empty(()),
    save=lambda eq, region, output: (eq, region),
    gradient=lambda saved, grad: [_region_entropy_backward(saved[0], saved[1], grad)],
)
