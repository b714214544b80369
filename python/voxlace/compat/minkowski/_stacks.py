"""Several tensors on one key, row by row. Each function takes them one by one, or as a list."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from voxlace.compat.minkowski._features import Features
from voxlace.torch._inference import concatenated
from voxlace.torch._unread import fresh


def cat(*sparse_tensors: Any) -> Any:
    """The channels side by side."""
    first, parts = _operands(sparse_tensors, "cat")
    return first._like(fresh(concatenated(parts, 1)))


def sum(*sparse_tensors: Any) -> Any:
    first, parts = _operands(sparse_tensors, "sum")
    return first._like(functools.reduce(torch.add, parts))


def mean(*sparse_tensors: Any) -> Any:
    first, parts = _operands(sparse_tensors, "mean")
    return first._like(torch.stack(parts).mean(dim=0))


def var(*sparse_tensors: Any) -> Any:
    """The biased variance."""
    first, parts = _operands(sparse_tensors, "var")
    return first._like(torch.stack(parts).var(dim=0, correction=0))


class _Stack(nn.Sequential):
    """Gives every module the same input, and combines the results."""

    _combine: ClassVar[Callable[..., Any]]

    def forward(self, x: Features) -> Any:
        return type(self)._combine([module(x) for module in self])


class MinkowskiStackCat(_Stack):
    _combine = cat


class MinkowskiStackSum(_Stack):
    _combine = sum


class MinkowskiStackMean(_Stack):
    _combine = mean


class MinkowskiStackVar(_Stack):
    _combine = var


def _operands(given: tuple[Any, ...], where: str) -> tuple[Features, list[Tensor]]:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if not tensors or not all(isinstance(x, Features) for x in tensors):
        raise TypeError(f"[{where}] needs SparseTensors or TensorFields")
    return tensors[0], [tensors[0]._operand(x, where) for x in tensors]
