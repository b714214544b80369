"""What the network holds in place of the sets, relations and row maps of C++.

Whatever it asks of one passes the gate. C++ takes none of them, so no call can go unrecorded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from voxlace import _gate
from voxlace._kernel import Request
from voxlace.torch._export.graph import Dim, Value


@dataclass(eq=False)
class Native:
    real: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(type(self.real), name)
        is_property = isinstance(member, property)
        function = partial(member.fget if is_property else member)
        function.__qualname__ = f"{type(self.real).__name__}.{name}"  # type: ignore[attr-defined]

        def method(*arguments: Any) -> Any:
            if _gate.is_recording():
                return _gate.call(function, self, *arguments)
            return function(*(x.real if isinstance(x, Native) else x for x in (self, *arguments)))

        return method() if is_property else method


@dataclass(eq=False)
class NativeSet(Native):
    value: Value


@dataclass(eq=False)
class NativeRelation(Native):
    input: NativeSet
    output: NativeSet
    request: Request


@dataclass(eq=False)
class NativeMap(Native):
    """A layer that does the same as a gather or a reduction may take the place of one."""

    rows_read: Value
    source_size: Dim
    weights: Value | None = None
    gather: Callable[[Value, Any], Value] | None = None
    reduce: Callable[[Value, Any], Value] | None = None


@dataclass(eq=False)
class NativeSelection(Native):
    set: NativeSet
    map: NativeMap


@dataclass(eq=False)
class NativeNeighbors(Native):
    sides: list[Value]
    options: dict[str, Any]
