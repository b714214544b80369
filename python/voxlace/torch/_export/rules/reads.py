"""The functions that bring something of a tensor into Python.

These rules take the real result and then the arguments, and return what the network gets.
"""

from collections.abc import Callable
from typing import Any

import torch

from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Value, refuse
from voxlace.torch._export.rules.reductions import every
from voxlace.torch._export.rules.shapes import select
from voxlace.torch._export.sizes import decide, held, pin, want_builtin

_MOST_NUMBERS = 256


def _shape(real: Any, x: Value, dim: int | None = None) -> Any:
    if dim is not None:
        return held(x.shape[dim], real)
    return torch.Size(map(held, x.shape, real))


def _numbers(real: Any, x: Value) -> Any:
    if not isinstance(real, list):
        return held(arrays.reshape(x, []), real)
    if len(real) > _MOST_NUMBERS:
        refuse("a tensor that is read into a list")
    if isinstance(x.shape[0], Value):
        x.shape[0].example = len(real)
    return [_numbers(real[place], select(x, 0, place)) for place in range(pin(x.shape[0]))]


def _length(_: int, x: Value) -> int:
    want_builtin("len")
    return pin(x.shape[0])


def _integer(real: int, x: Value) -> int:
    want_builtin("int")
    return pin(held(arrays.reshape(x, []), real).value)


def _real(real: float, x: Value) -> float:
    want_builtin("float")
    refuse("a number that is read into Python")


def _equal(real: bool, a: Value, b: Value) -> bool:
    if a is b and not a.dtype.is_floating_point:
        return real
    for own, other in zip(a.shape, b.shape, strict=False):
        sizes = [dim if isinstance(dim, int) else dim.example for dim in (own, other)]
        if own is not other and (isinstance(own, Value) or isinstance(other, Value)):
            decide(arrays.apply("eq", own, other), sizes[0] == sizes[1])
        if sizes[0] != sizes[1]:
            return real
    return real if a.rank != b.rank else decide(every(arrays.apply("eq", a, b)), real)


READS: dict[str, Callable[..., Any]] = {
    "shape": _shape,
    "size": _shape,
    "numel": lambda real, x: held(arrays.product(x.shape), real),
    "item": _numbers,
    "tolist": _numbers,
    "equal": _equal,
    "__bool__": lambda real, x: decide(x, real),
    "__int__": _integer,
    "__index__": _integer,
    "__float__": _real,
}
READS |= {"nelement": READS["numel"], "is_nonzero": READS["__bool__"], "__len__": _length}
