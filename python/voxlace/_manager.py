"""The coordinate manager."""

from dataclasses import dataclass
from typing import NamedTuple

from voxlace import _core
from voxlace._cells import Cells
from voxlace._kernel import Request, is_constant, request
from voxlace._neighbors import NeighborRelation
from voxlace._relation import KernelRelation
from voxlace._tracing import StandIn, call
from voxlace._types import Array, Axes, Bounds, Offsets, Support

_Native = _core.CoordinateManager


@dataclass(frozen=True, slots=True)
class CoordinateMapKey:
    """A manager's name for a coordinate set."""

    id: int
    stride: tuple[int, ...]
    manager_id: int


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    bytes: int
    """Memory held by the cached relations."""


class CoordinateManager:
    """Names coordinate sets and caches the relations among them. Several threads may share one.

    Every call but `owns` refuses a key of another manager. The arguments of the relation builders
    are those of their `voxlace.ops.build_*` twins.
    """

    __slots__ = (
        "__weakref__",
        "_answers",
        "_cells",
        "_hits",
        "_native",
        "_neighbors",
        "_relations",
    )

    def __init__(self) -> None:
        self._native = _Native()
        self._cells: dict[int, Cells] = {}
        # One Python object for each C++ relation.
        self._relations: dict[int, KernelRelation] = {}
        self._neighbors: dict[int, NeighborRelation] = {}
        # Requests seen before, spelled the same way, are answered without entering C++.
        self._answers: dict[tuple[Cells, Request, Cells | None], KernelRelation] = {}
        self._hits = 0

    def insert_coords(
        self, coords: Array, stride: Axes = 1, active_rows: Array | None = None
    ) -> CoordinateMapKey:
        """The key of a copy of `coords`, (N, 1 + D) integers with unique rows.

        The same arrays and stride give the same key, unless their contents changed in between.
        """
        return self._key_of(self._insert_coords(coords, stride, active_rows))

    def owns(self, key: CoordinateMapKey) -> bool:
        if not isinstance(key, CoordinateMapKey) or key.manager_id != self._native.id:
            return False
        return key.id in self._cells and self._cells[key.id].stride == key.stride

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
        asked = request(
            "forward", kernel_size, stride, padding, dilation, offsets, support, bounds, capacity
        )
        return self._relation(self._cells_of(key), asked)

    def submanifold_kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: Axes = 3,
        dilation: Axes = 1,
        offsets: Offsets | None = None,
    ) -> KernelRelation:
        """From a set onto itself."""
        asked = request("submanifold", kernel_size, 1, 0, dilation, offsets)
        return self._relation(self._cells_of(key), asked)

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
        asked = request("target", kernel_size, stride, padding, dilation, offsets)
        return self._relation(self._cells_of(key), asked, self._cells_of(target_key))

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
        asked = request(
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
        return self._relation(self._cells_of(key), asked)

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
        asked = request(
            "generative", kernel_size, stride, padding, 1, offsets, "parents", bounds, capacity
        )
        return self._relation(self._cells_of(key), asked)

    def cache_info(self) -> CacheInfo:
        hits, misses, size = self._native.cache_info()
        return CacheInfo(hits + self._hits, misses, size)

    def clear(self) -> None:
        """Drops the cached relations. Keys stay valid."""
        self._native.clear()
        self._answers.clear()
        self._relations.clear()
        self._neighbors.clear()

    def _insert_coords(self, coords: Array, stride: Axes, active_rows: Array | None) -> Cells:
        native, place = call(_Native.insert_coords, self._native, coords, stride, active_rows)
        return self._insert(native, place)

    def _insert(self, native: _core.CoordinateSet, place: _core.Place) -> Cells:
        """This manager's one Cells for a set, which joins it if it has not yet."""
        if isinstance(native, StandIn):
            return Cells(native, place)
        key_id = self._native.insert(native)
        return self._cells.get(key_id) or self._cells.setdefault(key_id, Cells(native, place))

    def _key_of(self, cells: Cells) -> CoordinateMapKey:
        native = cells.native
        key_id = -id(native) if isinstance(native, StandIn) else self._native.insert(native)
        self._cells.setdefault(key_id, cells)
        return CoordinateMapKey(key_id, cells.stride, self._native.id)

    def _cells_of(self, key: CoordinateMapKey) -> Cells:
        if not isinstance(key, CoordinateMapKey):
            raise TypeError(f"[key] needs a CoordinateMapKey, but got {type(key).__name__}")
        if not self.owns(key):
            raise ValueError(f"[key] {key} is not of this manager; insert its coordinates here")
        return self._cells[key.id]

    def _relation(
        self, source: Cells, asked: Request, target: Cells | None = None
    ) -> KernelRelation:
        question = source, asked, target
        try:
            relation = self._answers.get(question)
        except TypeError:  # A list among the arguments.
            relation = None
        if relation is not None:
            self._hits += 1
            return relation
        ends = source.native, asked, (target or source).native
        native = call(_Native.relation, self._native, source.place, *ends)
        if isinstance(native, StandIn):  # Kept by its sets, which last as long as their trace.
            return KernelRelation(native, source, target or Cells(native.output, source.place))
        relation = self._relations.get(native.identity)
        if relation is None:
            made = KernelRelation(native, source, self._insert(native.output, source.place))
            relation = self._relations.setdefault(native.identity, made)
        if relation._native.fine_to_coarse != native.fine_to_coarse:
            relation = relation.T
        if is_constant(asked):
            self._answers[question] = relation
        return relation
