"""Coordinate sets and row maps as JAX arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._caches import BoundedCache
from voxlace._gate import StandIn
from voxlace._sets import PlacedSet
from voxlace._types import Array, Axes
from voxlace.jax import _faults
from voxlace.jax._extend import Tracer, current_trace, outside_any_trace, share_a_trace, within
from voxlace.jax._ffi import Operand, Several

STATIC = {"static": True}


class _TracedPlace(StandIn):
    """The `Place` of tracers, whose device is not known."""

    def enter(self) -> None:
        """XLA orders its own streams."""


TRACED: Any = _TracedPlace()


def holds_tracers(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def is_on_host(array: Array) -> bool:
    """Whether its values can be read with no wait for a GPU."""
    if isinstance(array, np.ndarray):
        return True
    return not holds_tracers(array) and all(each.platform == "cpu" for each in array.devices())


def not_known(what: str, instead: str) -> NoReturn:
    raise TypeError(f"[{what}] is not known while JAX traces the coordinates; {instead}")


@cache
def _empty_set(width: int, stride: Axes) -> tuple[_core.CoordinateSet, _core.Place]:
    return _core.CoordinateSet.make(np.zeros((0, width), np.int32), stride, None, True)


def spelled_out(stride: Axes, dims: int) -> tuple[int, ...]:
    return _core.spell_out((1, stride, 0, 1, None), dims)[1]


def _constant(view: _core.Array | None) -> Array | None:
    """An array in C++, which never changes. One on the host suits a computation on any device."""
    if view is None:
        return None
    with outside_any_trace():
        array: Array = jnp.from_dlpack(view)
    return np.asarray(array) if array.device.platform == "cpu" else array


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class SetArrays(StandIn):
    """A set's cells, with the batch index -1 in padding rows. They suit any device."""

    cells: Array
    count_on_device: Array | None
    faults: Array | None
    stride: tuple[int, ...] = field(metadata=STATIC)

    def __post_init__(self) -> None:
        self.trace = current_trace()
        self.built: dict[Any, Any] = {}
        """What was derived from this set alone, or from it and others of the same `trace`."""
        self._noted: dict[int, Array] = {}

    def note(self, faults: Array | None) -> None:
        """Keeps, for `check`, the fault of a call on this set that made no set to carry it.

        The set is whole, so it spoils nothing else. One from an inner trace could not leave that.
        """
        if faults is not None and share_a_trace(faults, self.cells):
            self._noted[id(faults)] = faults

    def note_all_of(self, source: SetArrays) -> None:
        """For a result on this set that is computed from features on `source`."""
        for faults in source.faults, *source._noted.values():
            self.note(faults)

    def faults_to_raise(self) -> Array | None:
        return _faults.first(self.faults, *self._noted.values()) if self._noted else self.faults

    @staticmethod
    def of(native: Any) -> SetArrays:
        if isinstance(native, SetArrays):
            return native
        coords, count = native.views()
        return SetArrays(_constant(coords), _constant(count), None, native.summary()[1])

    @property
    def rows(self) -> int:
        return int(self.cells.shape[-2])

    def hoisting(self) -> Any:
        """Goes back to where this set was made. What is built there can be kept as long as the set,
        and is built once, not in each round of a loop that closes over it.
        """
        return within(self.trace)

    def emptied(self) -> tuple[_core.CoordinateSet, _core.Place]:
        """A set in C++ like this one but for its rows, on which to try arguments."""
        return _empty_set(len(self.stride) + 1, self.stride)

    def as_set(self) -> Several:
        return Several((Operand(self.cells), self.stride))

    @cached_property
    def in_cpp(self) -> tuple[_core.CoordinateSet, _core.Place]:
        """The same set for eager operators. It must hold no tracers."""
        _faults.check(self.faults)
        return _core.CoordinateSet.make(self.cells, self.stride, self.count_on_device, True)

    # The methods and properties of `_core.CoordinateSet`.

    def summary(self) -> tuple[int, tuple[int, ...], bool]:
        return self.rows, self.stride, self.count_on_device is not None

    def coords(self, place: object = None) -> Array:
        return self.cells

    def active_rows(self, place: object = None) -> Array:
        count = self.count_on_device
        return jnp.full(1, self.rows, jnp.int32) if count is None else count

    def count(self, place: object = None) -> int:
        if holds_tracers(self.count_on_device):
            not_known("count", "use active_rows")
        self.check()
        return self.rows if self.count_on_device is None else int(self.count_on_device.item())

    def check(self, place: object = None) -> None:
        _faults.check(self.faults_to_raise())

    def is_same(self, other: object) -> bool:
        return (
            isinstance(other, SetArrays)
            and other.cells is self.cells
            and other.stride == self.stride
        )


class UnflattenedSet(PlacedSet):
    """A set from a pytree's leaves, which JAX may have replaced by anything: none is read until it
    is needed. If they are concrete, the set returns to C++ when an operator wants it there.
    """

    __slots__ = ("arrays",)

    def __init__(self, arrays: SetArrays) -> None:
        self.arrays, self.relations = arrays, BoundedCache()
        self.stride, self.dims = arrays.stride, len(arrays.stride)
        self.is_padded = arrays.count_on_device is not None

    def __getattr__(self, name: str) -> Any:
        if name == "rows":
            return self.arrays.rows
        if name not in ("native", "place"):
            raise AttributeError(name)
        arrays = self.arrays
        resolved: Any = (arrays, TRACED) if holds_tracers(arrays) else arrays.in_cpp
        self.native, self.place = resolved
        return getattr(self, name)

    def coords(self) -> Array:
        return self.arrays.coords()

    def active_rows(self) -> Array:
        return self.arrays.active_rows()

    def count(self) -> int:
        return self.arrays.count()

    def check(self) -> None:
        self.arrays.check()


_copied: WeakKeyDictionary[PlacedSet, SetArrays] = WeakKeyDictionary()


def set_of(cells: PlacedSet) -> SetArrays:
    """The arrays of any cells. Those of a set in C++ are copied once, after its `check`."""
    if isinstance(cells, UnflattenedSet):
        return cells.arrays
    if isinstance(cells.native, SetArrays):
        return cells.native
    if cells not in _copied:
        cells.check()
        count = cells.active_rows() if cells.is_padded else None
        with outside_any_trace():
            _copied[cells] = SetArrays(cells.coords(), count, None, cells.stride)
    return _copied[cells]


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class RowMap(StandIn):
    """As `_core.RowMap`."""

    sources: Array
    weights: Array | None
    faults: Array | None
    source_rows: int = field(metadata=STATIC)

    @staticmethod
    def of(native: Any) -> RowMap:
        if isinstance(native, RowMap):
            return native
        index, weights = native.views()
        return RowMap(_constant(index), _constant(weights), None, native.source_rows)

    @property
    def rows(self) -> int:
        return int(self.sources.shape[0])

    def index(self, place: object = None) -> Array:
        return self.sources

    def as_row_map(self) -> Several:
        weights = None if self.weights is None else Operand(self.weights)
        return Several((Operand(self.sources), self.source_rows, weights))
