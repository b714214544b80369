"""The general array operators of a model file, with the type and shape of each result."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce as fold
from itertools import zip_longest
from typing import Any, TypeAlias

import torch
from torch import Tensor

from voxlace.torch._export.graph import Dim, Value, current, node, refuse

Operand: TypeAlias = Value | float

_STORED = {torch.bool, torch.uint8, torch.int32, torch.int64}
_TESTS = {"eq", "ne", "lt", "le", "isnan", "isfinite"}
_OF_FLOATS = {"sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid"}
_OF_FLOATS |= {"erf", "div", "atan2"}
_ON_BOOLS = {"add": "or", "mul": "and"}
_ON_INTS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_div": operator.floordiv,
    "maximum": max,
    "minimum": min,
}


def type_name(dtype: torch.dtype) -> str:
    if dtype not in _STORED and not dtype.is_floating_point:
        refuse(f"a tensor of {dtype}")
    return str(torch.uint8 if dtype is torch.bool else dtype).removeprefix("torch.")


def as_json(number: float) -> float | str:
    return +number if math.isfinite(number) else str(number)


def number(value: float, dtype: torch.dtype | None = None) -> Value:
    dtype = dtype or (torch.float64 if isinstance(value, float) else torch.int64)
    exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None).to(dtype)
    key, graph = (dtype, repr(exact.item())), current.get()
    if key not in graph.known:
        attributes = {"value": as_json(exact.item()), "dtype": type_name(dtype)}
        graph.known[key] = Value("constant", [], attributes, dtype, (), constant=exact)
    return graph.known[key]


def constant(tensor: Tensor) -> Value:
    """A copy of its values as they are now."""
    own = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if own.dim() == 0:
        return number(own.item(), own.dtype)
    value = Value("constant", [], {"array": own}, own.dtype, tuple(own.shape), constant=own)
    if own.numel() > 1 and (own == (first := own.view(-1)[0])).all():
        value.op, value.inputs = "expand", [number(first.item(), own.dtype)]
        value.attributes = {"shape": list(own.shape)}
    value.where = current.get().where
    return value


def lent(tensor: Tensor) -> Value:
    """Its values as they will be in each run."""
    value = Value("constant", [], {"array": tensor}, tensor.dtype, tuple(tensor.shape), lent=tensor)
    value.takes_gradient, value.where = (
        current.get().trains and tensor.requires_grad,
        current.get().where,
    )
    return value


def as_value(x: Operand) -> Value:
    return x if isinstance(x, Value) else number(x, torch.bool if isinstance(x, bool) else None)


def cast(x: Operand, dtype: torch.dtype) -> Value:
    """A model file's features keep the type in which it runs, unless they become float64."""
    if not isinstance(x, Value):
        return number(x, dtype)
    is_open = x.is_features and current.get().dtype is None
    if x.dtype is dtype or (is_open and dtype.is_floating_point and dtype.itemsize < 8):
        return x
    if dtype is torch.bool:
        return apply("ne", x, 0)
    if x.constant is not None:
        return constant(x.constant.to(dtype))
    return node("cast", [_exact(x)], dtype, x.shape, dtype=type_name(dtype))


def _exact(x: Value) -> Value:
    """A last bit decides on which side of a voxel's face a value falls."""
    return x if x.quotient is None else apply("div", *x.quotient)


def common_type(operands: Sequence[Operand]) -> torch.dtype:
    """By PyTorch's rules, in which arrays count above scalars, and those above numbers."""

    def stand_in(x: Operand) -> Any:
        if isinstance(x, Value) and x.is_number:
            return torch.zeros((), dtype=x.dtype).item()
        return torch.zeros([1] * min(x.rank, 1), dtype=x.dtype) if isinstance(x, Value) else x

    first, *others = map(stand_in, operands)
    if not any(isinstance(x, Tensor) for x in (first, *others)):
        is_real = any(isinstance(x, float) for x in (first, *others))
        return torch.float64 if is_real else torch.int64
    return first.dtype if not others else torch.result_type(first, *others)


def apply(function: str, *operands: Operand) -> Value:
    """An elementwise function. The condition of "where" comes first."""
    condition = [as_value(operands[0])] if function == "where" else []
    operands = operands[len(condition) :]
    are_numbers = not condition and all(not isinstance(x, Value) or x.is_number for x in operands)
    dtype = common_type(operands)
    if function in _OF_FLOATS and not dtype.is_floating_point:
        dtype = torch.float64 if are_numbers else torch.get_default_dtype()
    if dtype is torch.bool:
        function = _ON_BOOLS.get(function, function)
    # An array of floats settles the type in a run, which may then be wider or narrower than here.
    is_settled = any(
        isinstance(x, Value) and x.rank and x.dtype.is_floating_point for x in operands
    )
    inputs = condition + [
        _exact(x)
        if is_settled and isinstance(x, Value) and x.dtype.is_floating_point
        else cast(x, torch.float64 if is_settled and not isinstance(x, Value) else dtype)
        for x in operands
    ]
    shape = broadcast_shape(*(x.shape for x in inputs))
    dtype = torch.bool if function in _TESTS else dtype
    result = node("elementwise", inputs, dtype, shape, function=function)
    result.is_number |= are_numbers
    return result


def on_dims(function: str, a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return _ON_INTS[function](a, b)
    if (function, b) in (("add", 0), ("sub", 0), ("mul", 1), ("floor_div", 1)):
        return a
    return b if (function, a) in (("add", 0), ("mul", 1)) else apply(function, a, b)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in sorted(dims, key=lambda dim: isinstance(dim, Value)):
        result = on_dims("mul", result, dim)
    return result


def broadcast_shape(*shapes: Sequence[Dim]) -> list[Dim | None]:
    """None stands for one of two extents that only a run can compare."""
    result: list[Dim | None] = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        different = list(dict.fromkeys(dim for dim in dims if dim != 1)) or [1]
        fixed = [dim for dim in different if isinstance(dim, int)]
        result.append(fixed[0] if fixed else different[0] if len(different) == 1 else None)
    return result[::-1]


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    if -1 in shape:
        own, others = list(x.shape), []
        for dim in shape:
            if dim in own:
                own.remove(dim)
            else:
                others.append(dim)
        others.remove(-1)
        fixed = math.prod(dim for dim in own if isinstance(dim, int))
        if isinstance(divisor := product(others), int) and fixed % divisor == 0:
            rest = product([fixed // divisor, *(dim for dim in own if isinstance(dim, Value))])
        else:
            rest = on_dims("floor_div", product(own), divisor)
        shape = [rest if dim == -1 else dim for dim in shape]
    while x.op == "reshape" and x.shape != tuple(shape):
        x = x.inputs[0]
    return x if x.shape == tuple(shape) else _shaped("reshape", [x], x.dtype, shape)


def flatten(x: Value) -> Value:
    return reshape(x, [product(x.shape)])


def expand(x: Value, shape: Sequence[Dim]) -> Value:
    return x if x.shape == tuple(shape) else _shaped("expand", [x], x.dtype, shape)


def full(shape: Sequence[Dim], fill: Operand, dtype: torch.dtype) -> Value:
    return expand(cast(fill, dtype), shape)


def arange(*shape: Dim) -> Value:
    """Each element is its own flat position."""
    return _shaped("arange", [], torch.int64, shape)


def permute(x: Value, axes: Sequence[int]) -> Value:
    if x.op == "permute":
        x, axes = x.inputs[0], [x.attributes["axes"][axis] for axis in axes]
    if list(axes) == list(range(x.rank)):
        return x
    return node("permute", [x], x.dtype, [x.shape[axis] for axis in axes], axes=list(axes))


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(x.rank))
    axes.insert(destination % x.rank, axes.pop(source))
    return permute(x, axes)


def cut(
    x: Value, axis: int, start: Dim | None = None, stop: Dim | None = None, step: int = 1
) -> Value:
    """A slice along one axis."""
    size, start = x.shape[axis], 0 if start is None else start
    if start == 0 and step == 1 and stop in (None, size):
        return x
    stop = size if stop is None else stop
    shape: list[Dim | None] = list(x.shape)
    if isinstance(size, int) and isinstance(start, int) and isinstance(stop, int):
        shape[axis] = len(range(size)[start:stop:step])
    else:
        shape[axis] = None
    bounds, extra = _listed([start, stop])
    return node("slice", [x, *extra], x.dtype, shape, axis=axis, bounds=bounds, step=step)


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    dtype = fold(torch.promote_types, (x.dtype for x in parts))
    parts = [x if x.dtype.is_floating_point else cast(x, dtype) for x in parts]
    shape = list(parts[0].shape)
    shape[axis] = fold(lambda a, b: on_dims("add", a, b), (x.shape[axis] for x in parts))
    return node("concat", parts, dtype, shape, axis=axis)


def vector(items: Sequence[Operand], dtype: torch.dtype = torch.int64) -> Value:
    if not any(isinstance(item, Value) for item in items):
        return constant(torch.tensor(items, dtype=dtype))
    return concat([reshape(cast(item, dtype), [1]) for item in items], 0)


def reduce(function: str, x: Value, axis: int) -> Value:
    is_count = function.startswith("arg") or not x.dtype.is_floating_point
    dtype = torch.int64 if is_count and function not in ("max", "min") else x.dtype
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return node("reduce", [x], dtype, shape, function=function, axis=axis)


def scan(function: str, x: Value, axis: int) -> Value:
    x = x if x.dtype.is_floating_point or function == "max" else cast(x, torch.int64)
    return node("scan", [x], x.dtype, x.shape, function=function, axis=axis)


def argsort(x: Value, axis: int = 0, descending: bool = False) -> Value:
    return node("argsort", [x], torch.int64, x.shape, axis=axis, descending=descending)


def nonzero(x: Value) -> Value:
    """The flat positions."""
    return node("nonzero", [flatten(x)], torch.int64, [None])


def searchsorted(ordered: Value, queries: Value, side: str) -> Value:
    return node("searchsorted", [ordered, queries], torch.int64, queries.shape, side=side)


def take(x: Value, index: Value) -> Value:
    return node("take", [x, index], x.dtype, index.shape + x.shape[1:])


def scatter(function: str, base: Value, index: Value, values: Value) -> Value:
    """Rows of `values`, for an `index` of any shape, combined into those of `base`."""
    flat = flatten(index)
    values = expand(cast(values, base.dtype), index.shape + base.shape[1:])
    inputs = [base, flat, reshape(values, flat.shape + base.shape[1:])]
    function = "max" if base.dtype is torch.bool and function == "sum" else function
    return node("scatter", inputs, base.dtype, base.shape, function=function)


def matmul(a: Value, b: Value) -> Value:
    return node("matmul", [a, b], a.dtype, (*a.shape[:-1], b.shape[-1]))


def _shaped(op: str, inputs: list[Value], dtype: torch.dtype, shape: Sequence[Dim]) -> Value:
    listed, extra = _listed(shape)
    return node(op, inputs + extra, dtype, shape, shape=listed)


def _listed(dims: Sequence[Dim]) -> tuple[list[int | None], list[Value]]:
    """In an attribute, each None stands for one more input."""
    listed = [dim if isinstance(dim, int) else None for dim in dims]
    return listed, [dim for dim in dims if isinstance(dim, Value)]
