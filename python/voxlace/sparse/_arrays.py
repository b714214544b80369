"""Arguments as arrays of one framework."""

from typing import Any

import numpy as np

from voxlace._adapters import adapter_of
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._types import Array, dtype_name


def alike(**arguments: Any) -> list[Array]:
    """Lists and NumPy arrays join the first other kind of array, and lists its device too."""
    arrays = [np.asarray(x) if isinstance(x, (list, tuple)) else x for x in arguments.values()]
    named = list(zip(arguments, arrays, strict=True))
    leaders = [x for name, x in named if adapter_of(x, name) is not NUMPY]
    if not leaders:
        return arrays
    leader, adapter = leaders[0], adapter_of(leaders[0])

    def joined(name: str, array: Array) -> Array:
        if adapter_of(array) is adapter:
            return array
        array = adapter.beside(leader, array, name)
        is_list = isinstance(arguments[name], list | tuple)
        if is_list and not adapter.is_traced(leader):
            return adapter.to_device(array, getattr(leader, "device", "cpu"))
        return array

    return [joined(name, x) for name, x in named]


def listed_indices(indices: Any) -> Any:
    """NumPy would take an empty list for floats."""
    is_empty_list = isinstance(indices, list | tuple) and np.size(indices) == 0
    return np.asarray(indices, np.int64) if is_empty_list else indices


def listed_numbers(values: Any) -> Any:
    """A list stays one, so that `alike` places it, but its integers become floats."""
    return (np.asarray(values) * 1.0).tolist() if isinstance(values, list | tuple) else values


def is_exact(array: Array) -> bool:
    """Whether it holds integers or truth values."""
    return str(dtype_name(array.dtype)).startswith(("int", "uint", "bool"))


def with_dtype(array: Array, dtype: object) -> Array:
    """`array` itself if it has that type."""
    if dtype_name(array.dtype) == dtype_name(dtype):
        return array
    return adapter_of(array).astype(array, dtype)
