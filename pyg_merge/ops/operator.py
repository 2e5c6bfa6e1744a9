"""Primitives that are differentiated or traced."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Parameter

from .dispatch import Function, primitive

try:
    from torch.utils._python_dispatch import is_in_torch_dispatch_mode
except ImportError:  # it is private. Without it, every call takes the registered operator.

    def is_in_torch_dispatch_mode(include_infra_modes: bool = True) -> bool:
        return True


Rule = Callable[..., Any]


def operator(
    reference: Function, fake: Rule, save: Rule | None = None, gradient: Rule | None = None
) -> Function:
    """Register a primitive as `torch.ops.pyg_merge.<name>`, and make a function that calls it.

    Only tracers need the registered operator, and a call through it costs the host more than a
    small kernel does. So eager calls go straight to the primitive, under the same rules.

    Args:
        fake: Takes the arguments, and returns empty results.
        save: Takes the arguments and the result, and returns the tensors, then the flags, to keep.
        gradient: Takes those and each result's gradient, which may be None if there are
            several. Returns the gradients of the leading arguments.
    """
    run, name = primitive(reference), reference.__name__
    registered = torch.library.custom_op(f"pyg_merge::{name}", run, mutates_args=())
    registered.register_fake(fake)
    eager: Rule = registered  # with no gradient rule, it refuses a backward pass
    if save is not None and gradient is not None:

        def setup(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            kept = save(*inputs, output)
            ctx.save_for_backward(*[value for value in kept if isinstance(value, Tensor)])
            ctx.flags = [value for value in kept if not isinstance(value, Tensor)]
            ctx.set_materialize_grads(isinstance(output, Tensor))
            ctx.arguments = len(inputs)

        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
            kept = *ctx.saved_tensors, *ctx.flags
            found = () if all(g is None for g in grads) else gradient(kept, *grads)
            return *found, *[None] * (ctx.arguments - len(found))

        def forward(ctx: Any, args: Sequence[Any], *_: Any) -> Any:
            setup(ctx, args, output := run(*args))
            return output

        def flat_backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
            found = None, *_flatten(backward(ctx, *grads))
            return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

        registered.register_autograd(backward, setup_context=setup)
        rules = {"forward": staticmethod(forward), "backward": staticmethod(flat_backward)}
        function: Any = type(name, (torch.autograd.Function,), rules)
        eager = lambda *args: function.apply(args, *_flatten(args))  # noqa: E731

    @functools.wraps(reference)
    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling() or _is_traced(args[0]):
            return registered(*args)
        learns = torch.is_grad_enabled() and any(
            getattr(arg, "requires_grad", False) for arg in _flatten(args)
        )
        return eager(*args) if learns else run(*args)

    return cast(Function, call)


def like(tensor: Tensor, *_: Any) -> Tensor:
    """The fake rule for a result of the first argument's shape."""
    return tensor.new_empty(tensor.shape)


def _flatten(args: Sequence[Any]) -> Sequence[Any]:
    """Arguments of which the last may be a list of weights."""
    return (*args[:-1], *args[-1]) if isinstance(args[-1], list) else args


def _is_traced(first: Tensor) -> bool:
    plain = type(first) in (Tensor, Parameter)
    return not plain or is_in_torch_dispatch_mode() or torch.jit.is_tracing()
