"""The first argument of a primitive, on its way to arrays and back."""

from dataclasses import replace
from typing import Any

from voxlace._core import RowMap as NativeRowMap
from voxlace._primitives import Primitive
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._types import Array
from voxlace.jax._ffi import Several
from voxlace.jax._relations import COARSE_TO_FINE, FINE_TO_COARSE, PAIRS, Relation, relation_of
from voxlace.jax._sets import RowMap, SetArrays, UnflattenedSet, set_of


def to_arrays(topology: Any) -> tuple[Any, Array | None]:
    """A pytree with no faults, and those that it had."""
    if isinstance(topology, KernelRelation):
        arrays = relation_of(topology)
        if arrays.coarse is not None:
            arrays.output.note_all_of(arrays.input)
        sides = {"fine": _faultless(arrays.fine), "coarse": _faultless(arrays.coarse)}
        return replace(arrays, **sides), arrays.faults
    if isinstance(topology, PlacedSet | NativeRowMap | RowMap):
        rows = set_of(topology) if isinstance(topology, PlacedSet) else RowMap.of(topology)
        return _faultless(rows), rows.faults
    return topology, None


def _faultless(arrays: Any) -> Any:
    return arrays and replace(arrays, faults=None)


def for_rules(arrays: Any) -> Any:
    """The topology again, of the class that the primitive's rules know."""
    if isinstance(arrays, Relation):
        return arrays.wrapped()
    return UnflattenedSet(arrays) if isinstance(arrays, SetArrays) else arrays


def for_call(arrays: Any, primitive: Primitive, platform: str | None) -> Several:
    """The first arguments of the primitive's call on a platform."""
    if isinstance(arrays, Relation):
        if platform != "cuda" or primitive.name == "convolve_weight_grad":
            return arrays.as_relation(PAIRS)
        to_coarse = arrays.fine_to_coarse != (primitive.name == "to_winners")
        return arrays.as_relation(FINE_TO_COARSE if to_coarse else COARSE_TO_FINE)
    if isinstance(arrays, SetArrays):
        return arrays.as_set()
    return Several() if arrays is None else arrays.as_row_map()
