"""The sparse tensor."""

from __future__ import annotations

from typing import Any, cast

from voxlace import _core, _joins, _primitives
from voxlace._adapters import adapter_of
from voxlace._arguments import blame
from voxlace._gate import call, place_of
from voxlace._manager import CoordinateManager, CoordinateMapKey
from voxlace._sets import PlacedSet
from voxlace._types import Array, Axes, BinaryOp, Reduction
from voxlace._withholding import Withholding


class SparseTensor(Withholding):
    """One row of features for each cell of a coordinate set.

    `coords` is (N, 1 + D) integers, batch index first, and is copied; `feats` is (N, C) floats on
    the same device, and is not. A duplicate row is an error unless `reduce` says how to combine
    its features. With `active_rows`, int32 (1,), only that many leading rows are real.
    """

    __slots__ = ("__weakref__", "_cells", "_feats", "_manager", "_unread")
    _features_name = "_feats"

    _cells: PlacedSet
    _feats: Array
    _manager: CoordinateManager

    def __init__(
        self,
        coords: Array,
        feats: Array,
        stride: Axes = 1,
        *,
        active_rows: Array | None = None,
        coord_manager: CoordinateManager | None = None,
        reduce: Reduction | None = None,
    ) -> None:
        manager = CoordinateManager() if coord_manager is None else coord_manager
        if not isinstance(manager, CoordinateManager):
            raise TypeError(
                f"[coord_manager] needs a CoordinateManager, but got {type(manager).__name__}"
            )
        if reduce is None:
            insert = manager._insert_coords if coord_manager is None else manager._insert_for_reuse
            cells = insert(coords, stride, active_rows)
        else:
            merged, row_map = call(_core.merge_duplicates, coords, stride, active_rows)
            try:
                feats = _primitives.reduce_rows(row_map, feats, reduce)
            except (TypeError, ValueError) as error:
                blame(error, "reduce_rows", "SparseTensor")
                raise
            cells = manager._insert(merged, place_of(coords, "coords"))
        cells.check_features(feats)
        self._cells, self._feats, self._manager, self._unread = cells, feats, manager, None

    @property
    def coords(self) -> Array:
        """int32 (N, 1 + D): a read-only view for NumPy, a copy otherwise."""
        return self._cells.coords()

    @property
    def feats(self) -> Array:
        return self._feats

    @property
    def stride(self) -> tuple[int, ...]:
        return self._cells.stride

    @property
    def channels(self) -> int:
        return int(self._feats.shape[1])

    @property
    def active_rows(self) -> Array:
        """The count of real rows as int32 (1,) on the device. Does not wait or check."""
        return self._cells.active_rows()

    @property
    def count(self) -> int:
        """The count of real rows, after `check`."""
        return self._cells.count()

    @property
    def coord_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def coord_key(self) -> CoordinateMapKey:
        return self._manager._key_of(self._cells)

    def check(self) -> None:
        """Raises what a call found without waiting: a bad row, or too small a capacity or grid."""
        self._cells.check()

    def replace(self, feats: Array) -> SparseTensor:
        """The same cells with other features."""
        self._cells.check_features(feats)
        return tensor_on(self._cells, feats, self._manager)

    def to(self, device: Any) -> SparseTensor:
        """This tensor if it is on `device`; else a copy there, with a manager of its own."""
        adapter = adapter_of(self._feats)
        feats = adapter.to_device(self._feats, device)
        if feats is self._feats:
            return self
        coords, _, stride, active_rows = self.__getstate__()
        place = _core.Place.of(self._feats, "feats")
        if active_rows is not None:
            active_rows = adapter.to_device(place.copy(active_rows), device)
        coords = adapter.to_device(place.copy(coords), device)
        return SparseTensor(coords, feats, stride, active_rows=active_rows)

    def dense(
        self,
        shape: Axes | None = None,
        *,
        origin: Axes | None = None,
        batch_size: int | None = None,
    ) -> Array:
        """(batch_size, *shape, C), with zeros in empty cells and the cell `origin` at index 0.

        By default the grid holds every cell and starts at 0, or at the lowest cell of an axis that
        has negative ones. With a `shape` it starts at 0, and a cell outside it is an error.
        With an `origin` the grid is a window, and leaves out the cells around it.
        """
        cells, adapter = self._cells, adapter_of(self._feats)
        row_map, sizes = call(
            _core.map_to_dense, cells.native, cells.place, shape, origin, batch_size
        )
        rows = _primitives.reduce_rows(row_map, self._feats, "sum")
        return adapter.reshape(rows, (*sizes, self.channels))

    @staticmethod
    def from_dense(dense: Array, stride: Axes = 1, *, origin: Axes = 0) -> SparseTensor:
        """The cells of `dense`, (B, *shape, C), that have a channel other than zero."""
        occupied, row_map = call(_core.map_from_dense, dense, origin, stride)
        adapter = adapter_of(dense, "dense")
        rows = adapter.reshape(dense, (row_map.source_rows, dense.shape[-1]))
        place = place_of(dense, "dense")
        return tensor_on_new_set(occupied, place, _primitives.gather_rows(row_map, rows))

    def __add__(self, other: SparseTensor) -> SparseTensor:
        """`sparse_add`: cell by cell, on the cells of either."""
        return self._combined(other, "add")

    def __sub__(self, other: SparseTensor) -> SparseTensor:
        """`sparse_sub`: cell by cell, on the cells of either."""
        return self._combined(other, "sub")

    def __mul__(self, other: SparseTensor) -> SparseTensor:
        """`sparse_mul`: cell by cell, on the cells of both."""
        return self._combined(other, "mul")

    def __copy__(self) -> SparseTensor:
        return tensor_on(self._cells, self._feats, self._manager)

    def __getstate__(self) -> tuple[Array, Array, tuple[int, ...], Array | None]:
        self.check()
        active_rows = self.active_rows if self._cells.is_padded else None
        return self.coords, self._feats, self.stride, active_rows

    def __setstate__(self, state: tuple[Array, Array, tuple[int, ...], Array | None]) -> None:
        coords, feats, stride, active_rows = state
        SparseTensor.__init__(self, coords, feats, stride, active_rows=active_rows)

    def __repr__(self) -> str:
        return (
            f"SparseTensor(rows={self._cells.rows}, channels={self.channels}, stride={self.stride})"
        )

    def _combined(self, other: SparseTensor, op: BinaryOp) -> SparseTensor:
        if not isinstance(other, SparseTensor):
            return cast(SparseTensor, NotImplemented)
        cells = self._cells
        if op == "add" and other._cells is cells and (total := _fused_sum(self, other)) is not None:
            return total
        lhs, rhs = self._feats, other._feats
        if other._cells is cells and not cells.is_padded and lhs.shape[1] == rhs.shape[1]:
            # As in every residual block: both were checked against this set, and need no join.
            return tensor_on(cells, adapter_of(lhs).combine(op, lhs, rhs), self._manager)
        cells, feats = _joins.combine(self, other, op, _joins.USUAL_JOINS[op])
        return tensor_on(cells, feats, self._manager)


def _fused_sum(lhs: SparseTensor, rhs: SparseTensor) -> SparseTensor | None:
    """Leaves the sum to the kernel of a norm that one of them comes from, if there is one."""
    if not (lhs._unread or rhs._unread) or lhs._cells.is_padded:
        return None
    total = _core.run_sum(lhs._unread or lhs._feats, rhs._unread or rhs._feats, False)
    return None if total is None else tensor_holding(lhs._cells, total, lhs._manager)


def tensor_holding(cells: PlacedSet, rows: Any, manager: CoordinateManager) -> SparseTensor:
    """`tensor_on`, for features that may be unread."""
    if type(rows) is not _core.Unread:
        return tensor_on(cells, rows, manager)
    tensor = object.__new__(SparseTensor)
    tensor._cells, tensor._unread, tensor._manager = cells, rows, manager
    return tensor


def tensor_on(cells: PlacedSet, feats: Array, manager: CoordinateManager) -> SparseTensor:
    """A tensor from parts that are known to fit."""
    tensor = object.__new__(SparseTensor)
    tensor._cells = cells
    tensor._feats = feats
    tensor._manager = manager
    tensor._unread = None
    return tensor


def tensor_on_new_set(
    native: _core.CoordinateSet, place: _core.Place, feats: Array
) -> SparseTensor:
    manager = CoordinateManager()
    return tensor_on(manager._insert(native, place), feats, manager)


def cells_of(x: SparseTensor, name: str = "x") -> PlacedSet:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"[{name}] needs a SparseTensor, but got {type(x).__name__}")
    return x._cells
