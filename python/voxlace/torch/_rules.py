"""A primitive's rules in the form in which PyTorch calls them, whichever route a call took."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxlace._primitives import Primitive, Spec


def remember(
    ctx: Any, primitive: Primitive, arguments: Sequence[Any], result: Any
) -> list[Tensor | None]:
    """Notes a call in `ctx`, but for the tensors that its rules read, which the caller saves."""
    noted, saved, reads = list(arguments), [], primitive.reads
    for place, name in enumerate(primitive.operands, start=1):
        operand = noted[place]
        if name in reads:
            saved.append(operand)
            noted[place] = None
        elif operand is not None:
            noted[place] = Spec(operand.shape, operand.dtype)
    if "result" in reads:
        saved += result if primitive.results > 1 else [result]
    ctx.call = primitive, noted
    return saved


def recall(ctx: Any, saved: Sequence[Tensor | None]) -> tuple[Primitive, Any, list[Any]]:
    """The primitive, its result if the rules read that, and its arguments."""
    primitive, noted = ctx.call
    arguments, reads, count = noted.copy(), primitive.reads, 0
    for place, name in enumerate(primitive.operands, start=1):
        if name in reads:
            arguments[place] = saved[count]
            count += 1
    if count == len(saved):
        return primitive, None, arguments
    return primitive, tuple(saved[count:]) if primitive.results > 1 else saved[count], arguments


def gradients(ctx: Any, grad: Tensor | None, first_operand: int) -> tuple[Tensor | None, ...]:
    """One for each input of the recorded function, whose operands start at `first_operand`."""
    needs = ctx.needs_input_grad
    if grad is None:
        return (None,) * len(needs)
    primitive, result, arguments = recall(ctx, ctx.saved_tensors)
    end = first_operand + len(primitive.operands)
    if grad.is_complex():
        # PyTorch's gradients are the conjugates of those that the rules pass.
        grads = primitive.vjp(needs[first_operand:end], grad.conj(), result, *arguments)
        grads = tuple(None if each is None else each.conj().resolve_conj() for each in grads)
    else:
        grads = primitive.vjp(needs[first_operand:end], grad, result, *arguments)
    return (None,) * first_operand + grads + (None,) * (len(needs) - end)


def mapped(
    primitive: Primitive, size: int, axes: Sequence[int | None], arguments: Sequence[Any]
) -> tuple[Any, Any]:
    """The results of `torch.vmap` over those `axes` of the operands, and their batch axes."""
    topology, options = arguments[0], arguments[1 + len(axes) :]
    batched = tuple(axis is not None for axis in axes)
    operands = [
        operand if axis is None else operand.movedim(axis, 0)
        for operand, axis in zip(arguments[1:], axes, strict=False)
    ]
    results = primitive.batch(size, batched, topology, *operands, *options) if size else None
    if results is None:
        # An empty batch takes its shapes from one call on zeros.
        items = [
            (x.unbind() if size else [x.sum(0)]) if is_batched else [x] * max(size, 1)
            for x, is_batched in zip(operands, batched, strict=True)
        ]
        calls = [primitive(topology, *item, *options) for item in zip(*items, strict=True)]
        if primitive.results == 1:
            results = torch.stack(calls)[:size]
        else:
            results = tuple(torch.stack(each)[:size] for each in zip(*calls, strict=True))
    return results, 0 if primitive.results == 1 else (0,) * primitive.results
