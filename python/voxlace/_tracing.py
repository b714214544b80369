"""The way around C++ for values that a framework is tracing, and that so have no memory yet.

Operators make their topology through `call`. Only JAX traces them; see voxlace/jax/_stand_ins.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import ParamSpec, TypeVar

from voxlace import _core
from voxlace._types import Array

P = ParamSpec("P")
R = TypeVar("R")


class StandIn:
    """Has the methods of one of `_core`'s sets, relations or row maps, on a framework's arrays."""


# The types that have been seen never to hold a tracer.
_plain: set[type] = set()


def is_traced(value: object) -> bool:
    """Whether `value` is or holds a tracer or a stand-in."""
    if (jax := sys.modules.get("jax.core")) is None:
        return False
    if isinstance(value, (list, tuple)):
        return not _plain.issuperset(map(type, value)) and any(map(is_traced, value))
    if isinstance(value, (jax.Tracer, StandIn)):
        return True
    if (native := getattr(value, "_native", None) or getattr(value, "native", None)) is None:
        _plain.add(type(value))
    return isinstance(native, StandIn)


def call(function: Callable[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> R:
    """`function` of the arguments, or if one is traced what stands in for it."""
    if _plain.issuperset(map(type, arguments)) or not is_traced(arguments):
        return function(*arguments, **keywords)
    result: R = import_module("voxlace.jax._stand_ins").call(function, arguments)
    return result


def place_of(array: Array, name: str) -> _core.Place:
    return call(_core.Place.of, array, name)
