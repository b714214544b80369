"""Reductions, running sums, sorting and distinct values."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from voxlace.torch._export import arrays
from voxlace.torch._export.arrays import Operand, apply, arange, take
from voxlace.torch._export.graph import Value, refuse
from voxlace.torch._export.kinds import fixed
from voxlace.torch._export.rules.elementwise import combine, logical_not, where
from voxlace.torch._export.rules.indexing import gather
from voxlace.torch._export.rules.shapes import narrow, select
from voxlace.torch._export.rules.table import RULES, as_dim, axis_of, rule

Axes: TypeAlias = int | Sequence[int] | None


def _axes(x: Value, dim: Axes) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(axis_of(x, each) for each in given) if x.rank else []


def reduced(
    function: str, input: Value, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    axes, result = _axes(input, dim), arrays.cast(input, dtype or input.dtype)
    if len(axes) == input.rank:
        result = arrays.reduce(function, arrays.flatten(result), 0)
    else:
        for axis in reversed(axes):
            result = arrays.reduce(function, result, axis)
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape)]
    return arrays.reshape(result, kept) if keepdim else result


total = partial(reduced, "sum")


def _count(x: Value, dim: Axes) -> Operand:
    return arrays.product(x.shape[axis] for axis in _axes(x, dim))


@rule()
def mean(input: Value, dim: Axes = None, keepdim: bool = False, *, dtype: Any = None) -> Value:
    return apply("div", total(input, dim, keepdim, dtype=dtype), _count(input, dim))


@rule()
def var(
    input: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    centred = apply("sub", input, mean(input, dim, True))
    count = apply("sub", _count(input, dim), +unbiased if correction is None else correction)
    return apply("div", total(apply("mul", centred, centred), dim, keepdim), count)


@rule("norm", "linalg_norm", "linalg_vector_norm")
def norm(
    input: Value, p: Any = 2, dim: Axes = None, keepdim: bool = False, *, ord: Any = None, **_: Any
) -> Value:
    p = ord if ord is not None else 2 if p in (None, "fro") else p
    if p == 2:
        length = apply("sqrt", total(apply("mul", input, input), dim, keepdim))
        if input.is_features and keepdim and _axes(input, dim) == [1]:
            length.length_of = input
        return length
    if isinstance(p, str) or p <= 0 or len(_axes(input, dim)) > 1:
        refuse(f"a norm of order {p!r}")
    sizes = apply("abs", input)
    if p == math.inf:
        return reduced("max", sizes, dim, keepdim)
    return apply("pow", total(apply("pow", sizes, p), dim, keepdim), 1 / p)


@rule()
def logsumexp(input: Value, dim: Axes, keepdim: bool = False) -> Value:
    greatest = reduced("max", input, dim, True)
    shift = where(apply("isfinite", greatest), greatest, 0)
    logs = apply("log", total(apply("exp", apply("sub", input, shift)), dim, keepdim))
    return apply("add", logs, arrays.reshape(shift, logs.shape))


@rule()
def _count_nonzero(input: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return total(arrays.cast(input, torch.bool), dim, keepdim)


@rule("all")
def every(input: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return logical_not(_count_nonzero(logical_not(input), dim, keepdim))


def _extreme(function: str) -> Callable[..., Any]:
    def extreme(input: Value, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
        if isinstance(dim, Value) or other is not None:
            return combine(f"{function}imum", input, other or dim)
        values = reduced(function, input, dim, keepdim)
        return values if dim is None else (values, reduced(f"arg{function}", input, dim, keepdim))

    return extreme


def _running(function: str, input: Value, dim: int, *, dtype: Any = None) -> Value:
    return arrays.scan(function, arrays.cast(input, dtype or input.dtype), axis_of(input, dim))


@rule()
def _cummax(input: Value, dim: int) -> tuple[Value, Value]:
    values, axis = _running("max", input, dim), axis_of(input, dim)
    size = input.shape[axis]
    places = arrays.reshape(arange(size), [size, *[1] * (input.rank - 1 - axis)])
    return values, _running("max", where(apply("eq", input, values), places, 0), dim)


RULES.update(
    sum=total,
    prod=partial(reduced, "prod"),
    amax=partial(reduced, "max"),
    amin=partial(reduced, "min"),
    argmax=partial(reduced, "argmax"),
    argmin=partial(reduced, "argmin"),
    max=_extreme("max"),
    min=_extreme("min"),
    aminmax=lambda input, **given: [reduced(end, input, **given) for end in ("min", "max")],
    any=lambda *given, **named: apply("lt", 0, _count_nonzero(*given, **named)),
    std=lambda *given, **named: apply("sqrt", var(*given, **named)),
    cumsum=partial(_running, "sum"),
)


@rule()
def _argsort(input: Value, dim: int = -1, descending: bool = False, stable: bool = True) -> Value:
    return arrays.argsort(input, axis_of(input, dim), descending)


@rule()
def _sort(input: Value, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    order = _argsort(input, dim, descending)
    return gather(input, dim, order), order


@rule()
def _topk(input: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    order = narrow(_argsort(input, dim, largest), dim, 0, as_dim(k))
    return gather(input, dim, order), order


@rule()
def _searchsorted(
    sorted_sequence: Value, input: Operand, *, right: bool = False, side: Any = None, **given: Any
) -> Value:
    if sorted_sequence.rank != 1 or given.get("sorter") is not None:
        refuse("searchsorted in several rows, or with a sorter")
    dtype = arrays.common_type([sorted_sequence, input])
    sides = arrays.cast(sorted_sequence, dtype), arrays.cast(input, dtype)
    return arrays.searchsorted(*sides, side or ("right" if right else "left"))


@rule()
def _bucketize(input: Value, boundaries: Value, **given: Any) -> Value:
    return _searchsorted(boundaries, input, **given)


@rule()
def _isin(elements: Value, test_elements: Value, *, invert: bool = False, **_: Any) -> Value:
    ordered = _sort(arrays.flatten(test_elements))[0]
    ends = (_searchsorted(ordered, elements, side=side) for side in ("left", "right"))
    return apply("eq" if invert else "ne", *ends)


def one_beyond(x: Value, least: Operand = 0) -> Value:
    """The greatest of `x` plus one, and no less than `least`."""
    floor = arrays.vector([apply("sub", least, 1) if isinstance(least, Value) else least - 1])
    return apply("add", reduced("max", arrays.concat([x, floor], 0)), 1)


@rule()
def _bincount(input: Value, weights: Value | None = None, minlength: Any = 0) -> Value:
    ones = arrays.as_value(1) if weights is None else weights
    counts = arrays.full([one_beyond(input, as_dim(minlength))], 0, ones.dtype)
    return arrays.scatter("sum", counts, input, ones)


def distinct_rows(x: Value, ordering: bool = True) -> tuple[Value, Value, Value]:
    """The distinct rows of (N, C), which of them each row is, and how often each comes."""
    order = everyone = arange(x.shape[0])
    for column in reversed(range(fixed(x.shape[1]) if ordering else 0)):
        keys = select(x, 1, column)
        is_first = order is everyone
        step = arrays.argsort(keys if is_first else take(keys, order))
        order = step if is_first else take(order, step)
    rows = take(x, order) if ordering else x
    changes = _count_nonzero(apply("ne", rows, take(rows, apply("sub", everyone, 1))), 1)
    starts = apply("or", apply("ne", changes, 0), apply("eq", everyone, 0))
    numbers, found = (
        apply("sub", arrays.scan("sum", starts, 0), 1),
        take(rows, arrays.nonzero(starts)),
    )
    counts = arrays.scatter(
        "sum", arrays.full(found.shape[:1], 0, torch.int64), numbers, arrays.as_value(1)
    )
    return found, arrays.scatter("replace", everyone, order, numbers), counts


def _unique(
    ordering: bool,
    input: Value,
    *,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    x = arrays.flatten(input) if dim is None else arrays.move_axis(input, dim, 0)
    table = arrays.reshape(x, [x.shape[0], arrays.product(x.shape[1:])])
    rows, inverse, counts = distinct_rows(table, ordering)
    values = arrays.move_axis(arrays.reshape(rows, [rows.shape[0], *x.shape[1:]]), 0, dim or 0)
    inverse = arrays.reshape(inverse, input.shape) if dim is None else inverse
    return [values, *[inverse] * return_inverse, *[counts] * return_counts]


RULES.update(unique=partial(_unique, True), unique_consecutive=partial(_unique, False))
