"""What the polyfills share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from voxlace.torch._compile.building import constant

Function = Callable[..., Any]
POLYFILLS: dict[Function, Function] = {}
CAN_TRACE = torch.__version__ >= "2.6"


def polyfill_of(original: Any) -> Callable[[Function], Function]:
    def install(polyfill: Function) -> Function:
        POLYFILLS[original] = polyfill
        if CAN_TRACE:
            vars(original)["_torchdynamo_inline"] = polyfill
        return polyfill

    return install


def spelled_out(value: Any, dims: int) -> Sequence[int]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * constant(dims)
