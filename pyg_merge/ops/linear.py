"""The aggregate layers' update, with its fake and gradient rules."""

from .operator import like, operator
from .reference import linear

_linear_relu_backward = operator(
    linear.linear_relu_backward,
    lambda grad, x, y, weight, out: [like(x), like(y), like(weight), like(weight[:, 0])],
)
linear_relu = operator(
    linear.linear_relu,
    fake=lambda x, y, weight, bias: x.new_empty(x.size(0), weight.size(0)),
    save=lambda x, y, weight, bias, output: (x, y, weight, output),
    gradient=lambda saved, grad: _linear_relu_backward(grad, *saved),
)
