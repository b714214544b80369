"""Sends each call of a primitive down the cheapest route that serves what PyTorch is doing."""

from typing import Any

from torch import Tensor, is_grad_enabled

from voxlace._gate import recorder, recorders
from voxlace._primitives import Primitive
from voxlace.torch._autograd.functions import record, transform
from voxlace.torch._compile.operators import call_operator, has_operator
from voxlace.torch._compile.stand_ins import TracedRowMap
from voxlace.torch._modes import (
    is_any_autocast_enabled,
    is_transformed,
    is_watched,
    refuse_jit_trace,
)
from voxlace.torch._operands import as_tensors, autocast


def bind(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    if is_any_autocast_enabled():
        arguments = autocast(primitive, arguments)
    if is_watched() or type(arguments[0]) is TracedRowMap:  # `_core` takes no stand-in.
        return _bind_watched(primitive, as_tensors(primitive, arguments))
    if not is_grad_enabled():
        return primitive.compute(*arguments)

    requires_grad = False
    for operand in arguments[1 : primitive.end_of_operands]:
        if operand is not None:
            if not isinstance(operand, Tensor):
                return bind(primitive, as_tensors(primitive, arguments))
            requires_grad = requires_grad or operand.requires_grad
    if not requires_grad:
        return primitive.compute(*arguments)
    if primitive.may_expand and (expanded := primitive.expand(*arguments)) is not None:
        return expanded
    return record(primitive, *arguments)


def _bind_watched(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    refuse_jit_trace()
    if recorders and (own := recorder()) is not None:
        return own.bind(primitive, arguments)
    if not is_transformed() and has_operator(primitive):
        return call_operator(primitive, arguments)
    expanded = primitive.expand(*arguments)
    return transform(primitive, *arguments) if expanded is None else expanded
