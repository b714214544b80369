"""Arguments and results, which nest in tuples, lists, dicts and slices."""

from collections.abc import Callable, Mapping
from typing import Any

import torch


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A container in which nothing changes is kept, with its type and attributes."""
    if isinstance(tree, Mapping):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*mapped(function, [tree.start, tree.stop, tree.step]))
    if not isinstance(tree, tuple | list):
        return function(tree)
    items = [mapped(function, item) for item in tree]
    if all(new is old for new, old in zip(items, tree, strict=True)):
        return tree
    if isinstance(tree, torch.Size) and all(type(item) is int for item in items):
        return torch.Size(items)
    return items if isinstance(tree, list) else tuple(items)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(lambda leaf: found.append(leaf) or leaf, tree)  # type: ignore[func-returns-value]
    return found


def by_path(tree: Any, path: str) -> dict[str, Any]:
    """Each leaf, named by the keys and places that lead to it, with dots between."""
    if not isinstance(tree, Mapping | tuple | list):
        return {path: tree}
    items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    parts = (by_path(item, f"{path}.{key}" if path else str(key)) for key, item in items)
    return {name: leaf for part in parts for name, leaf in part.items()}


def rebuilt(tree: Any, path: str, replacements: Mapping[str, Any]) -> Any:
    """New containers of the same types, with other leaves under those names of `by_path`."""
    if not isinstance(tree, Mapping | tuple | list):
        return replacements.get(path, tree)
    items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    new = {key: rebuilt(x, f"{path}.{key}" if path else str(key), replacements) for key, x in items}
    kind: Any = type(tree)
    if isinstance(tree, Mapping):
        return kind(new)
    return kind(*new.values()) if hasattr(tree, "_fields") else kind(new.values())
