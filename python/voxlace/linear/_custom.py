"""Functions with a stated transpose: the trees and the checks that every framework shares."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.linear._map import Leaves, LinearMap
from voxlace.linear._trees import Tree, Types, first_array, leaves_of, shown, zeros

_Rule = TypeVar("_Rule", bound=Callable[..., Tree])


class CustomTranspose:
    """Decorates `function(res, lin)`, which is linear in `lin`, whatever it does with `res`.

    Both, and the result, are trees of arrays. The rule that `def_transpose` is given runs wherever
    the function must run backwards. It is believed: see `check_transpose`.
    """

    def __init__(self, function: Callable[[Tree, Tree], Tree]) -> None:
        if not callable(function):
            raise TypeError(f"[custom_transpose] needs a function, but got {shown(function)}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.rule: Callable[..., Tree] | None = None

    def def_transpose(self, rule: _Rule) -> _Rule:
        """Decorates `rule(res, cotangent)`, whose result is like `lin`, or a prefix of it.

        One value there stands for a whole subtree, and None or 0 for zeros.
        """
        if not callable(rule):
            raise TypeError(f"[def_transpose] needs a function, but got {shown(rule)}")
        self.rule = rule
        return rule

    def __call__(self, out_types: Tree, res: Tree, lin: Tree) -> Tree:
        """Runs the function. `out_types` is a tree of things with a `shape` and a `dtype`."""
        flat = self._flat(out_types, lin)
        return flat.outputs.unflatten(self._apply(flat, res, leaves_of(lin)))

    def bind(self, out_types: Tree, res: Tree, in_types: Tree) -> LinearMap:
        """The function of `lin` alone."""
        like = first_array(in_types, out_types, res)

        def as_map(flat: FlatFunction) -> LinearMap:
            apply = functools.partial(self._apply, flat, res)
            return LinearMap(
                flat.name, flat.inputs, flat.outputs, apply, lambda: as_map(flat.T), like
            )

        return as_map(self._flat(out_types, in_types))

    # What a framework overrides.

    def _flat(self, out_types: Tree, in_types: Tree) -> FlatFunction:
        return FlatFunction(self, Types(in_types), Types(out_types))

    def _apply(self, flat: FlatFunction, res: Tree, leaves: Leaves) -> Leaves:
        return flat(res, leaves)

    def _zeros(self, spec: Spec, like: Array | None) -> Array:
        return zeros(spec, like)


@dataclass(frozen=True)
class FlatFunction:
    """A function or its rule at fixed types, from a list of leaves to another."""

    owner: CustomTranspose
    inputs: Types
    outputs: Types
    is_rule: bool = False

    @property
    def name(self) -> str:
        return str(getattr(self._body, "__name__", self._body))

    @property
    def T(self) -> FlatFunction:
        if self.owner.rule is None:
            raise ValueError(
                f"[{self.name}] has no rule for its transpose; give one with def_transpose"
            )
        return FlatFunction(self.owner, self.outputs, self.inputs, not self.is_rule)

    def __call__(self, res: Tree, leaves: Leaves) -> Leaves:
        """A leaf that is None arrives as zeros."""
        lin = self.inputs.unflatten(self._filled(leaves, self.inputs, res))
        body = self._body
        if isinstance(body, CustomTranspose):
            result = body(self.outputs.tree, res, lin)
        else:
            result = body(res, lin)
        outputs = self.outputs.flatten(result, nones=self.is_rule, prefix=self.is_rule)
        if outputs is None:
            wanted = "lin's structure, or a prefix of it" if self.is_rule else "out_types"
            raise TypeError(
                f"[{self.name}] returned {shown(result)}, but must match {wanted}: {self.outputs}"
            )
        return self._filled(outputs, self.outputs, (leaves, res))

    @property
    def _body(self) -> Callable[..., Tree]:
        return self.owner.rule if self.is_rule and self.owner.rule else self.owner.function

    def _filled(self, leaves: Leaves, types: Types, others: Tree) -> Leaves:
        return [
            self.owner._zeros(spec, first_array(leaves, others)) if leaf is None else leaf
            for leaf, spec in zip(leaves, types.specs, strict=True)
        ]
