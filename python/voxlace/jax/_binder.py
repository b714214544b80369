"""Every primitive of the table as one of JAX's, which XLA runs as a named call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._primitives import Primitive, Spec
from voxlace._primitives.batch_items import OverItems
from voxlace._sets import PlacedSet
from voxlace._types import Array
from voxlace.jax import _extend, _faults, _topologies
from voxlace.jax._ffi import Call, Operand, as_array
from voxlace.jax._leaves import replaced, specs_of
from voxlace.jax._linear_call import Body, linear_call
from voxlace.jax._sets import SetArrays, is_on_host, set_of


def bind(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    count = primitive.end_of_operands
    topology, faults = _topologies.to_arrays(arguments[0])
    operands: list[Array] = [
        None if operand is None else as_array(operand, name)
        for name, operand in zip(primitive.operands, arguments[1:count], strict=True)
    ]
    _call(primitive, topology, operands, arguments[count:], None).rehearse()
    if primitive.name == "zero_padding":  # XLA can fuse this one.
        return _faults.spoil(jnp.where(topology.cells[:, :1] >= 0, operands[0], 0), faults)
    if isinstance(primitive, OverItems):
        faults = _faults.first(faults, _later_items(primitive, topology, arguments))

    leaves, tree = jax.tree.flatten((topology, operands))
    options = tuple(map(_static, primitive.options, arguments[count:]))
    use = _Use(primitive, tree, options, getattr(topology, "platform", None), _allows_tf32())
    first, *others = use.bind(_extend.varying_alike(leaves))
    first = _faults.spoil(first, faults)
    return (first, *others) if others else first


def _later_items(
    primitive: OverItems, arrays: SetArrays, arguments: tuple[Any, ...]
) -> Array | None:
    """Raises for cells that are at hand on the host, and else gives the fault."""
    items, cells = primitive.items(*arguments), arrays.cells
    if not is_on_host(cells):
        where = next((x for x in ("broadcast", "group_norm") if x in primitive.name), "global_pool")
        faults = _faults.of_later_items(cells, items, where)
        set_of(arguments[0]).note(faults)
        return faults
    cells = np.asarray(cells)
    if (cells[:, 0] >= items).any():
        count = np.array([(cells[:, 0] >= 0).sum()], np.int32)
        on_host = PlacedSet(*_core.CoordinateSet.make(cells, arrays.stride, count, True))
        blanks = [
            np.zeros(each.shape, "float32") for each in arguments[1 : primitive.end_of_operands]
        ]
        primitive.compute(on_host, *blanks, *arguments[primitive.end_of_operands :])
    return None


def _allows_tf32() -> bool:
    """Only if `jax.default_matmul_precision` asks for it, though JAX's own default is TF32."""
    precision = jax.default_matmul_precision.value
    return precision in ("tensorfloat32", "high", "TF32_TF32_F32", "bfloat16", "default")


def _static(name: str, option: Any) -> Any:
    """An option that can be hashed. Without x64, a type is narrowed as JAX would."""
    if name.endswith("dtype") and option is not None:
        return str(jax.dtypes.canonicalize_dtype(jnp.dtype(option)))
    return option.item() if hasattr(option, "item") else option


def _call(
    primitive: Primitive,
    topology: Any,
    operands: Sequence[Array | None],
    options: Sequence[Any],
    platform: str | None,
) -> Call:
    arrays = (
        None if operand is None else Operand(operand)
        for name, operand in zip(primitive.operands, operands, strict=True)
        if not name.startswith("back_")  # A pattern's transpose, which only the rules read.
    )
    pattern = _topologies.for_call(topology, primitive, platform)
    return Call(primitive.name, pattern, *arrays, *options)


@dataclass(frozen=True)
class _Use:
    """All that is static in one use of a primitive, and the rules that JAX asks of it.

    JAX's operands, the leaves, are the topology's arrays and then the operands that are not None.
    """

    primitive: Primitive
    tree: Any
    options: tuple[Any, ...]
    built_on: str | None
    """The platform whose layout a relation has, if that is known."""
    allows_tf32: bool

    def __repr__(self) -> str:
        return repr(self.options)

    def bind(self, leaves: Sequence[Array]) -> list[Array]:
        return list(_jax_primitive(self.primitive.name).bind(*leaves, use=self))

    def operands(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self.tree.unflatten(leaves)[1])

    def arguments(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        topology, operands = self.tree.unflatten(leaves)
        return _topologies.for_rules(topology), *operands, *self.options

    def listed(self, results: Any) -> list[Any]:
        return list(results) if self.primitive.results > 1 else [results]

    def specs(self, leaves: Sequence[Any]) -> list[Spec]:
        return self.listed(self.primitive.result(*self.arguments(leaves)))

    def results(self, *types: Any) -> list[Any]:
        return [_extend.result_type(*spec, types) for spec in self.specs(types)]

    def run(self, *leaves: Array) -> list[Array]:
        with jax.disable_jit(False):
            results: list[Array] = _compiled(self, *leaves)
        return results

    def lowered(self, platform: str | None, *leaves: Array) -> list[Array]:
        if self.built_on is not None and (self.built_on == "cpu") != (platform == "cpu"):
            raise ValueError(
                f"[{self.primitive.name}] the relation is on {self.built_on}, but the call runs on "
                f"{platform}; move all of its arguments to one device"
            )
        topology, operands = self.tree.unflatten(leaves)
        call = _call(self.primitive, topology, operands, self.options, platform)
        return call.run(*self.specs(leaves), allows_tf32=self.allows_tf32)

    def jvp(self, leaves: Sequence[Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
        tangents = [_extend.unless_zero(tangent) for tangent in tangents]
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
        if self._expands(leaves):

            def expanded(*values: Array) -> Array:
                return self.primitive.expand(*self.arguments(replaced(leaves, moving, values)))

            first, tangent = jax.jvp(
                expanded, [leaves[i] for i in moving], [tangents[i] for i in moving]
            )
            return [first], [tangent]
        first, *others = self.bind(leaves)
        of_operands = self.operands(tangents)
        if others:
            tangent = self._selected(of_operands[0], leaves, (first, *others))
        else:
            tangent = self.primitive.jvp(of_operands, first, *self.arguments(leaves))
        return [first, *others], [tangent, *map(_extend.zero_tangent, others)]

    def transpose(self, cotangents: Sequence[Any], *leaves: Any) -> list[Array | None]:
        wanted = [_extend.is_transposed(leaf) for leaf in leaves]
        known = [
            leaf.aval if is_wanted else leaf for leaf, is_wanted in zip(leaves, wanted, strict=True)
        ]
        needs = tuple(bool(flag) for flag in self.operands(wanted))
        names = {name for name, flag in zip(self.primitive.operands, needs, strict=True) if flag}
        is_product = len(names.intersection(self.primitive.reads)) > 1
        if is_product or not names.issubset(self.primitive.linear) or self._expands(known):
            raise ValueError(
                f"[{self.primitive.name}] is not linear in {' and '.join(sorted(names))}"
            )
        if (grad := _extend.unless_zero(cotangents[0])) is None:
            return [None] * len(leaves)
        grads = self.primitive.vjp(needs, grad, None, *self.arguments(known))
        places = self.operands(range(len(leaves)))
        by_place = dict(zip(places, grads, strict=True))
        return [by_place[i] if is_wanted else None for i, is_wanted in enumerate(wanted)]

    def batch(self, leaves: Sequence[Array], axes: Sequence[int | None]) -> tuple[Any, Any]:
        mapped = [i for i, axis in enumerate(axes) if axis is not None]
        stacks = [jnp.moveaxis(leaves[i], axes[i] or 0, 0) for i in mapped]
        flags = tuple(bool(flag) for flag in self.operands([axis is not None for axis in axes]))
        results = None
        if sum(flags) == len(mapped) and len(stacks[0]):  # The items share their topology.
            arguments = self.arguments(replaced(leaves, mapped, stacks))
            results = self.primitive.batch(len(stacks[0]), flags, *arguments)
        if results is None:
            listed = jax.lax.map(lambda items: self.bind(replaced(leaves, mapped, items)), stacks)
        else:
            listed = self.listed(results)
        return listed, [0] * len(listed)

    def _expands(self, leaves: Sequence[Any]) -> bool:
        if not self.primitive.may_expand:
            return False
        types = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
        return (
            jax.eval_shape(lambda x: self.primitive.expand(*self.arguments(x)), types) is not None
        )

    def _selected(self, tangent: Array, leaves: Sequence[Array], results: Sequence[Array]) -> Array:
        """The tangent of a selection. JAX's own transpose of it would add with atomics on a GPU."""
        *pattern, feats = leaves
        unread = jax.ShapeDtypeStruct(feats.shape, feats.dtype)

        def body(rule: Callable[..., Array]) -> Body:
            return lambda fixed, linear: [
                rule(linear[0], (None, fixed[-1]), *self.arguments([*fixed[:-1], unread]))
            ]

        forward = body(lambda tangent, *rest: self.primitive.jvp((tangent,), *rest))
        backward = body(lambda grad, *rest: self.primitive.vjp((True,), grad, *rest)[0])
        fixed, name = [*pattern, results[1]], self.primitive.name
        return linear_call(
            name, forward, lambda: backward, fixed, [tangent], specs_of(results[:1])
        )[0]


@partial(jax.jit, static_argnums=0)
def _compiled(use: _Use, *leaves: Array) -> list[Array]:
    return use.bind(leaves)


@cache
def _jax_primitive(name: str) -> Any:
    return _extend.define_primitive(f"voxlace_{name}", _Use)
