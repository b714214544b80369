"""The graph that a recording builds: values, each with the node that computes it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NoReturn, TypeAlias

import torch
from torch import Tensor

from voxlace import _core
from voxlace.torch._export.location import Location, Refusal

Kind: TypeAlias = Literal["tensor", "array", "sparse", "integers", "points"]

_serials = count()


@dataclass(eq=False, repr=False)
class Value:
    op: str
    inputs: list[Value]
    attributes: dict[str, Any]
    """Values for JSON, or tensors on the CPU."""
    dtype: torch.dtype
    shape: tuple[Dim, ...]
    kind: Kind = "tensor"
    where: Location = field(default_factory=Location)
    serial: int = field(default_factory=_serials.__next__)

    cells: Value | None = None
    """For a sparse value, the one that made its coordinate set."""
    stride: tuple[int, ...] = ()
    """That of the set, in the value that made it."""
    bounds: list[Dim] = field(default_factory=list)
    """Those that the set was clipped to, the lower ones first."""
    constant: Tensor | None = None
    lent: Tensor | None = None
    """In a live graph, the network's own tensor. Its values are known only in a run."""
    is_number: bool = False
    """Whether it stands for one of Python's, which takes the type of the array beside it."""
    example: int | None = None
    """For an extent, what it is in this run."""
    items_of: Value | None = None
    """For a count of batch items, their set."""
    quotient: tuple[Any, Any] | None = None
    """For features that a layer divides by way of the reciprocal, the two operands."""
    length_of: Value | None = None
    """For the column of each row's Euclidean length, those rows."""
    follows_features: bool = False
    takes_gradient: bool = False
    refusal: Refusal | None = None
    """Why it cannot be computed. That matters only if an output needs it."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def weights(self) -> Tensor | None:
        """The tensor that a layer can take for it."""
        return self.constant if self.lent is None else self.lent

    @property
    def is_features(self) -> bool:
        return self.kind in ("sparse", "array")


Dim: TypeAlias = int | Value
"""An extent. One that depends on the input is a value of the graph."""


@dataclass
class Graph:
    dtype: torch.dtype | None = None
    """That of all features, in a live graph. A model file leaves it to whoever loads it."""
    trains: bool = False
    """Whether it is a live graph that is recorded with gradients enabled."""
    counter: Tensor | None = None
    """The count of batches that the next training norm has added one to."""
    inputs: dict[str, Value] = field(default_factory=dict)
    outputs: dict[str, Value] = field(default_factory=dict)
    checks: list[Value] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    where: Location = field(default_factory=Location)
    """Of the step that is being added."""
    known: dict[Any, Value] = field(default_factory=dict)
    set_ids: _core.CoordinateManager = field(default_factory=_core.CoordinateManager)
    sets: dict[int, Any] = field(default_factory=dict)
    builtins: dict[tuple[int, str], dict[str, Any]] = field(default_factory=dict)
    """The globals of the modules that called one of Python's functions on a recorded number."""

    def nodes(self) -> list[Value]:
        """Those that the outputs and checks need, in the order in which they ran."""
        seen = set(self.inputs.values())
        needed = list(_after_their_inputs([*self.outputs.values(), *self.checks], set(seen)))
        ordered = list(_after_their_inputs(sorted(needed, key=lambda x: x.serial), seen))
        for value in ordered:
            if value.refusal is not None:
                raise value.refusal
        return ordered


current: ContextVar[Graph] = ContextVar("graph")


def node(
    op: str,
    inputs: Sequence[Value],
    dtype: torch.dtype,
    shape: Iterable[Dim | None],
    kind: Kind = "tensor",
    /,
    **attributes: Any,
) -> Value:
    """A step, or an earlier one that is the same. None stands for an extent that it settles."""
    graph = current.get()
    given = {name: value for name, value in attributes.items() if value is not None}
    key = op, *inputs, repr([(k, id(v) if isinstance(v, Tensor) else v) for k, v in given.items()])
    if key not in graph.known:
        dtype = (graph.dtype or dtype) if kind in ("sparse", "array") else dtype
        value = graph.known[key] = Value(op, [*inputs], given, dtype, (), kind, graph.where)
        value.follows_features = op != "size" and any(x.follows_features for x in inputs)
        value.takes_gradient = (graph.trains and dtype.is_floating_point) and (
            any(x.takes_gradient for x in inputs)
            or any(isinstance(x, Tensor) and x.requires_grad for x in given.values())
        )
        value.shape = tuple(
            _extent(value, axis) if dim is None else dim for axis, dim in enumerate(shape)
        )
    return graph.known[key]


def new_set(op: str, inputs: Sequence[Value], stride: Sequence[int], /, **attributes: Any) -> Value:
    cells = node(op, inputs, torch.float32, (None, 1), "sparse", **attributes)
    cells.cells, cells.stride, cells.follows_features = cells, tuple(stride), False
    return cells


def layer(
    op: str, inputs: Sequence[Value], like: Value, channels: Dim, /, **attributes: Any
) -> Value:
    """Features on the rows of `like`."""
    kind: Kind = "array" if like.cells is None else "sparse"
    value = node(op, inputs, inputs[0].dtype, (like.shape[0], channels), kind, **attributes)
    value.cells, value.follows_features = like.cells, True
    return value


def features_of(cells: Value) -> Value:
    """For a node that makes both a set and features. Its sizes do not follow from the latter."""
    return layer("alias", [cells], cells, cells.shape[1])


def refused(refusal: Refusal, dtype: torch.dtype, rank: int) -> Value:
    value = Value("refused", [], {}, dtype, (), refusal=refusal)
    value.shape = tuple(_extent(value, axis) for axis in range(rank))
    return value


def refuse(step: str) -> NoReturn:
    current.get().where.refuse(step)


def require(condition: Value, message: str) -> None:
    """Makes a run fail unless all of `condition` holds."""
    graph = current.get()
    check = node("check", [condition], torch.bool, (), message=f"{message}, {graph.where}")
    if check not in graph.checks:
        graph.checks.append(check)


def _extent(value: Value, axis: int) -> Value:
    extent = node("size", [value], torch.int64, (), axis=axis)
    extent.is_number = True
    return extent


def _after_their_inputs(values: Sequence[Value], seen: set[Value]) -> Iterator[Value]:
    waiting = [(value, False) for value in reversed(values)]
    while waiting:
        value, is_ready = waiting.pop()
        if is_ready:
            yield value
        elif value not in seen:
            seen.add(value)
            waiting += [(value, True), *((x, False) for x in reversed(value.inputs))]
