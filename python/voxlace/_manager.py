"""The coordinate manager."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from voxlace import _core
from voxlace._caches import BoundedCache, WeakValueCache
from voxlace._gate import StandIn, call
from voxlace._kernel import Request, is_constant, make_request
from voxlace._neighbors import NeighborRelation
from voxlace._relation import KernelRelation, RelationPair, relation_between
from voxlace._sets import PlacedSet
from voxlace._types import Array, Axes, Bounds, Offsets, Support

_Native = _core.CoordinateManager

_MOST_COPIES = 8

# Every frame of a network asks about the same few requests.
_is_constant = lru_cache(maxsize=256)(is_constant)


@dataclass(frozen=True, slots=True)
class CoordinateMapKey:
    """A manager's name for a coordinate set, which it keeps alive."""

    id: int
    stride: tuple[int, ...]
    manager_id: int
    _cells: PlacedSet | None = field(default=None, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return CoordinateMapKey, (self.id, self.stride, self.manager_id)

    def __deepcopy__(self, memo: object) -> "CoordinateMapKey":
        return self


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    bytes: int
    """Memory held by the cached relations and their output sets."""


class CoordinateManager:
    """Names coordinate sets and caches the relations among them. Several threads may share one.

    A set lives as long as a tensor, key or relation refers to it, and so does its cache.

    Every call but `owns` refuses a key of another manager. The arguments of the relation builders
    are those of the matching `voxlace.ops.build_*` functions.
    """

    __slots__ = ("__weakref__", "_cells", "_copies", "_hits", "_native", "_neighbors", "_relations")

    def __init__(self) -> None:
        self._native = _Native()
        # Each set and relation of C++ has only one Python object.
        self._cells: WeakValueCache[PlacedSet] = WeakValueCache()
        self._relations: WeakValueCache[RelationPair] = WeakValueCache()
        self._neighbors: WeakValueCache[NeighborRelation] = WeakValueCache()
        self._copies = BoundedCache()
        self._hits = 0

    def insert_coords(
        self, coords: Array, stride: Axes = 1, active_rows: Array | None = None
    ) -> CoordinateMapKey:
        """The key of a copy of `coords`, (N, 1 + D) integers with unique rows.

        The same arrays and stride give the same key, unless their contents changed in between.
        """
        return self._key_of(self._insert_for_reuse(coords, stride, active_rows))

    def owns(self, key: CoordinateMapKey) -> bool:
        if not isinstance(key, CoordinateMapKey) or key.manager_id != self._native.id:
            return False
        cells = self._cells.get(key.id)
        return cells is not None and cells.stride == key.stride

    def coords(self, key: CoordinateMapKey) -> Array:
        """int32 (N, 1 + D): a read-only view for NumPy, a copy otherwise."""
        return self._cells_of(key).coords()

    def active_rows(self, key: CoordinateMapKey) -> Array:
        """The count of real rows as int32 (1,)."""
        return self._cells_of(key).active_rows()

    def inverse_map(self, source: CoordinateMapKey, target: CoordinateMapKey) -> Array:
        """For each row of `target`, its row in `source` or -1."""
        read, wanted = self._cells_of(source), self._cells_of(target)
        return call(_Native.inverse_map, self._native, wanted.place, read.native, wanted.native)

    def kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: Axes = 3,
        stride: Axes = 1,
        padding: Axes = 0,
        dilation: Axes = 1,
        offsets: Offsets | None = None,
        support: Support = "parents",
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> KernelRelation:
        """From fine to coarse."""
        request = make_request(
            "forward", kernel_size, stride, padding, dilation, offsets, support, bounds, capacity
        )
        return self._relation(self._cells_of(key), request)

    def submanifold_kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: Axes = 3,
        dilation: Axes = 1,
        offsets: Offsets | None = None,
    ) -> KernelRelation:
        """From a set onto itself."""
        request = make_request("submanifold", kernel_size, 1, 0, dilation, offsets)
        return self._relation(self._cells_of(key), request)

    def target_kernel_relation(
        self,
        key: CoordinateMapKey,
        target_key: CoordinateMapKey,
        *,
        kernel_size: Axes = 3,
        stride: Axes = 1,
        padding: Axes = 0,
        dilation: Axes = 1,
        offsets: Offsets | None = None,
    ) -> KernelRelation:
        """From fine to the given coarse set."""
        request = make_request("target", kernel_size, stride, padding, dilation, offsets)
        return self._relation(self._cells_of(key), request, self._cells_of(target_key))

    def transposed_kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: Axes = 2,
        stride: Axes = 2,
        padding: Axes = 0,
        dilation: Axes = 1,
        offsets: Offsets | None = None,
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> KernelRelation:
        """From coarse to every fine site that some tap reaches."""
        request = make_request(
            "transposed",
            kernel_size,
            stride,
            padding,
            dilation,
            offsets,
            "parents",
            bounds,
            capacity,
        )
        return self._relation(self._cells_of(key), request)

    def generative_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: Axes = 2,
        stride: Axes = 2,
        padding: Axes = 0,
        offsets: Offsets | None = None,
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> KernelRelation:
        """From coarse to every child."""
        request = make_request(
            "generative", kernel_size, stride, padding, 1, offsets, "parents", bounds, capacity
        )
        return self._relation(self._cells_of(key), request)

    def cache_info(self) -> CacheInfo:
        hits, misses, size = self._native.cache_info()
        return CacheInfo(hits + self._hits, misses, size)

    def clear(self) -> None:
        """Drops all that is cached. Keys stay valid."""
        self._native.clear()
        self._copies.clear()
        for cells in self._cells.values():
            cells.relations.clear()

    def _insert_coords(self, coords: Array, stride: Axes, active_rows: Array | None) -> PlacedSet:
        native, place = call(_Native.insert_coords, self._native, coords, stride, active_rows)
        return self._insert(native, place)

    def _insert_for_reuse(
        self, coords: Array, stride: Axes, active_rows: Array | None
    ) -> PlacedSet:
        """Caches the sets of the last few arrays, since a caller may pass the same one again."""
        cells = self._insert_coords(coords, stride, active_rows)
        key, copies = (id(coords), cells.stride), self._copies
        if not isinstance(cells.native, StandIn):
            with suppress(TypeError):  # Not every library's arrays take a weak reference.
                copies.keep(key, cells, copies.until_freed(coords, key), most=_MOST_COPIES)
        return cells

    def _insert(self, native: _core.CoordinateSet, place: _core.Place) -> PlacedSet:
        """Adds a set to this manager if it is new, and returns the one `PlacedSet` for it."""
        if isinstance(native, StandIn):
            return PlacedSet(native, place)
        key_id = call(_Native.insert, self._native, native)
        return self._cells.get(key_id) or self._cells.setdefault(key_id, PlacedSet(native, place))

    def _key_of(self, cells: PlacedSet) -> CoordinateMapKey:
        native = cells.native
        is_traced = isinstance(native, StandIn)
        key_id = -id(native) if is_traced else call(_Native.insert, self._native, native)
        named = self._cells.setdefault(key_id, cells)
        return CoordinateMapKey(key_id, cells.stride, self._native.id, named)

    def _cells_of(self, key: CoordinateMapKey) -> PlacedSet:
        if not isinstance(key, CoordinateMapKey):
            raise TypeError(f"[key] needs a CoordinateMapKey, but got {type(key).__name__}")
        if (cells := self._cells.get(key.id)) is None or not self.owns(key):
            raise ValueError(f"[key] {key} is not of this manager; insert its coordinates here")
        return cells

    def _relation(
        self, source: PlacedSet, request: Request, target: PlacedSet | None = None
    ) -> KernelRelation:
        # Requests seen before, spelled the same way, are answered without entering C++.
        key = request if target is None else (request, id(target))
        try:
            entry, is_hashable = source.relations.get(key), True
        except TypeError:  # A request that holds a list cannot be a key.
            entry, is_hashable = None, False
        if entry is not None:
            self._hits += 1
            pair: RelationPair = entry[0]
            return pair.relation(entry[1], source, entry[2] or target or source)
        ends = source.native, request, (target or source).native
        native = call(_Native.relation, self._native, source.place, *ends)
        output = native.output
        # A traced relation is cached by its sets, which last as long as their trace.
        if isinstance(native, StandIn):
            return relation_between(native, source, target or PlacedSet(output, source.place))
        # An entry refers to its output set only if that is new. A reference to its source or target
        # would keep that set alive for ever.
        is_new = target is None and not output.is_same(ends[0])
        made = self._insert(output, source.place) if is_new else None
        pair = self._relations.setdefault(native.identity, RelationPair(native))
        fine_to_coarse, cache = native.fine_to_coarse, source.relations
        if is_hashable and _is_constant(request):
            # A set that a framework made is not in this manager yet, and `clear` must find it.
            if type(source) is not PlacedSet:
                self._key_of(source)
            lease = target and cache.until_freed(target, key)
            cache.keep(key, pair, fine_to_coarse, made, lease)
        return pair.relation(fine_to_coarse, source, made or target or source)

    def _native_relation(
        self, source: PlacedSet, request: Request
    ) -> tuple[_core.KernelRelation, PlacedSet]:
        """`_relation`, ready for a call, and its output set. A hit makes no Python object."""
        try:
            pair, fine_to_coarse, made, _ = source.relations[request]
            native = pair._natives[fine_to_coarse]
            self._hits += 1
        except (KeyError, TypeError):
            relation = self._relation(source, request)
            native, made = relation._native, relation._output
        source.place.enter()
        return native, made or source
