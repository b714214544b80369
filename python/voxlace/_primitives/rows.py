"""Primitives over a row map, and the one that clears a set's padding rows."""

from voxlace._core import RowMap
from voxlace._primitives.arithmetic import (
    Channelwise,
    Selecting,
    averaged,
    rows_like,
    with_winners,
)
from voxlace._primitives.base import Flags, PerOperand, Spec
from voxlace._sets import PlacedSet
from voxlace._types import Array, Reduction


class GatherRows(Channelwise):
    linear = ("feats",)

    def result(self, row_map: RowMap, feats: Array) -> Spec:
        return rows_like(row_map.rows, feats)

    def vjp(self, _: Flags, grad: Array, __: None, row_map: RowMap, feats: Spec) -> PerOperand:
        return (reduce_rows(row_map, grad, "sum"),)


class ReduceRows(Channelwise):
    linear = ("feats",)

    def result(self, row_map: RowMap, feats: Array, reduction: Reduction) -> Spec:
        return rows_like(row_map.source_rows, feats)

    def expand(self, row_map: RowMap, feats: Array, reduction: Reduction) -> Array | None:
        if reduction in ("max", "first"):
            return reduce_rows_with_winners(row_map, feats, reduction)[0]
        return None

    def vjp(
        self, _: Flags, grad: Array, __: None, row_map: RowMap, feats: Spec, reduction: Reduction
    ) -> PerOperand:
        if reduction == "mean":
            grad = averaged(grad, row_map.rows, lambda ones: self(row_map, ones, "sum"))
        return (gather_rows(row_map, grad),)


class ReduceRowsWithWinners(Selecting):
    def result(self, row_map: RowMap, feats: Array, reduction: Reduction) -> tuple[Spec, Spec]:
        return with_winners(rows_like(row_map.source_rows, feats))


class ZeroPadding(Channelwise):
    linear = ("feats",)

    def result(self, cells: PlacedSet, feats: Array) -> Spec:
        return rows_like(cells.rows, feats)

    def vjp(self, _: Flags, grad: Array, __: None, cells: PlacedSet, feats: Spec) -> PerOperand:
        return (self(cells, grad),)


gather_rows = GatherRows("gather_rows")
reduce_rows = ReduceRows("reduce_rows")
reduce_rows_with_winners = ReduceRowsWithWinners("reduce_rows_with_winners")
zero_padding = ZeroPadding("zero_padding")


def without_padding(cells: PlacedSet, feats: Array) -> Array:
    """`feats` with zeros in the padding rows, which may have held NaN."""
    return zero_padding(cells, feats) if cells.is_padded else feats
