"""Functions with a stated transpose, under all of JAX's transformations."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

import jax
from jax import numpy as jnp

from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.jax import _extend
from voxlace.jax._extend import Tracer
from voxlace.jax._leaves import replaced
from voxlace.jax._linear_call import Body, linear_call
from voxlace.linear._custom import CustomTranspose, FlatFunction
from voxlace.linear._map import Leaves
from voxlace.linear._trees import Tree, map_leaves, spec_of

# A rule may call its own function, so rules within rules are traced beforehand only this deep.
_DEEPEST_RULE = 3
_rule_depth = ContextVar("rule_depth", default=0)
_MOST_OBJECTS_SEARCHED = 10_000


class custom_transpose(CustomTranspose):
    """Decorates `function(res, lin)`, which is linear in `lin`; `def_transpose` gives the rule.

    Call it as `function(out_types, res, lin)`. Where JAX runs it backwards, the rule runs instead.
    The tangent in `lin` is the function applied to it, and a derivative in `res`, or in a value
    that is closed over, goes through the function's body.
    """

    def _flat(self, out_types: Tree, in_types: Tree) -> FlatFunction:
        return super()._flat(map_leaves(_in_jax, out_types), map_leaves(_in_jax, in_types))

    def _zeros(self, spec: Spec, like: Array | None) -> Array:
        return jnp.zeros(*spec)

    def _apply(self, flat: FlatFunction, res: Tree, leaves: Leaves) -> Leaves:
        linear = [
            jnp.zeros(*spec) if leaf is None else jnp.asarray(leaf, spec.dtype)
            for leaf, spec in zip(leaves, flat.inputs.specs, strict=True)
        ]
        if not any(isinstance(leaf, Tracer) for leaf in linear):
            return flat(res, linear)

        res_leaves, res_tree = jax.tree.flatten(res)
        traced = [i for i, leaf in enumerate(res_leaves) if isinstance(leaf, Tracer)]
        fixed = [res_leaves[i] for i in traced]
        untraced = replaced(res_leaves, traced, [None] * len(traced))

        def body(function: FlatFunction) -> Body:
            return lambda fixed, linear: function(
                jax.tree.unflatten(res_tree, replaced(untraced, traced, fixed[: len(traced)])),
                list(linear),
            )

        forward = _hoisted(body(flat), fixed, flat.inputs.specs)
        backward = None
        # The rule is left alone until it is needed, unless its tracers would be gone by then.
        if self.rule is not None and _may_hold_tracers(flat.T, untraced):
            backward = _rule_beforehand(body(flat.T), fixed, flat.outputs.specs)
        return linear_call(
            flat.name, forward, lambda: backward or body(flat.T), fixed, linear, flat.outputs.specs
        )


def _in_jax(leaf: Any) -> Spec:
    shape, dtype = spec_of(leaf)
    return Spec(shape, jax.dtypes.canonicalize_dtype(jnp.dtype(dtype)))


def _hoisted(body: Body, fixed: list[Array], inputs: Sequence[Spec]) -> Body:
    """Traces `body`, and appends to `fixed` the tracers that it closes over."""
    own = len(fixed)
    types = [_extend.result_type(*spec, list(map(jax.typeof, fixed))) for spec in inputs]
    traced = jax.make_jaxpr(body)(list(fixed), types)
    places = [i for i, constant in enumerate(traced.consts) if isinstance(constant, Tracer)]
    fixed += [traced.consts[i] for i in places]
    run = _extend.with_constants(traced, places)
    return lambda fixed, linear: run(fixed[own : own + len(places)], [*fixed[:own], *linear])


def _rule_beforehand(rule: Body, fixed: list[Array], inputs: Sequence[Spec]) -> Body | None:
    """Whatever it raises is kept for when it is needed."""
    if _rule_depth.get() == _DEEPEST_RULE:
        return None
    token = _rule_depth.set(_rule_depth.get() + 1)
    try:
        return _hoisted(rule, fixed, inputs)
    except Exception as error:
        return _raising(error)
    finally:
        _rule_depth.reset(token)


def _raising(error: Exception) -> Callable[..., Any]:
    def body(*_: Any) -> Any:
        raise error

    return body


def _may_hold_tracers(*roots: object) -> bool:
    """Searches closures, containers and attributes, but no globals."""
    seen: set[int] = set()
    pending = list(roots)
    while pending and len(seen) < _MOST_OBJECTS_SEARCHED:
        each = pending.pop()
        if isinstance(each, Tracer):
            return True
        if id(each) in seen or isinstance(each, ModuleType | type | jax.Array):
            continue
        seen.add(id(each))
        if isinstance(each, FunctionType):
            pending += each.__closure__, each.__defaults__, each.__kwdefaults__
        else:
            pending += gc.get_referents(each)
    return bool(pending)
