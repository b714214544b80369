"""Sends each call of a primitive down the cheapest route that serves what PyTorch is doing."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing
from torch.autograd import forward_ad

from voxlace._primitives import Primitive
from voxlace.torch._autograd import record, transform
from voxlace.torch._operands import AUTOCASTS, as_tensor


def bind(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    end = 1 + len(primitive.operands)
    requires_grad = False
    for operand in arguments[1:end]:
        if isinstance(operand, Tensor):
            requires_grad = requires_grad or operand.requires_grad
        elif operand is not None:
            return bind(primitive, _with_tensors(primitive, arguments))
    if torch._C._is_any_autocast_enabled() and primitive in AUTOCASTS:
        device_type = "cuda" if arguments[1].is_cuda else "cpu"
        if torch.is_autocast_enabled(device_type):
            cast = AUTOCASTS[primitive](torch.get_autocast_dtype(device_type), *arguments[1:end])
            arguments = (arguments[0], *cast, *arguments[end:])

    if _is_tracing():
        raise NotImplementedError("[voxlace] torch.jit.trace would fix the cells of its example")
    if forward_ad._current_level >= 0 or _are_functorch_transforms_active():
        route = transform
    elif requires_grad and torch.is_grad_enabled():
        route = record
    else:
        return primitive.compute(*arguments)
    expanded = primitive.expand(*arguments)
    return route(primitive, *arguments) if expanded is None else expanded


def is_differentiated(array: Tensor) -> bool:
    """Whether a derivative or a batch would be lost if only the values of `array` were read."""
    if _is_tracing():
        raise NotImplementedError("[voxlace] torch.jit.trace would fix the cells of its example")
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        if torch._C._functorch.is_batchedtensor(array):
            return True
        if forward_ad.unpack_dual(array).tangent is not None:
            return True
    return array.requires_grad and torch.is_grad_enabled()


def _with_tensors(primitive: Primitive, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    names = primitive.operands
    operands = [
        None if operand is None else as_tensor(operand, name)
        for name, operand in zip(names, arguments[1:], strict=False)
    ]
    return (arguments[0], *operands, *arguments[1 + len(names) :])


def is_transformed() -> bool:
    return forward_ad._current_level >= 0 or _are_functorch_transforms_active()
