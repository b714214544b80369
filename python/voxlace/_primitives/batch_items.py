"""Between the rows of a set and its batch items."""

from typing import Any

from voxlace._primitives.arithmetic import (
    Channelwise,
    Selecting,
    averaged,
    rows_like,
    with_winners,
)
from voxlace._primitives.base import Flags, PerOperand, Spec, total
from voxlace._primitives.rows import without_padding
from voxlace._sets import PlacedSet
from voxlace._types import Array, PoolMode


class OverItems(Channelwise):
    """One side has a row for each batch item, and the set must have no later item."""

    def items(self, cells: PlacedSet, *arguments: Any) -> int:
        """The last argument is their number, or has a row for each."""
        last = arguments[-1]
        return int(last.shape[0] if getattr(last, "ndim", 0) else last)


class GlobalPool(OverItems):
    linear = ("feats",)

    def result(self, cells: PlacedSet, feats: Array, mode: PoolMode, batch_size: int) -> Spec:
        return rows_like(batch_size, feats)

    def expand(
        self, cells: PlacedSet, feats: Array, mode: PoolMode, batch_size: int
    ) -> Array | None:
        return global_max_pool_with_winners(cells, feats, batch_size)[0] if mode == "max" else None

    def vjp(
        self,
        _: Flags,
        grad: Array,
        __: None,
        cells: PlacedSet,
        feats: Spec,
        mode: PoolMode,
        batch_size: int,
    ) -> PerOperand:
        if mode == "avg":
            grad = averaged(grad, cells.rows, lambda ones: self(cells, ones, "sum", batch_size))
        return (broadcast(cells, grad),)


class GlobalMaxPoolWithWinners(Selecting, OverItems):
    def result(self, cells: PlacedSet, feats: Array, batch_size: int) -> tuple[Spec, Spec]:
        return with_winners(rows_like(batch_size, feats))


class Broadcast(OverItems):
    """Gives each row its batch item's row of `values`."""

    linear = ("values",)

    def result(self, cells: PlacedSet, values: Array) -> Spec:
        return rows_like(cells.rows, values)

    def vjp(self, _: Flags, grad: Array, __: None, cells: PlacedSet, values: Spec) -> PerOperand:
        return (global_pool(cells, grad, "sum", values.shape[0]),)


class _Combining(OverItems):
    """Combines `feats` with the broadcast of `values`."""

    linear = ("feats", "values")

    def result(self, cells: PlacedSet, feats: Array, values: Array) -> Spec:
        return rows_like(cells.rows, feats)


class BroadcastAdd(_Combining):
    def jvp(
        self, tangents: PerOperand, _: None, cells: PlacedSet, feats: Spec, values: Spec
    ) -> Array:
        of_feats, of_values = tangents
        return total(
            [
                None if of_feats is None else without_padding(cells, of_feats),
                None if of_values is None else broadcast(cells, of_values),
            ]
        )

    def vjp(
        self, needs: Flags, grad: Array, _: None, cells: PlacedSet, feats: Spec, values: Spec
    ) -> PerOperand:
        return (
            without_padding(cells, grad) if needs[0] else None,
            global_pool(cells, grad, "sum", values.shape[0]) if needs[1] else None,
        )


class BroadcastMul(_Combining):
    reads = ("feats", "values")

    def vjp(
        self, needs: Flags, grad: Array, _: None, cells: PlacedSet, feats: Array, values: Array
    ) -> PerOperand:
        return (
            self(cells, grad, values) if needs[0] else None,
            global_pool(cells, grad * feats, "sum", values.shape[0]) if needs[1] else None,
        )


global_pool = GlobalPool("global_pool")
global_max_pool_with_winners = GlobalMaxPoolWithWinners("global_max_pool_with_winners")
broadcast = Broadcast("broadcast")
broadcast_add = BroadcastAdd("broadcast_add")
broadcast_mul = BroadcastMul("broadcast_mul")
