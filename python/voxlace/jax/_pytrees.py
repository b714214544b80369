"""Makes tensors, relations and sets pytrees, with one structure however they were built."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jax.tree_util import register_pytree_node

from voxlace._manager import CoordinateManager
from voxlace._neighbors import NeighborRelation
from voxlace._relation import KernelRelation
from voxlace._sets import CoordinateSet, OccupancyExpansion, PlacedSet, SparseOccupancy
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.jax._faults import CLEAN
from voxlace.jax._neighbors import Neighbors
from voxlace.jax._relations import Relation, build_parts, relation_of
from voxlace.jax._sets import TRACED, SetArrays, UnflattenedSet, set_of


def _recorded(arrays: Any) -> Any:
    return arrays if arrays is None or arrays.faults is not None else replace(arrays, faults=CLEAN)


class _SetLeaves(NamedTuple):
    """Quicker to make and to flatten than `SetArrays`, which every jitted call would pay for."""

    cells: Any
    count_on_device: Any
    faults: Any


def _flatten_set(cells: PlacedSet, *others: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    arrays = set_of(cells)
    faults = arrays.faults_to_raise()
    leaves = _SetLeaves(arrays.cells, arrays.count_on_device, CLEAN if faults is None else faults)
    return (*others, leaves), arrays.stride


def _unflatten_set(stride: tuple[int, ...], leaves: Any) -> PlacedSet:
    cells, count, faults = leaves
    return UnflattenedSet(SetArrays(cells, count, faults, stride))


@dataclass(frozen=True)
class _Origin:
    """The platform that a relation's parts were on. It is no part of the tree's structure."""

    platform: str | None = field(compare=False)


def _flatten_relation(relation: KernelRelation) -> tuple[list[Relation], _Origin]:
    arrays = relation_of(relation)
    recorded = replace(arrays, fine=_recorded(arrays.fine), coarse=_recorded(arrays.coarse))
    return [recorded], _Origin(arrays.platform)


def _unflatten_relation(origin: _Origin, children: Any) -> KernelRelation:
    (arrays,) = children
    if origin.platform and arrays.platform not in (None, origin.platform):  # As by `device_put`.
        arrays = replace(arrays, parts=build_parts(arrays.fine, arrays.coarse, arrays.kernel))
    relation: KernelRelation = arrays.wrapped()
    return relation


def _register_set(kind: type[CoordinateSet], *others: str) -> None:
    register_pytree_node(
        kind,
        lambda x: _flatten_set(x._cells, *(getattr(x, name) for name in others)),
        lambda stride, children: kind(_unflatten_set(stride, children[-1]), *children[:-1]),
    )


register_pytree_node(
    SparseTensor,
    lambda x: _flatten_set(x._cells, x._feats),
    lambda stride, children: tensor_on(
        _unflatten_set(stride, children[1]), children[0], CoordinateManager()
    ),
)
register_pytree_node(KernelRelation, _flatten_relation, _unflatten_relation)
register_pytree_node(
    NeighborRelation,
    lambda relation: ([_recorded(Neighbors.of(relation))], None),
    lambda _, children: NeighborRelation(children[0], TRACED),
)
_register_set(CoordinateSet)
_register_set(SparseOccupancy, "occupancy")
_register_set(OccupancyExpansion, "parent_rows", "child_indices")
