"""Lists of arrays, as JAX's rules get them."""

from collections.abc import Sequence
from typing import Any

from voxlace._primitives import Spec


def specs_of(leaves: Sequence[Any]) -> tuple[Spec, ...]:
    return tuple(Spec(tuple(leaf.shape), leaf.dtype) for leaf in leaves)


def replaced(leaves: Sequence[Any], places: Sequence[int], values: Sequence[Any]) -> list[Any]:
    given = dict(zip(places, values, strict=True))
    return [given.get(i, leaf) for i, leaf in enumerate(leaves)]
