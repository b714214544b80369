"""A JAX primitive that carries a linear function and its transpose, and swaps them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
from jax import numpy as jnp

from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.jax import _extend
from voxlace.jax._leaves import replaced, specs_of

Body: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]
"""From the fixed arrays and those that it is linear in. It must close over no tracer."""


def linear_call(
    name: str,
    function: Body,
    find_transpose: Callable[[], Body],
    fixed: Sequence[Array],
    linear: Sequence[Array],
    results: Sequence[Spec],
) -> list[Array]:
    """`function(fixed, linear)`. `find_transpose` is called only if JAX transposes it."""
    pair = _Pair(name, function, find_transpose, len(fixed), specs_of(linear), tuple(results))
    return pair.bind(_extend.varying_alike([*fixed, *linear]))


@dataclass(frozen=True, eq=False)
class _Pair:
    name: str
    function: Body
    find_transpose: Callable[[], Body]
    n_fixed: int
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]

    def __repr__(self) -> str:
        return self.name

    def bind(self, leaves: Sequence[Array]) -> list[Array]:
        return list(_PRIMITIVE.bind(*leaves, use=self))

    def results(self, *types: Any) -> list[Any]:
        return [_extend.result_type(*spec, types) for spec in self.outputs]

    def run(self, *leaves: Array) -> list[Array]:
        arrays = [jnp.asarray(leaf) for leaf in leaves]  # Outside jit, some are Python's numbers.
        results = self.function(arrays[: self.n_fixed], arrays[self.n_fixed :])
        return [jnp.asarray(result) for result in results]

    def lowered(self, platform: str | None, *leaves: Array) -> list[Array]:
        return self.run(*leaves)

    def jvp(self, leaves: Sequence[Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
        """The function of the linear tangents, plus its body's derivative in the fixed arrays."""
        n_fixed, given = self.n_fixed, [_extend.unless_zero(tangent) for tangent in tangents]
        terms = []
        if any(tangent is not None for tangent in given[n_fixed:]):
            terms.append(
                self.bind([*leaves[:n_fixed], *_or_zeros(given[n_fixed:], leaves[n_fixed:])])
            )
        if moving := [i for i in range(n_fixed) if given[i] is not None]:

            def body(*values: Array) -> list[Array]:
                return self.run(*replaced(leaves, moving, values))

            terms.append(jax.jvp(body, [leaves[i] for i in moving], [given[i] for i in moving])[1])
        return self.bind(leaves), [sum(rest, first) for first, *rest in zip(*terms, strict=True)]

    def transpose(self, cotangents: Sequence[Any], *leaves: Any) -> list[Array | None]:
        given = [_extend.unless_zero(cotangent) for cotangent in cotangents]
        swapped = replace(
            self,
            function=self.find_transpose(),
            find_transpose=lambda: self.function,
            inputs=self.outputs,
            outputs=self.inputs,
        )
        fixed = swapped._known(leaves[: self.n_fixed])
        grads = swapped.bind(_extend.varying_alike([*fixed, *_or_zeros(given, self.outputs)]))
        wanted = map(_extend.is_transposed, leaves[self.n_fixed :])
        return [None] * self.n_fixed + [
            grad if is_wanted else None for grad, is_wanted in zip(grads, wanted, strict=True)
        ]

    def batch(self, leaves: Sequence[Array], axes: Sequence[int | None]) -> tuple[Any, Any]:
        """Every linear array gets the batch axis, so that JAX sums over it in a transpose."""
        pairs = list(zip(leaves, axes, strict=True))
        size = next(leaf.shape[axis] for leaf, axis in pairs if axis is not None)
        linear = [
            jnp.broadcast_to(leaf, (size, *leaf.shape))
            if axis is None
            else jnp.moveaxis(leaf, axis, 0)
            for leaf, axis in pairs[self.n_fixed :]
        ]

        def mapped(body: Body) -> Body:
            over_items = jax.vmap(body, (list(axes[: self.n_fixed]), 0), axis_size=size)
            return lambda fixed, linear: over_items(list(fixed), list(linear))

        outputs = [Spec((size, *shape), dtype) for shape, dtype in self.outputs]
        results = linear_call(
            self.name,
            mapped(self.function),
            lambda: mapped(self.find_transpose()),
            leaves[: self.n_fixed],
            linear,
            outputs,
        )
        return results, [0] * len(results)

    def _known(self, fixed: Sequence[Any]) -> list[Array]:
        """A fixed array that is being transposed too has no value, and gets no cotangent."""
        unknown = [i for i, leaf in enumerate(fixed) if _extend.is_transposed(leaf)]
        if not unknown:
            return list(fixed)
        blanks = _or_zeros([None] * len(unknown), [fixed[i].aval for i in unknown])
        values = replaced(fixed, unknown, blanks)
        linear = _or_zeros([None] * len(self.inputs), self.inputs)
        if _extend.inputs_read(jax.make_jaxpr(self.function)(values, linear)).intersection(unknown):
            raise ValueError(
                f"[{self.name}] its transpose reads `res`, so it cannot be transposed in `res` too"
            )
        return values


def _or_zeros(arrays: Sequence[Array | None], likes: Sequence[Any]) -> list[Array]:
    return [
        jnp.zeros(like.shape, like.dtype) if array is None else array
        for array, like in zip(arrays, likes, strict=True)
    ]


_PRIMITIVE = _extend.define_primitive("voxlace_linear_call", _Pair)
