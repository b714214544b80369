"""What the polyfills share."""

from collections.abc import Callable, Sequence
from typing import Any

from voxlace.torch._compile.building import constant

Function = Callable[..., Any]
POLYFILLS: dict[Function, Function] = {}


def polyfill_of(original: Any) -> Callable[[Function], Function]:
    return lambda polyfill: POLYFILLS.setdefault(original, polyfill)


def spelled_out(value: Any, dims: int) -> Sequence[int]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * constant(dims)
