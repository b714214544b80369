"""The one operator through which a graph makes sets, relations and row maps when it runs."""

import operator
from ast import literal_eval
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from voxlace.torch._compile.handles import follow, handle_to
from voxlace.torch._compile.operators import LIBRARY
from voxlace.torch._compile.stand_ins import KINDS, StandIn, outside_the_graph, stand_in_for
from voxlace.torch._modes import is_transformed

Builder = Callable[..., tuple[Any, Tensor | int]]
"""Gives what it has made, and either a count or an int32 array."""

_BUILDERS: dict[str, Builder] = {}
_TOPOLOGIES = (StandIn, *KINDS)


def builder(function: Builder) -> str:
    """Registers `function`, and stands for it in `build` and `read`."""
    _BUILDERS[function.__name__] = function
    return function.__name__


def build(name: str, *arguments: Any, rows: int | None = None) -> tuple[Tensor, int]:
    """A handle to what the builder makes, and its count: `rows`, or one known only when it runs.

    Each argument is a topology, a tensor or a constant.
    """
    shape = None if rows is None else [rows, 0]
    handle, counted = torch.ops.voxlace.build(
        *_planned(name, arguments), shape, torch.device("cpu")
    )
    return handle, counted.shape[0] if rows is None else rows


def read(name: str, *arguments: Any, shape: Sequence[int], device: torch.device) -> Tensor:
    """The builder's array."""
    array: Tensor = torch.ops.voxlace.build(*_planned(name, arguments), list(shape), device)[1]
    return array


def constant(value: Any) -> Any:
    """`value` with no symbolic number in it: the graph is then kept for these numbers alone."""
    if isinstance(value, (tuple, list)):
        return tuple([constant(item) for item in value])
    if isinstance(value, float):
        return operator.truediv(*value.as_integer_ratio())
    if value is None or isinstance(value, (bool, str)):
        return value
    return operator.index(value)


def _planned(name: str, arguments: Sequence[Any]) -> tuple[str, list[Tensor]]:
    if is_transformed():  # torch.func then runs eagerly, where it has every rule.
        outside_the_graph(int)
    steps, inputs = [], []
    for argument in arguments:
        if isinstance(argument, _TOPOLOGIES):
            topology = stand_in_for(argument)
            steps.append(("topology", topology.route))
            inputs.append(topology.handle)
        elif isinstance(argument, Tensor):
            steps.append(("array", ""))
            inputs.append(argument.detach())
        else:
            steps.append(("constant", constant(argument)))
    return repr((name, tuple(steps))), inputs


_parse = cache(literal_eval)


def _run(plan: str, inputs: list[Tensor], shape: object, device: object) -> tuple[Tensor, Tensor]:
    name, steps = _parse(plan)
    arrays, arguments = iter(inputs), []
    for kind, value in steps:
        if kind == "topology":
            value = follow(next(arrays), value)
        arguments.append(next(arrays) if kind == "array" else value)
    made, array = _BUILDERS[name](*arguments)
    if isinstance(array, int):
        array = torch.empty(array, 0, dtype=torch.int32, device="cpu")
    return handle_to(made), array


def new_count() -> Any:
    """`new_dynamic_size` would break the graph at each new set unless fullgraph=True."""
    count = torch.library.get_ctx()._shape_env.create_unbacked_symint()
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(count)
    return count


def _fake(
    plan: str, inputs: list[Tensor], shape: list[Any] | None, device: torch.device
) -> tuple[Tensor, Tensor]:
    if shape is None:
        shape = [new_count(), 0]
    handle = torch.empty(1, dtype=torch.int64, device="cpu")
    return handle, torch.empty(shape, dtype=torch.int32, device=device)


LIBRARY.define(
    "build(str plan, Tensor[] inputs, SymInt[]? shape, Device device) -> (Tensor, Tensor)"
)
LIBRARY.impl("build", _run, "CompositeExplicitAutograd")
torch.library.register_fake("voxlace::build", _fake, lib=LIBRARY)
