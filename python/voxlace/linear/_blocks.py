"""Maps side by side. They come in a tree, usually a list, and so do their outputs."""

from itertools import accumulate, pairwise

from voxlace._primitives.base import total
from voxlace.linear._map import Leaves, LinearMap
from voxlace.linear._trees import (
    Tree,
    Types,
    first_array,
    leaves_of,
    map_leaves,
    subtrees_at,
    with_leaves,
)


def block_diagonal(maps: Tree) -> LinearMap:
    """Gives each map its own part of the input: [A, B] takes [x, y] to [A(x), B(y)]."""
    parts = _listed(maps, "block_diagonal")
    maps = with_leaves(maps, parts)  # The caller may change its list later.

    ends = accumulate((len(part._inputs.specs) for part in parts), initial=0)
    spans = [(part, slice(*span)) for part, span in zip(parts, pairwise(ends), strict=True)]

    def apply(leaves: Leaves) -> Leaves:
        return [leaf for part, own in spans for leaf in part._apply(leaves[own])]

    def refit(inputs: Types) -> LinearMap | None:
        shares = subtrees_at(maps, inputs.tree)
        if shares is None:
            return None
        fitted = [part._taking(Types(own)) for part, own in zip(parts, shares, strict=True)]
        return block_diagonal(with_leaves(maps, fitted)) if all(fitted) else None

    return LinearMap(
        f"block_diagonal({', '.join(part._name for part in parts)})",
        Types(map_leaves(lambda part: part.in_types, maps)),
        Types(map_leaves(lambda part: part.out_types, maps)),
        apply,
        lambda: block_diagonal(map_leaves(lambda part: part.T, maps)),
        first_array([part._like for part in parts]),
        refit,
    )


def stack(maps: Tree) -> LinearMap:
    """Gives each map the same input: [A, B] takes x to [A(x), B(x)]."""
    parts = _listed(maps, "stack")
    blocks = block_diagonal(maps)
    places = map_leaves(lambda _: 0, maps)
    for inputs in (part._inputs for part in parts):
        if all(part._taking(inputs) for part in parts):
            stacked: LinearMap = blocks @ _repeat(inputs, places)
            return stacked
    raise TypeError(f"[stack] needs maps with the same inputs, but got {parts}")


def _listed(maps: Tree, where: str) -> list[LinearMap]:
    parts = leaves_of(maps)
    if not parts:
        raise ValueError(f"[{where}] needs at least one map")
    for part in parts:
        if not isinstance(part, LinearMap):
            raise TypeError(f"[{where}] needs LinearMaps, but got a {type(part).__name__}")
    return parts


def _repeat(types: Types, places: Tree) -> LinearMap:
    """Puts its input in each leaf of `places`."""
    count = len(leaves_of(places))
    return LinearMap(
        "repeat",
        types,
        Types(map_leaves(lambda _: types.tree, places)),
        lambda leaves: leaves * count,
        lambda: _add_up(types, places),
        None,
        lambda inputs: _repeat(inputs, places),
    )


def _add_up(types: Types, places: Tree) -> LinearMap:
    width = len(types.specs)

    def refit(inputs: Types) -> LinearMap | None:
        terms = subtrees_at(places, inputs.tree)
        return None if terms is None else _add_up(Types(terms[0]), places)

    return LinearMap(
        "sum",
        _repeat(types, places)._outputs,
        types,
        lambda leaves: [total(leaves[i::width]) for i in range(width)],
        lambda: _repeat(types, places),
        None,
        refit,
    )
