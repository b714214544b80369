"""What the twins share."""

from collections.abc import Callable, Sequence
from typing import Any

from voxlace.torch._compile.building import constant

Function = Callable[..., Any]
TWINS: dict[Function, Function] = {}


def twin_of(original: Any) -> Callable[[Function], Function]:
    return lambda twin: TWINS.setdefault(original, twin)


def spelled_out(value: Any, dims: int) -> Sequence[int]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * constant(dims)
