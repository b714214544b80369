"""Between the rows of a set and its batch items."""

from typing import Any

from voxlace._adapters import adapter_of
from voxlace._primitives.arithmetic import (
    Channelwise,
    Selecting,
    averaged,
    rows_like,
    wide_type,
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


class GroupNorm(OverItems):
    """`weight` and `bias` are (1, C)."""

    def result(self, cells: PlacedSet, feats: Array, *_: Any) -> Spec:
        return rows_like(cells.rows, feats)

    def expand(
        self,
        cells: PlacedSet,
        feats: Array,
        weight: Array,
        bias: Array,
        groups: int,
        eps: float,
        items: int,
    ) -> Array:
        adapter, channels, wide = adapter_of(feats), feats.shape[1], wide_type(feats.dtype)
        width = channels // groups

        def for_each_item(row: Array) -> Array:
            return adapter.namespace.broadcast_to(adapter.astype(row, wide), (items, channels))

        def group_means(rows: Array) -> Array:
            means = global_pool(cells, rows, "avg", items).reshape(items, groups, width)
            shared = means.sum(2)[:, :, None] / max(width, 1)
            return adapter.namespace.broadcast_to(shared, means.shape).reshape(items, channels)

        values = adapter.astype(feats, wide)
        near = broadcast_add(cells, values, -group_means(values))
        # The first mean was rounded, so a second pass removes what it left.
        centred = broadcast_add(cells, near, -group_means(near))
        scale = (group_means(centred * centred) + eps) ** -0.5 * for_each_item(weight)
        out = broadcast_add(cells, broadcast_mul(cells, centred, scale), for_each_item(bias))
        return adapter.astype(out, feats.dtype)

    def batch(self, size: int, batched: Flags, *arguments: Any) -> None:
        """A group's channels belong together."""


global_pool = GlobalPool("global_pool")
global_max_pool_with_winners = GlobalMaxPoolWithWinners("global_max_pool_with_winners")
broadcast = Broadcast("broadcast")
broadcast_add = BroadcastAdd("broadcast_add")
broadcast_mul = BroadcastMul("broadcast_mul")
group_norm = GroupNorm("group_norm")
