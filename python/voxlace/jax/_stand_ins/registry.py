"""Which function stands in for which."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import numpy as jnp

from voxlace._gate import is_traced
from voxlace._types import Array
from voxlace.jax._extend import Tracer
from voxlace.jax._relations import Relation
from voxlace.jax._sets import holds_tracers

F = TypeVar("F", bound=Callable[..., Any])

_STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {}


def call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Topology has no derivative, so outside jit a tracer of `grad` still has its values."""
    arguments = map_arrays(_without_derivative, arguments)
    if not is_traced(arguments):
        return function(*arguments)
    if function in _STAND_INS:
        return _STAND_INS[function](*arguments)
    if holds_tracers(arguments):
        raise TypeError(
            f"[{function.__name__}] needs concrete arrays; call it outside jit, vmap and scan"
        )
    return function(*(x.in_cpp() if isinstance(x, Relation) else x for x in arguments))


def stands_in_for(function: Callable[..., Any]) -> Callable[[F], F]:
    def register(stand_in: F) -> F:
        _STAND_INS[function] = stand_in
        return stand_in

    return register


def _without_derivative(array: Array) -> Array:
    is_differentiable = isinstance(array, Tracer) and jnp.issubdtype(array.dtype, jnp.inexact)
    return jax.lax.stop_gradient(array) if is_differentiable else array


def map_arrays(function: Callable[[Array], Array], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map_arrays(function, item) for item in value)
    if isinstance(value, tuple):
        return type(value)(*map_arrays(function, tuple(value)))
    return function(value) if isinstance(value, jax.Array) else value
