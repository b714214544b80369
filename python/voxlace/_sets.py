"""Coordinate sets: as the package holds them, and as operators on plain coordinates return them."""

from voxlace import _core
from voxlace._caches import BoundedCache
from voxlace._gate import call
from voxlace._types import Array


class PlacedSet:
    """A C++ coordinate set, and its place: the device and kind of array of its coordinates."""

    __slots__ = (
        "__weakref__",
        "dims",
        "is_padded",
        "native",
        "place",
        "relations",
        "rows",
        "stride",
    )

    def __init__(self, native: _core.CoordinateSet, place: _core.Place) -> None:
        self.native = native
        self.place = place
        self.rows, self.stride, self.is_padded = native.summary()
        self.dims = len(self.stride)
        self.relations = BoundedCache()
        """Caches the manager's relations from this set, so that they are freed with it."""

    def in_use(self) -> _core.CoordinateSet:
        """`native`, ready for a call on the current stream."""
        self.place.enter()
        return self.native

    def coords(self) -> Array:
        return self.native.coords(self.place)

    def active_rows(self) -> Array:
        return self.native.active_rows(self.place)

    def count(self) -> int:
        return self.native.count(self.place)

    def batch_size(self) -> int:
        return call(_core.count_batch_items, self.place, self.native)

    def check_features(self, feats: Array) -> None:
        call(_core.CoordinateSet.check_features, self.native, feats)

    def check(self) -> None:
        self.native.check(self.place)


class CoordinateSet:
    """Unique cells in ascending order; padded if it was made with a capacity."""

    def __init__(self, cells: PlacedSet) -> None:
        self._cells = cells

    @property
    def coords(self) -> Array:
        """int32 (capacity, 1 + D): a read-only view for NumPy, a copy otherwise."""
        return self._cells.coords()

    @property
    def capacity(self) -> int:
        """The rows of `coords`, padding included."""
        return self._cells.rows

    @property
    def active_rows(self) -> Array:
        """The count of real rows as int32 (1,) on the device. Does not wait or check."""
        return self._cells.active_rows()

    @property
    def count(self) -> int:
        """The count of real rows, after `check`."""
        return self._cells.count()

    def check(self) -> None:
        """Raises what was found without waiting: a bad row, or too small a capacity."""
        self._cells.check()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(capacity={self.capacity}, dims={self._cells.dims})"


class SparseOccupancy(CoordinateSet):
    """Parents, and in int32 `occupancy` a bit for each child that exists; 0 in padding rows."""

    def __init__(self, cells: PlacedSet, occupancy: Array) -> None:
        super().__init__(cells)
        self.occupancy = occupancy


class OccupancyExpansion(CoordinateSet):
    """Children, with int32 `parent_rows` and `child_indices`; -1 in padding rows."""

    def __init__(self, cells: PlacedSet, parent_rows: Array, child_indices: Array) -> None:
        super().__init__(cells)
        self.parent_rows = parent_rows
        self.child_indices = child_indices
