"""Numbers that depend on the input, as the network's Python code holds them.

Arithmetic on them is recorded. Where Python needs a plain answer, for a branch or a loop, the model
file gets a check that the answer is still the same.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from voxlace import _gate
from voxlace._gate import example_of
from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Value, current, node, refuse, require
from voxlace.torch._export.location import network_frames

FIXED = "was fixed at"
"""In the message of a check that a number is the example's."""


class Number(_gate.RecordedNumber):
    """PyTorch's functions take its subclasses wherever they take numbers."""

    def __init__(self, value: Value, example: Any) -> None:
        self.value, self.example = value, example

    def __hash__(self) -> int:
        if _gate.is_recording():
            raise TypeError("a size that depends on the input cannot be a key")
        return hash(self.example)

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __repr__(self) -> str:
        return repr(self.example)

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return format(self.example, spec)

    def __deepcopy__(self, memo: object) -> Number:
        return self

    def __pos__(self) -> Number:
        return self

    def __int__(self) -> int:
        return int(_plain(_to_int(self), "int"))

    def __round__(self, digits: int | None = None) -> Any:
        nearest = _method("round", round)
        return nearest(self) if digits is None else nearest(self * 10**digits) / 10**digits

    def __float__(self) -> float:
        return float(_plain(self, "float"))


class Size(Number, torch.SymInt):
    def __index__(self) -> int:
        return int(_plain(self, "len"))

    @property
    def node(self) -> Any:
        """PyTorch asks for it in the few places that no recorder sees."""
        if not _gate.is_recording():
            raise AttributeError("node")
        with _step():
            refuse("a size that is given to a legacy constructor, such as torch.LongTensor")

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def bit_length(self) -> Any:
        return (torch.tensor(self).abs() >= 2 ** torch.arange(63)).sum().item()


class Fraction(Number, torch.SymFloat):
    pass


def held(value: Value | int, example: Any) -> Any:
    """What the network gets for an extent or a number."""
    if not isinstance(value, Value):
        return value
    if isinstance(example, bool):
        return decide(value, example)
    if not value.is_number:
        value = node("cast", [value], arrays.common_type([example]), (), dtype=_name(example))
        value.is_number = True
    if isinstance(example, int):
        value.example = example
    return (Size if isinstance(example, int) else Fraction)(value, example)


def decide(condition: Value, answer: bool) -> bool:
    """Notes that the network branched on `condition`."""
    if condition.follows_features and not current.get().where.entry:
        refuse("a branch on the values of features")
    want_builtin("min", "max")
    holds = condition if answer else arrays.apply("eq", condition, 0)
    require(holds, "the input takes another branch than the example that was exported")
    return answer


def pin(dim: Value | int) -> int:
    """Notes that the network needs an extent to be what it is in this run."""
    if isinstance(dim, int):
        return dim
    if dim.example is None or dim.follows_features:
        refuse("a number that is read into Python")
    require(arrays.apply("eq", dim, dim.example), f"a size {FIXED} {dim.example} on export")
    return dim.example


def _name(example: float) -> str:
    return "int64" if isinstance(example, int) else "float64"


@contextmanager
def _step() -> Iterator[None]:
    recorder: Any = _gate.recorder()
    with recorder.step():
        yield


def _plain(x: Any, builtin: str) -> Any:
    if not isinstance(x, Number) or not _gate.is_recording():
        return example_of(x)
    with _step():
        want_builtin(builtin)
        if isinstance(x, Fraction):
            refuse("a number that is read into Python")
        return pin(x.value)


def _method(function: str, on_examples: Callable[..., Any], *, swapped: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        operands = tuple(map(_as_python, operands[::-1] if swapped else operands))
        if not all(isinstance(x, Number | int | float) for x in operands):
            return NotImplemented
        example = on_examples(*map(example_of, operands))
        values = [x.value if isinstance(x, Number) else x for x in operands]
        is_comparison = isinstance(example, bool)
        if not _gate.is_recording() or (is_comparison and values[0] is values[1]):
            return example
        with _step():
            if isinstance(example, int) and function in ("add", "sub", "mul", "floor_div"):
                return held(arrays.on_dims(function, *values), example)
            value = arrays.apply(function, *values)
            if isinstance(example, int) and not is_comparison:
                value = arrays.cast(value, torch.int64)
            return held(value, example)

    return method


def _as_python(x: Any) -> Any:
    """NumPy's numbers become Python's."""
    if isinstance(x, Number):
        return x
    return int(x) if isinstance(x, Integral) else float(x) if isinstance(x, Real) else x


for _dunder, _function in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floor_div",
    "mod": "remainder",
    "pow": "pow",
    "lshift": "shift_left",
    "rshift": "shift_right",
    "and": "and",
    "or": "or",
}.items():
    _operation = getattr(operator, f"__{_dunder}__")
    setattr(Number, f"__{_dunder}__", _method(_function, _operation))
    setattr(Number, f"__r{_dunder}__", _method(_function, _operation, swapped=True))
for _dunder, _implementation in {
    "eq": _method("eq", operator.eq),
    "ne": _method("ne", operator.ne),
    "lt": _method("lt", operator.lt),
    "le": _method("le", operator.le),
    "gt": _method("lt", operator.lt, swapped=True),
    "ge": _method("le", operator.le, swapped=True),
    "neg": _method("neg", operator.neg),
    "abs": _method("abs", abs),
    "floor": _method("floor", math.floor),
    "ceil": _method("ceil", math.ceil),
    "trunc": _method("trunc", math.trunc),
    "sym_min": _method("minimum", min),
    "sym_max": _method("maximum", max),
}.items():
    setattr(Number, f"__{_dunder}__", _implementation)


# Python's `len`, `int`, `float`, `min` and `max` give or need plain values. A module that
# calls one on a recorded number gets the following in its place, and the network is recorded again.


def _is_recorded(x: object) -> bool:
    recorder: Any = _gate.recorder()
    return recorder is not None and (isinstance(x, Number) or recorder.memory.knows(x))


def _as_number(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def _to_int(x: Any) -> Any:
    x = _as_number(x)
    return x if isinstance(x, Size) else math.trunc(x)


def _len(x: Any) -> Any:
    if isinstance(x, Tensor) and x.dim():
        return x.shape[0]
    own: Any = getattr(type(x), "__len__", None)
    return own(x) if hasattr(own, "__code__") else len(x)


def _extreme(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    def extreme(*given: Any, **options: Any) -> Any:
        items = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
        if options or len(items) < 2 or not any(map(_is_recorded, items)):
            return plain(*given, **options)
        if all(isinstance(x, Tensor) for x in items):
            return reduce(torch.minimum if plain is min else torch.maximum, items)
        best, *others = map(_as_number, items)
        for other in others:
            own, other = (best, other) if isinstance(best, Number) else (other, best)
            best = getattr(own, name)(other) if isinstance(own, Number) else plain(own, other)
        return best

    return extreme


def _converter(plain: type, convert: Callable[[Any], Any], recorded: type) -> type:
    class Converter(type):
        def __call__(cls, *given: Any, **options: Any) -> Any:
            is_recorded = len(given) == 1 and _is_recorded(given[0])
            return convert(given[0]) if is_recorded else plain(*given, **options)

        def __instancecheck__(cls, x: object) -> bool:
            return isinstance(x, plain | recorded)

    return Converter(plain.__name__, (plain,), {})


_BUILTINS = {
    "len": _len,
    "min": _extreme(builtins.min, "__sym_min__"),
    "max": _extreme(builtins.max, "__sym_max__"),
    "int": _converter(int, _to_int, Size),
    "float": _converter(float, lambda x: _as_number(x) * 1.0, Fraction),
}


@contextmanager
def recording_builtins(wanted: dict[tuple[int, str], dict[str, Any]]) -> Iterator[None]:
    added = [(scope, name) for (_, name), scope in wanted.items() if name not in scope]
    try:
        for scope, name in added:
            scope[name] = _BUILTINS[name]
        yield
    finally:
        for scope, name in added:
            scope.pop(name, None)


def want_builtin(*names: str) -> None:
    wanted = current.get().builtins
    for frame in network_frames():
        if not frame.f_globals.get("__name__", "").startswith("torch."):
            for name in set(names).intersection(frame.f_code.co_names):
                wanted[id(frame.f_globals), name] = frame.f_globals
            if frame.f_code.co_name != "__len__":
                return
