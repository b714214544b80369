"""A primitive's operands as tensors, of the types that autocast asks for."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import dlpack

from voxlace import _core, _primitives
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


def _layer_in(dtype: torch.dtype, feats: Tensor, *parameters: Tensor | None) -> list[Tensor | None]:
    """Float32 parameters are kept: packing rounds them, and their gradients stay float32."""
    if feats.dtype is not dtype and feats.dtype is not torch.float64:
        feats = feats.to(dtype)
    return [
        feats,
        *[x.to(dtype) if x is not None and x.dtype in _HALF_TYPES else x for x in parameters],
    ]


def _like_the_first(dtype: torch.dtype, feats: Tensor, values: Tensor) -> list[Tensor | None]:
    return [feats, values.to(feats.dtype) if values.is_floating_point() else values]


AUTOCASTS: dict[Primitive, Callable[..., list[Tensor | None]]] = {
    _primitives.convolve: _layer_in,
    _primitives.normalized_convolve: _layer_in,
    _primitives.broadcast_add: _like_the_first,
    _primitives.broadcast_mul: _like_the_first,
}
"""From autocast's type and the operands to new ones. Other primitives keep the types they get."""
