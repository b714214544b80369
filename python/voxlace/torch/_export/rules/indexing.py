"""Gathering and scattering. Each becomes a `take` or a `scatter` of rows."""

from collections.abc import Sequence
from typing import Any

import torch

from voxlace.torch._export import arrays
from voxlace.torch._export.arrays import Operand, apply, arange, move_axis, on_dims, take
from voxlace.torch._export.graph import Dim, Value, refuse
from voxlace.torch._export.kinds import fixed
from voxlace.torch._export.memory import replaced
from voxlace.torch._export.rules.elementwise import where
from voxlace.torch._export.rules.shapes import repeated, select, unsqueeze
from voxlace.torch._export.rules.table import RULES, as_dim, as_dims, axis_of, rule

_COMBINING = {"sum": "sum", "add": "sum", "prod": "prod", "multiply": "prod", "mean": "sum"}
_COMBINING |= {"amax": "max", "amin": "min"}


class Index:
    """What stands in square brackets: integers and slices, which give a view, and then arrays."""

    def __init__(self, index: Any, rank: int) -> None:
        items = [_as_item(item) for item in (index if isinstance(index, tuple) else [index])]
        self.items: list[Any] = []
        for item in items:
            if item is Ellipsis:
                self.items += [slice(None)] * (rank - sum(map(_axes_taken, items)))
            elif _is_mask(item):
                self.items += nonzero_columns(item)
            else:
                self.items.append(item)
        kept = [item for item in self.items if not _is_single(item)]
        self.axes = [axis for axis, item in enumerate(kept) if isinstance(item, Value)]
        """Of the view, those that arrays index."""
        self.arrays = [kept[axis] for axis in self.axes]
        is_adjacent = self.axes and self.axes[-1] - self.axes[0] == len(self.axes) - 1
        self.place = self.axes[0] if is_adjacent else 0
        """Where the arrays' own axes stand in the result."""

    def view(self, x: Value) -> Value:
        axis = 0
        for item in self.items:
            if item is None:
                x = unsqueeze(x, axis)
            elif isinstance(item, slice):
                start, stop = (
                    None if end is None else as_dim(end) for end in (item.start, item.stop)
                )
                x = arrays.cut(x, axis, start, stop, fixed(item.step or 1, "a step"))
            elif _is_single(item):
                x, axis = select(x, axis, item), axis - 1
            axis += 1
        return x

    def read(self, x: Value) -> Value:
        x = self.view(x)
        if not self.axes:
            return x
        rows, places = self._as_rows(x)
        found, count = take(rows, places), places.rank
        return arrays.permute(found, self._result_order(count, found.rank))

    def write(self, x: Value, values: Value, function: str = "replace") -> Value:
        part = self.view(x)
        if not self.axes:
            return replaced(x, self.view, _to_rank(values, part.rank))
        rows, places = self._as_rows(part)
        order = self._result_order(places.rank, places.rank + rows.rank - 1)
        values = arrays.permute(_to_rank(values, len(order)), _inverse(order))
        rows = arrays.scatter(function, rows, places, values)
        first = self._indexed_first(part)
        written = arrays.reshape(rows, [part.shape[axis] for axis in first])
        return replaced(x, self.view, arrays.permute(written, _inverse(first)))

    def _as_rows(self, x: Value) -> tuple[Value, Value]:
        """`x` with the indexed axes as one, and the places along it."""
        moved, count = arrays.permute(x, self._indexed_first(x)), len(self.axes)
        if count == 1:
            return moved, self.arrays[0]
        rows = arrays.reshape(moved, [arrays.product(moved.shape[:count]), *moved.shape[count:]])
        return rows, flat_places(self.arrays, moved.shape[:count])

    def _indexed_first(self, x: Value) -> list[int]:
        return self.axes + [axis for axis in range(x.rank) if axis not in self.axes]

    def _result_order(self, count: int, rank: int) -> list[int]:
        others = list(range(count, rank))
        return [*others[: self.place], *range(count), *others[self.place :]]


def flat_places(columns: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """Taking from a range checks each index against its own axis, and wraps a negative one."""
    places, *others = (take(arange(n), column) for column, n in zip(columns, shape, strict=True))
    for column, size in zip(others, shape[1:], strict=True):
        places = apply("add", apply("mul", places, size), column)
    return places


def nonzero_columns(x: Value) -> list[Value]:
    places, columns = arrays.nonzero(x), []
    for size in x.shape[:0:-1]:
        columns.append(apply("remainder", places, size))
        places = apply("floor_div", places, size)
    return [places, *columns[::-1]]


def _as_item(item: Any) -> Any:
    if isinstance(item, bool) or (_is_mask(item) and not item.rank):
        refuse("a single boolean as an index")
    if isinstance(item, Sequence):
        if any(isinstance(each, Value) for each in item):
            return arrays.vector(as_dims([item]))
        return arrays.constant(torch.tensor(item, dtype=None if item else torch.int64))
    return item


def _is_mask(item: Any) -> bool:
    return isinstance(item, Value) and item.dtype in (torch.bool, torch.uint8)


def _is_single(item: Any) -> bool:
    return isinstance(item, int) or (isinstance(item, Value) and not item.rank)


def _axes_taken(item: Any) -> int:
    return item.rank if _is_mask(item) else int(item is not None and item is not Ellipsis)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _to_rank(x: Value, rank: int) -> Value:
    return arrays.reshape(x, [*[1] * (rank - x.rank), *x.shape[max(x.rank - rank, 0) :]])


@rule()
def _getitem(input: Value, index: Any) -> Value:
    return Index(index, input.rank).read(input)


@rule()
def _setitem(input: Value, index: Any, values: Operand) -> Value:
    values = arrays.cast(values, input.dtype)
    if _is_mask(index) and not values.rank:
        mask = arrays.reshape(index, [*index.shape, *[1] * (input.rank - index.rank)])
        return where(mask, values, input)
    return Index(index, input.rank).write(input, values)


@rule()
def _index_put(input: Value, indices: Any, values: Value, accumulate: bool = False) -> Value:
    return Index(tuple(indices), input.rank).write(
        input, values, "sum" if accumulate else "replace"
    )


@rule()
def index_select(input: Value, dim: int, index: Value) -> Value:
    axis = axis_of(input, dim)
    return move_axis(take(move_axis(input, axis, 0), arrays.flatten(index)), 0, axis)


def _into_rows(function: str, x: Value, dim: int, index: Value, source: Operand) -> Value:
    axis, values = axis_of(x, dim), arrays.as_value(source)
    values = move_axis(values, axis, 0) if values.rank else values
    return move_axis(arrays.scatter(function, move_axis(x, axis, 0), index, values), 0, axis)


@rule()
def _index_add(input: Value, dim: int, index: Value, source: Value, *, alpha: float = 1) -> Value:
    values = source if alpha == 1 else apply("mul", source, alpha)
    return _into_rows("sum", input, dim, index, values)


def _along(x: Value, axis: int, index: Value) -> Value:
    """The flat places in `x` of the elements that `index` names along one axis."""
    columns = [
        arrays.reshape(arange(size), [size, *[1] * (index.rank - 1 - own)])
        for own, size in enumerate(index.shape)
    ]
    columns[axis] = index
    return arrays.reshape(flat_places(columns, x.shape), index.shape)


def _as_row_index(x: Value, axis: int, index: Value) -> Value | None:
    """The list of rows that an expanded `index` repeats in each column, if it is one."""
    column = index.inputs[0] if index.op == "expand" else index
    if (
        axis
        or index.shape[1:] != x.shape[1:]
        or column.shape != (index.shape[0], *[1] * (x.rank - 1))
    ):
        return None
    return arrays.flatten(column)


@rule()
def gather(input: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    axis = axis_of(input, dim)
    if (rows := _as_row_index(input, axis, index)) is not None:
        return take(input, rows)
    return take(arrays.flatten(input), _along(input, axis, index))


def _scattered(function: str, x: Value, dim: int, index: Value, src: Operand) -> Value:
    axis, values = axis_of(x, dim), arrays.as_value(src)
    for own, size in enumerate(index.shape if values.rank else ()):
        values = arrays.cut(values, own, 0, size)
    if (rows := _as_row_index(x, axis, index)) is not None:
        return arrays.scatter(function, x, rows, values)
    flat = arrays.scatter(function, arrays.flatten(x), _along(x, axis, index), values)
    return arrays.reshape(flat, x.shape)


@rule()
def _scatter(
    input: Value, dim: int, index: Value, src: Any = None, *, value: Any = None, reduce: Any = None
) -> Value:
    function = _COMBINING[reduce] if reduce else "replace"
    return _scattered(function, input, dim, index, value if src is None else src)


@rule()
def _scatter_reduce(
    input: Value, dim: int, index: Value, src: Value, reduce: str, *, include_self: bool = True
) -> Value:
    function, base = _COMBINING[reduce], input
    if not include_self:  # Any one of its values is a neutral start for a maximum or a minimum.
        start = {"sum": 0, "prod": 1}.get(function, src)
        base = _scattered("replace", input, dim, index, start)
    result = _scattered(function, base, dim, index, src)
    if reduce != "mean":
        return result
    counts = _scattered("sum", arrays.full(input.shape, +include_self, torch.int64), dim, index, 1)
    division = "div" if input.dtype.is_floating_point else "floor_div"
    return apply(division, result, apply("maximum", counts, 1))


@rule()
def _index_reduce(
    input: Value, dim: int, index: Value, source: Value, *given: Any, **named: Any
) -> Value:
    places = arrays.reshape(index, [-1, *[1] * (input.rank - 1 - axis_of(input, dim))])
    return _scatter_reduce(input, dim, arrays.expand(places, source.shape), source, *given, **named)


@rule()
def _take_along_dim(input: Value, indices: Value, dim: int) -> Value:
    shape = [a if b == 1 else b for a, b in zip(input.shape, indices.shape, strict=True)]
    shape[dim] = indices.shape[dim]
    return gather(input, dim, arrays.expand(indices, shape))


@rule()
def _nonzero(input: Value, *, as_tuple: bool = False) -> Value | list[Value]:
    columns = nonzero_columns(input)
    return columns if as_tuple else arrays.concat([unsqueeze(x, 1) for x in columns], 1)


@rule("where")
def _where(condition: Value, input: Any = None, other: Any = None) -> Value | list[Value]:
    return nonzero_columns(condition) if input is None else where(condition, input, other)


@rule("Tensor.where")
def _where_of_tensor(input: Value, condition: Value, other: Operand) -> Value:
    return where(condition, input, other)


@rule()
def _repeat_interleave(input: Value, repeats: Any = None, dim: int | None = None) -> Value:
    if repeats is None:
        ends = arrays.scan("sum", input, 0)
        return arrays.searchsorted(ends, arange(arrays.reduce("sum", input, 0)), "right")
    x, axis = (arrays.flatten(input), 0) if dim is None else (input, axis_of(input, dim))
    if not isinstance(repeats, Value) or repeats.shape in ((), (1,)):
        return repeated(x, axis, as_dim(repeats), axis + 1)
    return index_select(x, axis, _repeat_interleave(repeats))


@rule()
def _roll(input: Value, shifts: Any, dims: Any = None) -> Value:
    if dims is None:
        return arrays.reshape(_roll(arrays.flatten(input), shifts, 0), input.shape)
    for shift, dim in zip(as_dims([shifts]), as_dims([dims]), strict=True):
        size = input.shape[fixed(dim)]
        sources = apply("remainder", apply("sub", arange(size), shift), on_dims("maximum", size, 1))
        input = index_select(input, fixed(dim), sources)
    return input


@rule()
def _flip(input: Value, *axes: Any, dims: Any = None) -> Value:
    for dim in map(fixed, as_dims(axes or [dims])):
        input = index_select(input, dim, apply("sub", -1, arange(input.shape[dim])))
    return input


@rule()
def _embedding(input: Value, weight: Value, *, max_norm: Any = None, **_: Any) -> Value:
    return take(weight, input) if max_norm is None else refuse("embedding with max_norm")


@rule()
def _one_hot(input: Value, num_classes: int) -> Value:
    if num_classes < 0:
        refuse("one_hot without num_classes")
    return take(arrays.constant(torch.eye(num_classes, dtype=torch.int64)), input)


RULES.update(
    index_copy=lambda input, dim, index, source: _into_rows("replace", input, dim, index, source),
    index_fill=lambda input, dim, index, value: _into_rows("replace", input, dim, index, value),
    scatter_add=lambda input, dim, index, src: _scattered("sum", input, dim, index, src),
    masked_select=lambda input, mask: _getitem(input, arrays.expand(mask, input.shape)),
    take=lambda input, index: take(arrays.flatten(input), index),
    argwhere=_nonzero,
)
