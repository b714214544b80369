"""Polyfills of the way into a primitive, and of the checks that C++ makes."""

from typing import Any

from torch import Tensor

from voxlace import _adapters, _core, _rowwise
from voxlace._primitives import Primitive
from voxlace.torch import _binder
from voxlace.torch._adapter import ADAPTER
from voxlace.torch._compile.operators import call_operator, has_operator
from voxlace.torch._compile.stand_ins import (
    outside_the_graph,
)
from voxlace.torch._modes import is_transformed
from voxlace.torch._operands import autocast
from voxlace.torch._polyfills.base import polyfill_of


@polyfill_of(_binder.bind)
def _bind(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    if is_transformed() or type(arguments[0]) is _core.RowMap or not has_operator(primitive):
        return outside_the_graph(primitive, *arguments)
    return call_operator(primitive, autocast(primitive, arguments))


@polyfill_of(Primitive.__call__)
def _call(primitive: Primitive, *arguments: Any) -> Any:
    if not isinstance(arguments[1], Tensor):
        return outside_the_graph(primitive, *arguments)
    return _bind(primitive, arguments)


@polyfill_of(_adapters.adapter_of)
def _adapter_of(array: Any, name: str = "feats") -> Any:
    if not isinstance(array, Tensor):
        return outside_the_graph(_adapters.adapter_of, array, name)
    return ADAPTER


@polyfill_of(_rowwise.check_operands)
def _check_operands(op: str, lhs: Tensor, rhs: Tensor) -> None:
    if lhs.shape[1] != rhs.shape[1]:
        raise ValueError("the tensors need equal channel counts")


@polyfill_of(_rowwise.check_norm)
def _check_norm(feats: Tensor, norm: Any) -> None:
    for array in norm.weight, norm.bias, norm.mean, norm.var:
        if array is not None and array.shape != feats.shape[1:]:
            raise ValueError("a norm needs one value for each channel")


@polyfill_of(_rowwise.check_activation)
@polyfill_of(_rowwise.check_linear)
def _left_to_the_operator(*arguments: Any) -> None:
    pass
