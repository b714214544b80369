"""A primitive's rules in the form in which PyTorch calls them, whichever route a call took."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from voxlace._primitives import Primitive, Spec
from voxlace.torch._modes import is_any_autocast_enabled, is_watched, without_autocast


def remember(
    ctx: Any, primitive: Primitive, arguments: Sequence[Any], result: Any
) -> list[Tensor | None]:
    """Notes a call in `ctx`, but for the tensors that its rules read, which the caller saves."""
    noted, saved = list(arguments), []
    for place in primitive.read_places:
        saved.append(noted[place])
        noted[place] = None
    for place in primitive.unread_places:
        if (operand := noted[place]) is not None:
            noted[place] = Spec(operand.shape, operand.dtype)
    if "result" in primitive.reads:
        saved += result if primitive.results > 1 else [result]
    ctx.call = primitive, noted
    return saved


def recall(call: Any, saved: Sequence[Tensor | None]) -> tuple[Primitive, Any, list[Any]]:
    """The primitive, its result if the rules read that, and its arguments."""
    primitive, noted = call
    arguments, count = noted.copy(), 0
    for place in primitive.read_places:
        arguments[place] = saved[count]
        count += 1
    if count == len(saved):
        return primitive, None, arguments
    return primitive, tuple(saved[count:]) if primitive.results > 1 else saved[count], arguments


def gradients(
    ctx: Any, grad: Tensor | None, *_: Any, leading: int = 2
) -> tuple[Tensor | None, ...]:
    """The backward pass of a function of `leading` arguments, the operands, and any others."""
    if is_any_autocast_enabled():  # The forward pass has settled the types.
        with without_autocast():
            return gradients(ctx, grad, leading=leading)
    wanted = ctx.needs_input_grad
    if grad is None:
        return (None,) * len(wanted)
    primitive, result, arguments = recall(ctx.call, ctx.saved_tensors)
    end = leading + len(primitive.operands)
    needs = wanted[leading:end]
    grads: Any = None
    if grad.dtype.is_complex:
        # PyTorch's gradients are the conjugates of those that the rules pass.
        plain = primitive.vjp(needs, grad.conj(), result, *arguments)
        grads = [None if each is None else each.conj().resolve_conj() for each in plain]
    elif not is_grad_enabled() and not is_watched():
        grads = primitive.compute_vjp(needs, grad, result, *arguments)
    if grads is None:
        grads = primitive.vjp(needs, grad, result, *arguments)
    return (None,) * leading + tuple(grads) + (None,) * (len(wanted) - end)


def mapped(
    primitive: Primitive,
    size: int,
    axes: Sequence[int | None],
    arguments: Sequence[Any],
    call: Callable[..., Any] | None = None,
) -> tuple[Any, Any]:
    """The results of `torch.vmap` over those `axes` of the operands, and their batch axes.

    With `call` in the primitive's place, this is a loop.
    """
    topology, options = arguments[0], arguments[primitive.end_of_operands :]
    batched = tuple(axis is not None for axis in axes)
    operands = [
        operand if axis is None else operand.movedim(axis, 0)
        for operand, axis in zip(arguments[1:], axes, strict=False)
    ]
    results = None
    if size > 0 and call is None:
        results = primitive.batch(size, batched, topology, *operands, *options)
    if results is None:
        # An empty batch takes its shapes from one call on zeros.
        items = [
            (x.unbind() if size else [x.sum(0)]) if is_batched else [x] * max(size, 1)
            for x, is_batched in zip(operands, batched, strict=True)
        ]
        calls = [(call or primitive)(topology, *one, *options) for one in zip(*items, strict=True)]
        if primitive.results == 1:
            results = torch.stack(calls)[:size]
        else:
            results = tuple(torch.stack(each)[:size] for each in zip(*calls, strict=True))
    return results, 0 if primitive.results == 1 else (0,) * primitive.results
