"""Keeps a matrix's arrays apart from those that other code may write."""

import numpy as np

from voxlace._adapters import adapter_of
from voxlace._types import Array


class Loans:
    """What callers get in place of a pattern's index arrays, on which cached work depends."""

    __slots__ = ("_by_id",)

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Array, Array, int | None]] = {}

    def of(self, array: Array) -> Array:
        """A read-only view for NumPy. Otherwise a copy, which is kept until it is written."""
        adapter = adapter_of(array)
        if adapter.is_traced(array):
            return array
        _, loan, version = self._by_id.get(id(array), (None, None, None))
        if version is None or version != adapter.version(loan):
            with adapter.untraced():
                loan = adapter.protected(array)
            self._by_id[id(array)] = array, loan, adapter.version(loan)
        return loan


def apart_from_scipy(values: Array) -> Array:
    """A copy of a NumPy array, which may be a SciPy matrix's `data`. SciPy moves those entries in
    place when it sorts, merges or drops any, even in calls such as `sum` that only read.
    """
    return adapter_of(values).copy(values) if isinstance(values, np.ndarray) else values
