"""LinearMap and its arithmetic."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from voxlace._types import Array
from voxlace.linear._scipy import apply_to_vector, linear_operator
from voxlace.linear._trees import Tree, Types, first_array, shown, zeros

Leaves = list[Array]


@dataclass(frozen=True, eq=False, repr=False)
class LinearMap:
    """A linear function between trees of arrays, which knows its transpose.

    `as_map`, `custom_transpose(...).bind` and the other functions of `voxlace.linear` make these.
    They combine with `@`, `+`, `-` and a number's `*`. A call carries gradients as its parts do.
    """

    _name: str
    _inputs: Types
    _outputs: Types
    _apply: Callable[[Leaves], Leaves]
    _transposed: Callable[[], LinearMap]
    _like: Array | None = None
    """An array of the framework and on the device that it runs in, if any is known."""
    _refit: Callable[[Types], LinearMap | None] | None = None
    """For a map that acts on any number of columns: itself, as near as it gets to these inputs."""

    __array_ufunc__ = None  # NumPy then leaves `np.float64(2) * map` to us.

    @property
    def in_types(self) -> Tree:
        """A tree of `Spec`. A map that takes any number of columns names its default here."""
        return self._inputs.tree

    @property
    def out_types(self) -> Tree:
        return self._outputs.tree

    @cached_property
    def T(self) -> LinearMap:
        """Does not conjugate."""
        return self._transposed()

    def __call__(self, x: Tree) -> Tree:
        """None, in the place of a part of `x`, stands for zeros."""
        leaves = self._inputs.flatten(x, nones=True)
        if leaves is None:
            fitted = self._taking(Types(x))
            if fitted is None:
                raise TypeError(f"[{self._name}] takes {self._inputs}, but got {shown(x)}")
            return fitted(x)
        for place, leaf in enumerate(leaves):
            if leaf is None:
                leaves[place] = zeros(self._inputs.specs[place], first_array(leaves, self._like))
        return self._outputs.unflatten(self._apply(leaves))

    def __matmul__(self, other: LinearMap | Tree) -> LinearMap | Tree:
        """This map after another, or applied to a tree."""
        if not isinstance(other, LinearMap):
            return self(other)
        composed = _composed(self, other) or _composed(self, other._giving(self._inputs))
        if composed is None:
            raise TypeError(
                f"[@] {self._name} takes {self._inputs}, but {other._name} gives {other._outputs}"
            )
        return composed

    def __add__(self, other: LinearMap) -> LinearMap:
        if not isinstance(other, LinearMap):
            return NotImplemented
        added = _added(self, other, self._inputs) or _added(self, other, other._inputs)
        if added is None:
            raise TypeError(f"[+] needs maps of the same types, but got {self} and {other}")
        return added

    def __mul__(self, factor: complex) -> LinearMap:
        if not isinstance(factor, numbers.Complex):
            return NotImplemented
        # Python's own numbers leave the type of an array as it is.
        number = float(factor.real) if factor.imag == 0 else complex(factor)
        if number.imag and not all("complex" in spec.dtype for spec in self._outputs.specs):
            raise TypeError(f"[*] a complex factor needs complex outputs, not {self._outputs}")
        return _scaling(self._outputs, number) @ self

    __rmul__ = __mul__

    def __neg__(self) -> LinearMap:
        return self * -1

    def __sub__(self, other: LinearMap) -> LinearMap:
        return self + -other if isinstance(other, LinearMap) else NotImplemented

    def __repr__(self) -> str:
        return f"LinearMap({self._name}: {self._inputs} -> {self._outputs})"

    def to_scipy(self) -> Any:
        """A `scipy.sparse.linalg.LinearOperator` on the leaves, raveled and joined in order."""
        return linear_operator(
            self._inputs, self._outputs, self._on_vector, lambda y: self.T._on_vector(y)
        )

    def _on_vector(self, vector: Array) -> Array:
        return apply_to_vector(self._apply, self._inputs, self._like, vector)

    def _taking(self, inputs: Types) -> LinearMap | None:
        if inputs == self._inputs:
            return self
        fitted = self._refit(inputs) if self._refit else None
        return fitted if fitted and fitted._inputs == inputs else None

    def _giving(self, outputs: Types) -> LinearMap | None:
        if outputs == self._outputs:
            return self
        with suppress(ValueError):  # It has no transpose.
            if fitted := self.T._taking(outputs):
                return fitted.T
        return None


def identity(types: Tree) -> LinearMap:
    """On a tree of anything with a `shape` and a `dtype`."""
    same = Types(types)
    return LinearMap(
        "identity",
        same,
        same,
        list,
        lambda: identity(types),
        first_array(types),
        lambda inputs: identity(inputs.tree),
    )


def _scaling(types: Types, factor: complex) -> LinearMap:
    return LinearMap(
        str(factor),
        types,
        types,
        lambda leaves: [leaf * factor for leaf in leaves],
        lambda: _scaling(types, factor),
        None,
        lambda inputs: _scaling(inputs, factor),
    )


def _composed(outer: LinearMap, inner: LinearMap | None) -> LinearMap | None:
    if inner is None or (fitted := outer._taking(inner._outputs)) is None:
        return None
    return LinearMap(
        f"{outer._name} @ {inner._name}",
        inner._inputs,
        fitted._outputs,
        lambda leaves: fitted._apply(inner._apply(leaves)),
        lambda: inner.T @ fitted.T,
        first_array(inner._like, outer._like),
        lambda inputs: _composed(outer, inner._taking(inputs)),
    )


def _added(first: LinearMap, second: LinearMap, inputs: Types) -> LinearMap | None:
    a, b = first._taking(inputs), second._taking(inputs)
    if a is None or b is None or a._outputs != b._outputs:
        return None
    return LinearMap(
        f"({a._name} + {b._name})",
        inputs,
        a._outputs,
        lambda leaves: [x + y for x, y in zip(a._apply(leaves), b._apply(leaves), strict=True)],
        lambda: a.T + b.T,
        first_array(a._like, b._like),
        lambda other: _added(a, b, other),
    )
