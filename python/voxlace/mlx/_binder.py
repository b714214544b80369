"""Every primitive of the table as one of MLX's custom functions."""

import re
from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from voxlace._primitives import Primitive
from voxlace._types import Array


def bind(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    """MLX does not say which gradients it wants, so each floating-point operand gets one."""
    operands = arguments[1 : 1 + len(primitive.operands)]
    needs = tuple(isinstance(x, mx.array) and mx.issubdtype(x.dtype, mx.inexact) for x in operands)

    def in_place(values: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        given = iter(values)
        return tuple(next(given) if need else x for need, x in zip(needs, others, strict=True))

    def with_inputs(inputs: Sequence[Array]) -> tuple[Any, ...]:
        return arguments[0], *in_place(inputs, operands), *arguments[1 + len(operands) :]

    def expanded(*inputs: Array) -> Array:
        return primitive.expand(*with_inputs(inputs))

    results = primitive.compute(*arguments)
    first, *others = results if primitive.results > 1 else [results]

    def vjp(inputs: list[Array], grad: Array, out: Array) -> list[Array]:
        if expanded(*inputs) is not None:
            return list(mx.vjp(expanded, inputs, [grad])[1])
        # MLX's gradients are the conjugates of those that the rules give.
        result = (out, *others) if others else out
        grads = primitive.vjp(needs, _conjugate(grad), result, *with_inputs(inputs))
        return [_conjugate(each) for each, need in zip(grads, needs, strict=True) if need]

    def jvp(inputs: list[Array], tangents: list[Array | None]) -> Array:
        if expanded(*inputs) is not None:
            pairs = zip(inputs, tangents, strict=True)
            return mx.jvp(
                expanded, inputs, [mx.zeros_like(x) if t is None else t for x, t in pairs]
            )[1][0]
        out = attach(inputs)
        of_operands = in_place(tangents, [None] * len(operands))
        return primitive.jvp(of_operands, (out, *others) if others else out, *with_inputs(inputs))

    def attach(inputs: list[Array]) -> Array:
        function: Any = mx.custom_function(lambda _: first)
        function.vjp(vjp)
        function.jvp(jvp)
        return function(inputs)

    if not any(needs):
        return results
    out = attach([x for x, need in zip(operands, needs, strict=True) if need])
    return (out, *others) if others else out


def barring_gradient(result: Array, sources: Sequence[Array], message: str) -> Array:
    """MLX runs the rules only if something that it differentiates is among the inputs."""
    inputs = [x for x in sources if isinstance(x, mx.array) and mx.issubdtype(x.dtype, mx.inexact)]
    if not inputs or not mx.issubdtype(result.dtype, mx.inexact):
        return result

    def refuse(*_: Any) -> Any:
        raise RuntimeError(re.sub("detach (them|it)\\b", "use mx.stop_gradient", message))

    # A factor of its own leaves `result` its derivatives in other arrays.
    function: Any = mx.custom_function(lambda _: mx.ones((), result.dtype))
    function.vjp(refuse)
    function.jvp(refuse)
    one = function(inputs)
    mx.eval(one)  # Outside a transformation, this lets go of the inputs.
    return result * one


def _conjugate(array: Array) -> Array:
    return mx.conjugate(array) if array.dtype == mx.complex64 else array
