"""Objects that a graph passes from step to step unopened, such as a drop-in's keys."""

import weakref
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from voxlace.torch._compile.handles import follow, handle_to
from voxlace.torch._compile.stand_ins import outside_the_graph
from voxlace.torch._modes import unwatched

_handles: dict[int, Tensor] = {}


class _Maker(dict[Any, Tensor]):
    """Stays empty. Guards need the same handle each time, for as long as the part lives."""

    @_disable_dynamo
    def __missing__(self, part: "Part") -> Tensor:
        if (handle := _handles.get(key := id(part))) is None:
            with unwatched(), torch.inference_mode(False):
                handle = _handles[key] = handle_to(weakref.ref(part, lambda _: _handles.pop(key)))
        return handle


class Part:
    """One that a graph makes is empty. It takes on the real one's state when that is first read."""

    _origin: tuple[Tensor, str] | None = None
    """The handle and the route of the real one."""

    # torch.compile evaluates a built-in getter at each call, so this is an input of a graph.
    _handle: Any = property(_Maker().__getitem__)

    @classmethod
    def _standing_for(cls, handle: Tensor, route: str) -> Self:
        part = object.__new__(cls)
        part._origin = handle, route
        return part

    def _settle(self) -> None:
        if self._origin is not None:
            state = vars(follow(*self._origin))
            state.update((name, x) for name, x in vars(self).items() if name != "_origin")
            self.__dict__ = state

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._settle()
        return super().__reduce_ex__(protocol)

    if not TYPE_CHECKING:  # A type checker would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if self._origin is not None:
                outside_the_graph(Part._settle, self)
            return object.__getattribute__(self, name)


def found(handle: Tensor, route: str) -> Any:
    """The part that `Part._origin` or `Part._handle` stands for."""
    held = follow(handle, route)
    return held() if type(held) is weakref.ref else held
