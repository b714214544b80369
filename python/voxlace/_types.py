"""Names for the kinds of argument that recur."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a framework's array, or anything else with DLPack."""

Axes: TypeAlias = int | Sequence[int]
"""One value for each spatial axis, or one for all."""

RealAxes: TypeAlias = float | Sequence[float]

Offsets: TypeAlias = Sequence[Sequence[int]] | Array
"""Explicit taps, (K, D)."""

Bounds: TypeAlias = tuple[Axes, Axes]
"""The cells with lower <= cell < upper."""

Support: TypeAlias = Literal["parents", "reached"]
Reduction: TypeAlias = Literal["sum", "mean", "max", "first"]
PoolMode: TypeAlias = Literal["sum", "avg", "max"]
BroadcastMode: TypeAlias = Literal["copy", "add", "mul"]
Interpolation: TypeAlias = Literal["containing", "nearest", "linear"]
Join: TypeAlias = Literal["inner", "left", "right", "outer"]
BinaryOp: TypeAlias = Literal["add", "sub", "mul", "maximum", "minimum"]


# NumPy spells a type in Python, which takes microseconds.
_numpy_name = lru_cache(maxsize=64)(str)


def dtype_name(dtype: object) -> str | None:
    """The name of any framework's element type, such as "float16"."""
    if dtype is None:
        return None
    if isinstance(dtype, np.dtype):
        return _numpy_name(dtype)
    return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2]
