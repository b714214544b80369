"""Trees: tuples, lists and dicts, nested at will. None is a tree without leaves."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from voxlace._adapters import adapter_of
from voxlace._primitives import Spec
from voxlace._primitives.sparse_products import promoted
from voxlace._types import Array, dtype_name

Tree: TypeAlias = Any

_NUMBER = (int, float, complex)
_NODE = (tuple, list, dict)


def _children(tree: Tree) -> list[Tree] | None:
    """None for a leaf."""
    if type(tree) is Spec or not isinstance(tree, _NODE):
        return [] if tree is None else None
    if isinstance(tree, dict):
        return [tree[key] for key in sorted(tree)]
    return None if _is_typed(tree) else list(tree)


def _is_typed(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _is_same_node(first: Tree, second: Tree) -> bool:
    if first is None:
        return second is None
    if isinstance(first, dict):
        return isinstance(second, dict) and first.keys() == second.keys()
    kind = list if isinstance(first, list) else tuple
    return isinstance(second, kind) and len(first) == len(second)


def leaves_of(tree: Tree) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for child in children for leaf in leaves_of(child)]


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Visits the leaves in the order of `leaves_of`."""
    children = _children(tree)
    if children is None:
        return function(tree)
    mapped = [map_leaves(function, child) for child in children]
    if isinstance(tree, dict):
        by_key = dict(zip(sorted(tree), mapped, strict=True))
        return {key: by_key[key] for key in tree}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(mapped)
    return None if tree is None else mapped


def with_leaves(tree: Tree, leaves: Iterable[Any]) -> Tree:
    remaining = iter(leaves)
    if type(tree) is Spec:
        return next(remaining)
    if type(tree) is list:
        return [with_leaves(child, remaining) for child in tree]
    return map_leaves(lambda _: next(remaining), tree)


def subtrees_at(prefix: Tree, tree: Tree) -> list[Tree] | None:
    """What `tree` holds at each leaf of `prefix`, or None if it does not start like that."""
    expected, found = _children(prefix), _children(tree)
    if expected is None:
        return [tree]
    if found is None or not _is_same_node(prefix, tree):
        return None
    parts = list(map(subtrees_at, expected, found))
    if any(part is None for part in parts):
        return None
    return [subtree for part in parts for subtree in part or []]


def spec_of(leaf: Any) -> Spec:
    if _is_typed(leaf):
        return Spec(tuple(leaf.shape), dtype_name(leaf.dtype))
    if isinstance(leaf, _NUMBER):
        return Spec((), "complex128" if isinstance(leaf, complex) else "float64")
    raise TypeError(
        f"[linear] needs a tree of things with a shape and a dtype, but got a {type(leaf).__name__}"
    )


def shown(tree: Tree) -> str:
    """As in "(float32(3,), None)"."""

    class Leaf:
        def __init__(self, leaf: Any) -> None:
            self.leaf = leaf

        def __repr__(self) -> str:
            if not _is_typed(self.leaf):
                return type(self.leaf).__name__
            return f"{dtype_name(self.leaf.dtype)}{tuple(self.leaf.shape)}"

    return repr(map_leaves(Leaf, tree))


def first_array(*trees: Tree) -> Array | None:
    """An array that tells the framework and the device, if the trees have one."""
    for leaf in leaves_of(trees):
        array = leaf.values if hasattr(leaf, "with_values") else leaf
        if hasattr(type(array), "__dlpack__"):
            return array
    return None


def zeros(spec: Spec, like: Array | None) -> Array:
    if like is None:
        return np.zeros(spec.shape, spec.dtype)
    return adapter_of(like).full(like, spec.shape, 0, spec.dtype)


class Types:
    """The structure of a tree, with the Spec of each leaf."""

    __slots__ = ("specs", "tree")

    def __init__(self, tree: Tree) -> None:
        self.tree = map_leaves(spec_of, tree)
        self.specs: tuple[Spec, ...] = tuple(leaves_of(self.tree))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Types) and self.tree == other.tree

    def __hash__(self) -> int:
        return hash(self.specs)

    def __repr__(self) -> str:
        return shown(self.tree)

    def promoted(self, other: Types) -> Types:
        """These shapes, each in a type that holds the other's leaf too, if the trees are alike."""
        if len(self.specs) != len(other.specs):
            return self
        pairs = zip(self.specs, other.specs, strict=True)
        return Types(self.unflatten(Spec(a.shape, promoted(a.dtype, b.dtype)) for a, b in pairs))

    def unflatten(self, leaves: Iterable[Any]) -> Tree:
        return with_leaves(self.tree, leaves)

    def flatten(self, tree: Tree, *, nones: bool = False, prefix: bool = False) -> list[Any] | None:
        """The leaves of a tree of these types, or None if it is not one.

        With `nones`, None may stand for each leaf of a subtree; with `prefix`, one value may,
        and the number 0 is as good as None.
        """
        leaves: list[Any] = []
        return leaves if _fits(self.tree, tree, leaves, nones, prefix) else None


def _fits(types: Tree, given: Tree, leaves: list[Any], nones: bool, prefix: bool) -> bool:
    """`Types.flatten` of a subtree, whose leaves it adds to `leaves`."""
    if prefix and isinstance(given, (*_NUMBER, np.number)) and given == 0:
        given = None
    if type(types) is Spec and _is_typed(given):
        leaves.append(given)
        return types == (tuple(given.shape), dtype_name(given.dtype))
    if type(types) is list is type(given):  # The commonest node, ahead of the general rule.
        return len(types) == len(given) and _all_fit(types, given, leaves, nones, prefix)
    expected, found = _children(types), _children(given)
    is_value = found is None and (_is_typed(given) or isinstance(given, _NUMBER))
    if (given is None and nones) or (is_value and (prefix or expected is None)):
        specs = leaves_of(types)
        leaves.extend([given] * len(specs))
        return given is None or all(spec == spec_of(given) for spec in specs)
    if found is None or expected is None or not _is_same_node(types, given):
        return False
    return _all_fit(expected, found, leaves, nones, prefix)


def _all_fit(types: Tree, given: Tree, leaves: list[Any], nones: bool, prefix: bool) -> bool:
    for place, child in enumerate(types):
        if not _fits(child, given[place], leaves, nones, prefix):
            return False
    return True
