"""The elements that an index puts together along one axis, as a map between rows."""

import math
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from voxlace import _core
from voxlace._gate import call
from voxlace._primitives.rows import gather_rows, reduce_rows, reduce_rows_with_winners
from voxlace.compat._errors import UsageError

_WIDE = (torch.float32, torch.float64)


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """A view of the index `src` in the shape of `other`. One of a single axis lies along `dim`."""
    shape = [1] * (dim % other.dim() if src.dim() == 1 else 0) + list(src.shape)
    shape += [1] * (other.dim() - len(shape))
    if len(shape) > other.dim() or any(
        size not in (1, full) for size, full in zip(shape, other.shape, strict=True)
    ):
        raise UsageError(
            f"[index] of shape {tuple(src.shape)} does not broadcast to {tuple(other.shape)} "
            f"along axis {dim}"
        )
    return src.view(shape).expand(other.shape)


def compact(index: Tensor) -> Tensor:
    """One element along each axis that `expand` made."""
    return index[tuple(slice(None if step else 1) for step in index.stride())]


class Groups:
    """`size` groups along `dim`, for a checked `index` in the elements' shape.

    If it `has_gaps`, an element of -1 joins no group. Axes along which the index only repeats
    become channels, and the others rows.
    """

    def __init__(self, index: Tensor, dim: int, size: int, has_gaps: bool = False) -> None:
        self.dim, self.size, self.length = dim, size, index.shape[dim]
        self.shape = (*index.shape[:dim], size, *index.shape[dim + 1 :])
        """Of a result, which has one entry for each group."""
        others = [axis for axis in range(index.dim()) if axis != dim]
        outer = [axis for axis in others if index.shape[axis] != 1 and index.stride(axis)]
        inner = [axis for axis in others if axis not in outer]
        self._order = [*outer, dim, *inner]
        self._items = math.prod(index.shape[axis] for axis in outer)
        self._channels = math.prod(index.shape[axis] for axis in inner)
        self._rows = self._items * size
        if self._items * max(size, self.length) >= 2**31:
            raise UsageError(f"[index] needs under 2³¹ groups and rows, but makes {self.shape}")
        self._given, self._inner_axes, self._has_gaps = index, len(inner), has_gaps

    @cached_property
    def _index(self) -> Tensor:
        """int32: each row's group, counted across the items."""
        if not self._channels:
            return self._given.new_full((self._items * self.length,), -1, dtype=torch.int32)
        first_channel: Any = ..., *[0] * self._inner_axes
        rows = self._given.permute(self._order)[first_channel].int()
        if self._items > 1:
            rows = rows.reshape(self._items, self.length)
            starts = torch.arange(self._items, dtype=torch.int32, device=rows.device) * self.size
            rows = torch.where(rows < 0, rows, rows + starts[:, None])
        return rows.flatten()

    @cached_property
    def _map(self) -> _core.RowMap:
        return call(_core.RowMap.make, self._index, self._rows, None)

    def spread(self, values: Tensor) -> Tensor:
        """Each element's entry of `values`, or zero."""
        rows = self._as_rows(values)
        if rows.is_floating_point():
            return self._from_rows(gather_rows(self._map, rows), self.length)
        return self._from_rows(
            torch.nn.functional.pad(rows, (0, 0, 0, 1))[self._index], self.length
        )

    def sum(self, src: Tensor) -> Tensor:
        if self._channels == 1 and src.is_cpu and src.dtype in _WIDE and not self._has_gaps:
            # On the CPU, PyTorch adds single numbers in order too, and needs no map.
            return src.new_zeros(self.shape).scatter_add_(self.dim, self._given.long(), src)
        rows = self._as_rows(src)
        if rows.is_floating_point():
            return self._from_rows(reduce_rows(self._map, rows, "sum"), self.size)
        return self._from_rows(self._exactly(rows, "sum", 0), self.size)

    def mean(self, src: Tensor) -> Tensor:
        """Of floats."""
        return self._from_rows(reduce_rows(self._map, self._as_rows(src), "mean"), self.size)

    def counts(self) -> Tensor:
        """Integers in the shape of a result."""
        counts = self._exactly(torch.ones_like(self._index)[:, None], "sum", 0)
        return self._from_rows(counts.expand(-1, self._channels), self.size)

    def product(self, src: Tensor) -> Tensor:
        """For elements that all have a group."""
        rows = self._as_rows(src)
        if not rows.is_floating_point():
            return self._from_rows(self._exactly(rows, "prod", 1), self.size)
        if not rows.numel():  # The original's empty products are zeros only here.
            return self.sum(src)
        # PyTorch's scatter would multiply in any order on a GPU.
        order, lengths = self._index.argsort(stable=True), self._index.bincount(None, self._rows)
        products = torch.segment_reduce(rows[order], "prod", lengths=lengths, initial=1)
        return self._from_rows(products, self.size)

    def extreme(self, src: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
        """The "max" or "min", and for `places` its first row. Without one, they are 0 and -1."""
        rows = self._as_rows(src)
        if not rows.is_floating_point():
            values, winners = self._exact_extreme(rows, reduce)
        elif reduce == "max":
            values, winners = self._greatest(rows)
            if values.requires_grad:  # The backward pass holds them, and a program may edit them.
                values = values.clone()
        else:
            values, winners = self._greatest(-rows)
            values = 0 - values  # Negation would give an empty group -0.
        return self._from_rows(values, self.size), self._from_rows(winners, self.size)

    def places(self, winners: Tensor) -> Tensor:
        """int64: where along the axis those rows lie, or the axis's length for -1."""
        along = winners % self.length if self._items > 1 and self.length else winners
        return along.masked_fill(winners < 0, self.length).long()

    def _greatest(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        values, winners = reduce_rows_with_winners(self._map, rows, "max")
        if not values.numel() or values.detach().min() > -math.inf:
            return values, winners
        # In the original, neither NaN nor minus infinity ever wins.
        rows = rows.masked_fill(rows.isnan(), -math.inf)
        values, winners = reduce_rows_with_winners(self._map, rows, "max")
        is_lost = values == -math.inf
        return values.masked_fill(is_lost, 0), winners.masked_fill(is_lost, -1)

    def _exact_extreme(self, rows: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
        values = self._exactly(rows, f"a{reduce}", 0)
        loses = rows != torch.nn.functional.pad(values, (0, 0, 0, 1))[self._index]
        numbers = torch.arange(len(rows), device=rows.device)[:, None].expand_as(rows)
        return values, self._exactly(numbers.masked_fill(loses, len(rows)), "amin", -1)

    def _exactly(self, rows: Tensor, reduce: str, empty: int) -> Tensor:
        """Integers give the same result in any order, so PyTorch's scatter serves."""
        index = (self._index.long() + 1)[:, None].expand_as(rows)
        result = rows.new_full((1 + self._rows, rows.shape[1]), empty)
        return result.scatter_reduce_(0, index, rows, reduce, include_self=False)[1:]

    def _as_rows(self, array: Tensor) -> Tensor:
        if array.is_complex():
            raise UsageError(f"[src] must be real, but is {array.dtype}")
        rows = self._items * array.shape[self.dim]
        return array.permute(self._order).reshape(rows, self._channels)

    def _from_rows(self, rows: object, along: int) -> Tensor:
        shape = [along if axis == self.dim else self.shape[axis] for axis in self._order]
        back = [self._order.index(axis) for axis in range(len(shape))]
        return cast(Tensor, rows).reshape(shape).permute(back).contiguous()
