"""Each primitive as `torch.ops.voxlace.NAME(handle, route, sizes, *operands, *options)`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from voxlace._primitives import TABLE, Primitive, Spec
from voxlace._primitives.base import Relation
from voxlace.torch._autograd import rules
from voxlace.torch._compile.handles import follow
from voxlace.torch._compile.stand_ins import KINDS, TracedRelation, stand_in_for
from voxlace.torch._operands import as_dtype

LIBRARY = torch.library.Library("voxlace", "FRAGMENT")
_TYPES: dict[Any, str] = {bool: "bool", int: "SymInt", float: "float", str: "str"}
_SCHEMA_TYPES = {**_TYPES, **{kind | None: f"{name}?" for kind, name in _TYPES.items()}}
_LEADING = 3

_STAND_INS = KINDS | {Relation: TracedRelation}


def operator_arguments(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of a primitive, as its operator takes them."""
    if arguments[0] is None:
        return None, "", [], *arguments[1:]
    topology = stand_in_for(arguments[0])
    return topology.handle, topology.route, topology.sizes(), *arguments[1:]


def call_operator(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    if torch.is_grad_enabled() and (expanded := primitive.expand(*arguments)) is not None:
        return expanded
    return _call(primitive, *arguments)


def _call(primitive: Primitive, *arguments: Any) -> Any:
    return getattr(torch.ops.voxlace, primitive.name)(*operator_arguments(arguments))


def _schema(primitive: Primitive) -> str:
    arguments = [
        "Tensor? handle, str route, SymInt[] sizes",
        *(f"Tensor? {name}" for name in primitive.operands),
        *(f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in primitive.options.items()),
    ]
    results = ", ".join(["Tensor"] * primitive.results)
    return f"{primitive.name}({', '.join(arguments)}) -> ({results})"


def _register(primitive: Primitive) -> None:
    def on_stand_in(handle: Tensor | None, route: str, sizes: list[int], *rest: Any) -> list[Any]:
        if primitive.topology is None or handle is None:
            return [None, *rest]
        return [_STAND_INS[primitive.topology].from_sizes(handle, route, sizes), *rest]

    def compute(handle: Tensor | None, route: str, sizes: list[int], *rest: Any) -> Any:
        if forward_ad._current_level >= 0:  # PyTorch would take the tangent for zero.
            raise NotImplementedError(f"[{primitive.name}] has no forward mode in a graph")
        return primitive.compute(None if handle is None else follow(handle, route), *rest)

    def fake(*inputs: Any) -> Any:
        def empty(spec: Spec) -> Tensor:
            return inputs[_LEADING].new_empty(spec.shape, dtype=as_dtype(spec.dtype))  # type: ignore[no-any-return]

        specs = primitive.result(*on_stand_in(*inputs))
        return empty(specs) if primitive.results == 1 else tuple(map(empty, specs))

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        arguments = on_stand_in(*inputs)
        if any(ctx.needs_input_grad[_LEADING:]) and primitive.expand(*arguments) is not None:
            raise NotImplementedError(f"[{primitive.name}] leaves this gradient to other operators")
        ctx.save_for_backward(*rules.remember(ctx, primitive, arguments, output))

    def backward(ctx: Any, grad: Tensor, *_: Any) -> Any:
        return rules.gradients(ctx, grad, leading=_LEADING)

    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> Any:
        of_operands = axes[_LEADING:][: len(primitive.operands)]
        return rules.mapped(
            primitive, info.batch_size, of_operands, on_stand_in(*inputs), partial(_call, primitive)
        )

    name = f"voxlace::{primitive.name}"
    LIBRARY.define(_schema(primitive), tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(primitive.name, compute, "CompositeExplicitAutograd")
    torch.library.register_fake(name, fake, lib=LIBRARY)
    torch.library.register_autograd(name, backward, setup_context=setup_context, lib=LIBRARY)
    if hasattr(torch.library, "register_vmap"):  # From PyTorch 2.5.
        torch.library.register_vmap(name, vmap, lib=LIBRARY)


def has_operator(primitive: Primitive) -> bool:
    return primitive.name in _NAMES


_NAMES = {
    name for name, each in TABLE.items() if each.topology is None or each.topology in _STAND_INS
}
for _name in sorted(_NAMES):
    _register(TABLE[_name])
