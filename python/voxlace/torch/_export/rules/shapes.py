"""Making arrays, and changing their shape or type."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from voxlace.torch._export import arrays
from voxlace.torch._export.arrays import Operand, apply, on_dims
from voxlace.torch._export.graph import Dim, Value, layer, refuse, require
from voxlace.torch._export.kinds import fixed
from voxlace.torch._export.rules.table import RULES, as_dim, as_dims, axis_of, rule
from voxlace.torch._export.sizes import pin


# The recorder gives each result the type that it really has, so these need not read theirs.
@rule("to", "type", "type_as", "float", "double", "half", "bfloat16", "int", "long", "bool", "byte")
@rule("clone", "contiguous", "detach", "data", "cpu", "cuda", "requires_grad", "pos", "deepcopy")
def _same(input: Value, *_: Any, **__: Any) -> Value:
    return input


@rule("dropout", "dropout1d", "alpha_dropout")
def _dropout(input: Value, p: float = 0.5, training: bool = True) -> Value:
    return refuse("dropout that is training") if training and p else input


@rule("tensor", "as_tensor", "asarray")
def _tensor(data: Any, *_: Any, **__: Any) -> Value:
    if not isinstance(data, Sequence):
        return arrays.as_value(data)
    return _stack([_tensor(item) for item in data])


@rule()
def _full(size: Sequence[Any], fill_value: Operand, **_: Any) -> Value:
    return arrays.expand(arrays.as_value(fill_value), as_dims([size]))


def _filled(fill: int, *sizes: Any, size: Any = None, **_: Any) -> Value:
    return _full(as_dims(sizes or [size]), fill)


for _name, _fill in ("zeros", 0), ("ones", 1), ("empty", 0):
    RULES[_name] = partial(_filled, _fill)
    RULES[f"new_{_name}"] = lambda x, *sizes, fill=_fill, **given: _filled(fill, *sizes, **given)
    RULES[f"{_name}_like"] = lambda input, fill=_fill, **_: _full(input.shape, fill)
RULES.update(
    new=lambda x, *sizes: _tensor(sizes[0]) if isinstance(sizes[0], list) else _filled(0, *sizes),
    eye=lambda n, **_: apply("eq", arrays.arange(n, 1), arrays.arange(n)),
    new_full=lambda x, *given, **named: _full(*given, **named),
    new_tensor=lambda x, data, **_: _tensor(data),
    full_like=lambda input, fill_value, **_: _full(input.shape, fill_value),
    fill=lambda input, value: _full(input.shape, value),
    zero=lambda input: _full(input.shape, 0),
    copy=lambda input, src, non_blocking=False: arrays.expand(src, input.shape),
    view_as=lambda input, other: arrays.reshape(input, other.shape),
    reshape_as=lambda input, other: arrays.reshape(input, other.shape),
    expand_as=lambda input, other: arrays.expand(input, other.shape),
    ravel=arrays.flatten,
    mT=lambda input: arrays.move_axis(input, -1, -2),
)


@rule()
def _arange(*ends: Operand, step: Operand = 1, **named: Any) -> Value:
    given = [*ends, *(named[key] for key in ("start", "end") if key in named)]
    start, end, step = ([0, *given] if len(given) == 1 else given)[:2] + (given[2:] or [step])
    if start == 0 and step == 1 and not arrays.as_value(end).dtype.is_floating_point:
        return arrays.arange(as_dim(end))
    count = apply("ceil", apply("div", arrays.cast(apply("sub", end, start), torch.float64), step))
    numbers = arrays.arange(as_dim(apply("maximum", arrays.cast(count, torch.int64), 0)))
    return apply("add", apply("mul", numbers, step), start)


@rule()
def _linspace(start: Operand, end: Operand, steps: Any, **_: Any) -> Value:
    numbers, last = arrays.arange(as_dim(steps)), on_dims("sub", as_dim(steps), 1)
    shares = apply("div", arrays.cast(numbers, torch.float64), on_dims("maximum", last, 1))
    return apply("add", apply("mul", shares, apply("sub", end, start)), start)


@rule()
def _meshgrid(*given: Any, indexing: str | None = None) -> list[Value]:
    lines = list(given[0] if isinstance(given[0], Sequence) else given)
    shape = [x.shape[0] for x in lines]
    columns = (arrays.reshape(x, [-1, *[1] * (len(lines) - 1 - i)]) for i, x in enumerate(lines))
    grids = [arrays.expand(column, shape) for column in columns]
    return [_transpose(x, 0, 1) for x in grids] if indexing == "xy" and len(lines) > 1 else grids


@rule("view", "reshape")
def _reshape(input: Value, *sizes: Any, shape: Any = None) -> Value:
    if any(isinstance(size, torch.dtype) for size in sizes):
        refuse("a view as another type")
    return arrays.reshape(input, as_dims(sizes or [shape]))


@rule()
def _flatten(input: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    first, end, shape = axis_of(input, start_dim), axis_of(input, end_dim) + 1, input.shape
    return arrays.reshape(input, [*shape[:first], arrays.product(shape[first:end]), *shape[end:]])


@rule()
def _unflatten(input: Value, dim: int, sizes: Sequence[Any]) -> Value:
    axis, shape = axis_of(input, dim), input.shape
    return arrays.reshape(input, [*shape[:axis], *as_dims([sizes]), *shape[axis + 1 :]])


@rule()
def unsqueeze(input: Value, dim: int) -> Value:
    axis = dim % (input.rank + 1)
    return arrays.reshape(input, [*input.shape[:axis], 1, *input.shape[axis:]])


@rule()
def _squeeze(input: Value, dim: int | Sequence[int] | None = None) -> Value:
    chosen = range(input.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = {axis_of(input, each) for each in chosen}

    def goes(axis: int, size: Dim) -> bool:
        is_one = (size if isinstance(size, int) else size.example) == 1
        return axis in axes and is_one and pin(size) == 1

    return arrays.reshape(input, [n for axis, n in enumerate(input.shape) if not goes(axis, n)])


@rule("expand", "broadcast_to")
def _expand(input: Value, *sizes: Any, size: Any = None) -> Value:
    dims = as_dims(sizes or [size])
    own = [1] * (len(dims) - input.rank) + list(input.shape)
    return arrays.expand(input, [a if b == -1 else b for a, b in zip(own, dims, strict=True)])


@rule("repeat", "tile")
def _repeat(input: Value, *sizes: Any) -> Value:
    counts = as_dims(sizes)
    counts = [1] * (input.rank - len(counts)) + counts
    result = arrays.reshape(input, [1] * (len(counts) - input.rank) + list(input.shape))
    for axis, count in enumerate(counts):
        result = result if count == 1 else repeated(result, axis, count, axis)
    return result


def repeated(x: Value, axis: int, count: Dim, place: int) -> Value:
    """Copies along a new axis at `place`, beside `axis` and merged with it."""
    copies = arrays.expand(unsqueeze(x, place), [*x.shape[:place], count, *x.shape[place:]])
    return _flatten(copies, axis, axis + 1)


@rule()
def _permute(input: Value, *order: Any, dims: Any = None) -> Value:
    return arrays.permute(input, [axis_of(input, fixed(x)) for x in as_dims(order or [dims])])


@rule("transpose", "swapaxes", "swapdims")
def _transpose(input: Value, dim0: int, dim1: int) -> Value:
    axes = list(range(input.rank))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return arrays.permute(input, axes)


@rule("t", "T")
def _reversed_axes(input: Value) -> Value:
    return arrays.permute(input, range(input.rank)[::-1])


@rule("movedim", "moveaxis")
def _movedim(input: Value, source: int, destination: int) -> Value:
    return arrays.move_axis(input, source, destination)


@rule("cat", "concat", "concatenate")
def _cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    parts = [x for x in tensors if x.shape != (0,)] or list(tensors)
    first, axis = parts[0], axis_of(parts[0], dim)
    if axis == 1 and all(x.is_features and x.cells is first.cells for x in parts):
        return layer("cat", parts, first, sum(fixed(x.shape[1]) for x in parts))
    return arrays.concat(parts, axis)


@rule()
def _stack(tensors: Sequence[Value], dim: int = 0) -> Value:
    return _cat([unsqueeze(x, dim) for x in tensors], dim)


RULES.update(
    hstack=lambda tensors: _cat(tensors, min(tensors[0].rank - 1, 1)),
    vstack=lambda tensors: _cat([x if x.rank > 1 else unsqueeze(x, 0) for x in tensors]),
)


@rule()
def narrow(input: Value, dim: int, start: Any, length: Any) -> Value:
    axis, start, length = axis_of(input, dim), as_dim(start), as_dim(length)
    if isinstance(start, Value) or start < 0:
        start = arrays.apply(
            "where", apply("lt", start, 0), apply("add", start, input.shape[axis]), start
        )
    part = arrays.cut(input, axis, start, on_dims("add", start, length))
    return arrays.reshape(part, [*input.shape[:axis], length, *input.shape[axis + 1 :]])


@rule()
def select(input: Value, dim: int, index: Any) -> Value:
    axis, index = axis_of(input, dim), as_dim(index)
    size = input.shape[axis]
    if isinstance(index, Value) or isinstance(size, Value):
        return arrays.take(arrays.move_axis(input, axis, 0), arrays.as_value(index))
    part = arrays.cut(input, axis, index % size, index % size + 1)
    return arrays.reshape(part, input.shape[:axis] + input.shape[axis + 1 :])


@rule()
def _unbind(input: Value, dim: int = 0) -> list[Value]:
    return [select(input, dim, index) for index in range(pin(input.shape[dim]))]


@rule("split", "split_with_sizes")
def _split(input: Value, split_size_or_sections: Any, dim: int = 0) -> list[Value]:
    axis, sizes = axis_of(input, dim), split_size_or_sections
    if not isinstance(sizes, Sequence):
        step, total = pin(as_dim(sizes)), pin(input.shape[axis])
        sizes = [min(step, total - start) for start in range(0, total, step)]
    parts, start = [], as_dim(0)
    for size in as_dims([sizes]):
        parts.append(arrays.cut(input, axis, start, start := on_dims("add", start, size)))
    return parts


@rule()
def _chunk(input: Value, chunks: int, dim: int = 0) -> list[Value]:
    axis = axis_of(input, dim)
    step = on_dims("floor_div", on_dims("add", input.shape[axis], chunks - 1), chunks)
    if isinstance(step, int):
        return _split(input, step, dim)
    ends = [on_dims("mul", step, number) if number else 0 for number in range(chunks + 1)]
    require(apply("lt", ends[-2], input.shape[axis]), f"too few rows for {chunks} chunks")
    return [arrays.cut(input, axis, ends[i], ends[i + 1]) for i in range(chunks)]


@rule()
def pad(input: Value, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Value:
    if mode != "constant":
        refuse(f"pad with mode={mode!r}")
    for place, amount in enumerate(as_dims([pad])):
        axis, is_after = input.rank - 1 - place // 2, place % 2
        if isinstance(amount, int) and amount <= 0:
            ends: Any = (None, amount or None) if is_after else (-amount, None)
            input = arrays.cut(input, axis, *ends)
        elif input.is_features and axis == 1 and is_after and not value and isinstance(amount, int):
            channels = fixed(on_dims("add", input.shape[1], amount))
            input = layer("pad_channels", [input], input, channels, channels=channels)
        else:
            if isinstance(amount, Value):  # A negative amount cuts.
                lost, amount = (
                    apply("maximum", apply("neg", amount), 0),
                    apply("maximum", amount, 0),
                )
                ends = (None, on_dims("sub", input.shape[axis], lost)) if is_after else (lost, None)
                input = arrays.cut(input, axis, *ends)
            shape = [*input.shape[:axis], amount, *input.shape[axis + 1 :]]
            border = arrays.full(shape, value or 0, input.dtype)
            input = arrays.concat([input, border] if is_after else [border, input], axis)
    return input


@rule()
def _diff(
    input: Value, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Value:
    axis = axis_of(input, dim)
    x = arrays.concat([part for part in (prepend, input, append) if part is not None], axis)
    for _ in range(n):
        later = arrays.cut(x, axis, 1)
        earlier = arrays.reshape(arrays.cut(x, axis, 0, -1), later.shape)
        x = apply("ne" if x.dtype is torch.bool else "sub", later, earlier)
    return x
