"""The gate that calls into C++ pass on their way. Mostly it runs them at once.

Two things divert a call. While a thread records a network, its recorder runs the call and notes
it. And an array that a framework is tracing has no memory yet, so a stand-in takes the call.
Primitives, which need derivatives too, reach both through their adapter's `bind`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import get_ident
from typing import Any, ParamSpec, Protocol, TypeVar

from voxlace import _core
from voxlace._types import Array

P = ParamSpec("P")
R = TypeVar("R")


class Recorder(Protocol):
    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any: ...

    def bind(self, primitive: Any, arguments: tuple[Any, ...]) -> Any: ...


class RecordedNumber:
    """One that depends on the input of a network that is being recorded."""

    example: Any


class StandIn:
    """Has the methods of one of `_core`'s sets, relations or row maps, on a framework's arrays."""


recorders: dict[int, Recorder] = {}
"""By thread. It is nearly always empty, which is quick to see."""

_tracing_frameworks: dict[str, str] = {}
_plain: set[type] = set()  # The types that have been seen never to hold a tracer.


def register(tracers: str, stand_ins: str) -> None:
    """Sends calls on the class `Tracer` of the first module to the `call` of the second."""
    _tracing_frameworks[tracers] = stand_ins


def call(function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> R:
    """`function` of the arguments, by way of any recorder or stand-in."""
    result: R
    if recorders and (own := recorder()) is not None:
        result = own.call(function, arguments)
    elif _plain.issuperset(map(type, arguments)) or not (stand_ins := _stand_ins_for(arguments)):
        result = function(*arguments, **keywords)
    else:
        result = import_module(stand_ins).call(function, arguments)
    return result


def bind_if_traced(primitive: Any, arguments: tuple[Any, ...]) -> Any:
    """Calls a primitive, through the `bind` of any framework that is tracing its arguments."""
    if _plain.issuperset(map(type, arguments)) or not (stand_ins := _stand_ins_for(arguments)):
        return primitive.compute(*arguments)
    return import_module(stand_ins).bind(primitive, arguments)


def place_of(array: Array, name: str) -> _core.Place:
    return call(_core.Place.of, array, name)


def recorder() -> Recorder | None:
    return recorders.get(get_ident())


def is_recording() -> bool:
    return bool(recorders) and get_ident() in recorders


def example_of(size: Any) -> Any:
    """What a recorded size is in this run, for a check that a model file need not repeat."""
    return size.example if isinstance(size, RecordedNumber) else size


@contextmanager
def recording(own: Recorder | None) -> Iterator[None]:
    """With None, nothing that this thread does in the block is recorded."""
    earlier = _exchange(own)
    try:
        yield
    finally:
        _exchange(earlier)


def is_traced(value: object) -> bool:
    """Whether `value` is or holds a tracer or a stand-in."""
    return _stand_ins_for(value) is not None


def _exchange(own: Recorder | None) -> Recorder | None:
    earlier = recorders.pop(get_ident(), None)
    if own is not None:
        recorders[get_ident()] = own
    return earlier


def _stand_ins_for(value: object) -> str | None:
    for name, stand_ins in _tracing_frameworks.items():
        if (module := sys.modules.get(name)) is not None and _holds(value, module.Tracer):
            return stand_ins
    return None


def _holds(value: object, tracer: type) -> bool:
    if isinstance(value, (list, tuple)):
        for x in value:  # noqa: SIM110 - `any` takes twice as long.
            if type(x) not in _plain and _holds(x, tracer):
                return True
        return False
    if isinstance(value, (tracer, StandIn)):
        return True
    if (native := getattr(value, "_native", None) or getattr(value, "native", None)) is None:
        _plain.add(type(value))
    return isinstance(native, StandIn)
