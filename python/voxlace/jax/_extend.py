"""The names that JAX may move between releases, in one place."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import numpy as jnp
from jax.core import ShapedArray, Tracer, eval_context, eval_jaxpr
from jax.extend.core import Primitive, set_current_trace, take_current_trace
from jax.interpreters import ad, batching, mlir

from voxlace._types import Array
from voxlace.jax._leaves import replaced

__all__ = ["Tracer"]

# A jaxpr with its constants. JAX 0.12 has merged this class with `Jaxpr`.
ClosedJaxpr = Any


def outside_any_trace() -> Any:
    """A context in which operations on concrete arrays run at once."""
    return eval_context()


def current_trace() -> Any:
    with take_current_trace() as trace:
        return trace


def share_a_trace(a: Any, b: Any) -> bool:
    return isinstance(a, Tracer) and isinstance(b, Tracer) and a._trace is b._trace


def within(trace: Any) -> Any:
    """A context in which operations join `trace`, the current one or one around it."""
    return set_current_trace(trace)


def zero_tangent(primal: Array) -> Any:
    return ad.Zero(jax.typeof(primal).to_tangent_aval())


def unless_zero(tangent: Any) -> Array | None:
    return None if type(tangent) is ad.Zero else tangent


def is_transposed(operand: Any) -> bool:
    """Whether a transposition wants this operand's cotangent. It then has only an `aval`."""
    return bool(ad.is_undefined_primal(operand))


def inputs_read(traced: ClosedJaxpr) -> set[int]:
    jaxpr = traced.jaxpr
    read = {id(name) for step in jaxpr.eqns for name in step.invars} | set(map(id, jaxpr.outvars))
    return {i for i, name in enumerate(jaxpr.invars) if id(name) in read}


def with_constants(traced: ClosedJaxpr, places: Sequence[int]) -> Callable[..., list[Array]]:
    """`traced` as a function of the constants at `places`, which it lets go of, and its inputs."""
    jaxpr, kept = traced.jaxpr, replaced(traced.consts, places, [None] * len(places))
    return lambda values, inputs: list(eval_jaxpr(jaxpr, replaced(kept, places, values), *inputs))


def _varying_axes(types: Sequence[Any]) -> frozenset[Any]:
    """The axes of a `shard_map` along which any of them varies."""
    return frozenset().union(*(each.manual_axis_type.varying for each in types))


def varying_alike(arrays: Sequence[Array]) -> list[Array]:
    """In a `shard_map`, a primitive's operands all vary along the same axes."""
    types = [jax.typeof(array) for array in arrays]
    if not (axes := _varying_axes(types)):
        return list(arrays)
    missing = [tuple(axes - each.manual_axis_type.varying) for each in types]
    return [jax.lax.pcast(x, names, to="varying") for x, names in zip(arrays, missing, strict=True)]


def result_type(shape: Sequence[int], dtype: Any, operand_types: Sequence[Any]) -> Any:
    """Without x64, 64-bit types are narrowed."""
    dtype = jax.dtypes.canonicalize_dtype(jnp.dtype(dtype))
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    axes = jax.sharding.ManualAxisType(varying=_varying_axes(operand_types))
    return ShapedArray(tuple(shape), dtype, sharding=sharding, manual_axis_type=axes)


def define_primitive(name: str, rules: Any) -> Any:
    """A primitive with several results, and one parameter, `use`, of the class `rules`.

    That has the methods `results`, `run`, `lowered` (which is traced for a platform), `jvp`,
    `transpose` and `batch`.
    """

    def rule(method: Callable[..., Any], *first: Any) -> Callable[..., Any]:
        return lambda *arguments, use: method(use, *first, *arguments)

    primitive: Any = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(rule(rules.results))
    primitive.def_impl(rule(rules.run))
    for platform in ("cpu", "cuda", None):
        lowering = mlir.lower_fun(rule(rules.lowered, platform))
        mlir.register_lowering(primitive, lowering, platform=platform)
    ad.primitive_jvps[primitive] = rule(rules.jvp)
    ad.primitive_transposes[primitive] = rule(rules.transpose)
    batching.primitive_batchers[primitive] = rule(rules.batch)
    return primitive
