"""What takes the place of a topology in a graph. Its sizes may be symbolic.

One that leaves the graph, in a tensor that a compiled function returns, acts as the real thing.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

from torch import Tensor
from torch._compile import _disable_dynamo

from voxlace import _core
from voxlace._manager import CoordinateManager
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace.torch._compile.handles import follow, handle_to
from voxlace.torch._modes import unwatched


@_disable_dynamo  # `torch.compiler.disable`, which would import the compiler now.
def outside_the_graph(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class StandIn:
    handle: Tensor
    route: str

    @classmethod
    def of(cls, real: Any, handle: Tensor) -> Self:
        return cls.from_sizes(handle, "", cls.sizes(real))

    @classmethod
    def from_sizes(cls, handle: Tensor, route: str, sizes: Sequence[int]) -> Self:
        return cls(handle, route, *sizes)

    def sizes(self) -> list[int]:
        """What the rules of primitives read, from a stand-in or from the real thing."""
        return []

    def __init__(self, handle: Tensor, route: str) -> None:
        self.handle, self.route = handle, route

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("handle", "route"):
            raise AttributeError(name)
        return outside_the_graph(follow, self.handle, f"{self.route}.{name}")


class TracedManager(StandIn, CoordinateManager):
    pass


class TracedSet(StandIn, PlacedSet):
    def __init__(self, handle: Tensor, route: str, rows: int, is_padded: int) -> None:
        StandIn.__init__(self, handle, route)
        self.rows, self.is_padded = rows, bool(is_padded)

    def sizes(self: PlacedSet) -> list[int]:
        return [self.rows, 1 if self.is_padded else 0]

    def at_stride(self, stride: Sequence[int]) -> Self:
        self.stride, self.dims = tuple(stride), len(stride)
        return self


class TracedRelation(StandIn, KernelRelation):
    def __init__(
        self, handle: Tensor, route: str, source: PlacedSet, output: PlacedSet, taps: int
    ) -> None:
        StandIn.__init__(self, handle, route)
        self._input, self._output, self._taps = source, output, taps

    @classmethod
    def of(cls, real: KernelRelation, handle: Tensor) -> Self:
        return cls(handle, "", real._input, real._output, real.n_kernels)

    @classmethod
    def from_sizes(cls, handle: Tensor, route: str, sizes: Sequence[int]) -> Self:
        source = TracedSet(handle, f"{route}._input", *sizes[:2])
        return cls(
            handle, route, source, TracedSet(handle, f"{route}._output", *sizes[2:4]), sizes[4]
        )

    def sizes(self: KernelRelation) -> list[int]:
        return [*TracedSet.sizes(self._input), *TracedSet.sizes(self._output), self.n_kernels]

    @property
    def n_kernels(self) -> int:
        return self._taps

    @property
    def T(self) -> "TracedRelation":
        return TracedRelation(self.handle, f"{self.route}.T", self._output, self._input, self._taps)


class TracedRowMap(StandIn):
    def __init__(self, handle: Tensor, route: str, rows: int, source_rows: int) -> None:
        StandIn.__init__(self, handle, route)
        self.rows, self.source_rows = rows, source_rows

    def sizes(self) -> list[int]:
        return [self.rows, self.source_rows]


KINDS: dict[type, type[StandIn]] = {
    CoordinateManager: TracedManager,
    PlacedSet: TracedSet,
    KernelRelation: TracedRelation,
    _core.RowMap: TracedRowMap,
}


def stand_in_for(topology: Any) -> Any:
    return topology if isinstance(topology, StandIn) else topology._stand_in


class _Maker(dict[Any, StandIn]):
    """Stays empty. Guards need the same stand-in each time, for as long as the real thing lives."""

    made: ClassVar[WeakKeyDictionary[Any, StandIn]] = WeakKeyDictionary()

    @_disable_dynamo
    def __missing__(self, real: Any) -> StandIn:
        with unwatched():
            # A row map lasts for one call, so no guard refers to it.
            if type(real) is _core.RowMap:
                return TracedRowMap.of(real, handle_to(real))
            if real not in self.made:
                # A handle to `real` itself would keep it alive for ever.
                self.made[real] = KINDS[type(real)].of(real, handle_to(copy(real)))
            return self.made[real]


def install() -> None:
    # torch.compile traces a property whose getter is written in Python, but evaluates a built-in
    # getter at each call. This one is built in, so the handle and sizes are inputs of the graph.
    getter = property(_Maker().__getitem__)
    for kind in KINDS:
        kind._stand_in = getter  # type: ignore[attr-defined]
