"""A primitive's operands as tensors, of the types that autocast asks for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import dlpack

from voxlace import _core
from voxlace._primitives import Primitive
from voxlace._types import Array

_HALF_TYPES = (torch.float16, torch.bfloat16)


def as_tensor(array: Array, name: str) -> Tensor:
    if isinstance(array, Tensor):
        return array
    return dlpack.from_dlpack(_core.Array.copy_of(array, name).__dlpack__())


def as_dtype(dtype: Any) -> torch.dtype:
    named: torch.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    return named


def as_tensors(primitive: Primitive, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    operands = [
        None if operand is None else as_tensor(operand, name)
        for name, operand in zip(primitive.operands, arguments[1:], strict=False)
    ]
    return arguments[0], *operands, *arguments[primitive.end_of_operands :]


def autocast(primitive: Primitive, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    cast = _CASTS.get(primitive.name)
    device_type = "cuda" if arguments[1].is_cuda else "cpu"
    if cast is None or not torch.is_autocast_enabled(device_type):
        return arguments
    return cast(torch.get_autocast_dtype(device_type), *arguments)


def lowered(feats: Tensor, dtype: torch.dtype) -> Tensor:
    """Features in autocast's type, which leaves float64 alone."""
    return feats if feats.dtype is dtype or feats.dtype is torch.float64 else feats.to(dtype)


def _cast_layer(
    dtype: torch.dtype, relation: object, feats: Tensor, weight: Array, bias: Array, option: object
) -> tuple[Any, ...]:
    """Float32 parameters are kept: packing rounds them, and their gradients stay float32."""
    if isinstance(weight, Tensor) and weight.dtype in _HALF_TYPES:
        weight = weight.to(dtype)
    if isinstance(bias, Tensor) and bias.dtype in _HALF_TYPES:
        bias = bias.to(dtype)
    return relation, lowered(feats, dtype), weight, bias, option


def _cast_values(_: torch.dtype, cells: object, feats: Tensor, values: Tensor) -> tuple[Any, ...]:
    return cells, feats, values.to(feats.dtype) if values.is_floating_point() else values


# Each function casts a primitive's arguments to autocast's type. Other primitives are not cast.
_CASTS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "convolve": _cast_layer,
    "normalized_convolve": _cast_layer,
    "broadcast_add": _cast_values,
    "broadcast_mul": _cast_values,
}
