"""A coordinate set as Python holds it."""

from voxlace import _core
from voxlace._caches import Latest
from voxlace._tracing import call
from voxlace._types import Array


class Cells:
    """A C++ coordinate set, and the kind of array in which its coordinates came."""

    __slots__ = ("__weakref__", "answers", "dims", "is_padded", "native", "place", "rows", "stride")

    def __init__(self, native: _core.CoordinateSet, place: _core.Place) -> None:
        self.native = native
        self.place = place
        self.rows, self.stride, self.is_padded = native.summary()
        self.dims = len(self.stride)
        self.answers = Latest()
        """Its manager's relations from this set. Kept here, they go when the set does."""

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
