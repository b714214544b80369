"""Exact searches for neighbours. Only sources of the query's batch item count, itself included.

Without a `query`, the sources are the queries. With `capacity`, the edges are padded to that many,
and nothing waits for a GPU. A bad row or an overflow then gives NaN, and the relation's `check` and
`count` raise it. The CPU raises at once.
"""

from collections.abc import Callable

from voxlace import _core, _primitives
from voxlace._adapters import adapter_of
from voxlace._gate import StandIn, call, place_of
from voxlace._neighbors import NeighborRelation
from voxlace._tensor import SparseTensor, cells_of
from voxlace._types import Array
from voxlace.sparse._arrays import is_exact


def knn_relation(
    source: SparseTensor, query: SparseTensor | None = None, *, k: int, capacity: int | None = None
) -> NeighborRelation:
    """Each query cell's `k` nearest source cells, cached by the manager of `source`."""
    return _cached(_core.NeighborRelation.knn, source, query, (k, capacity))


def radius_relation(
    source: SparseTensor,
    query: SparseTensor | None = None,
    *,
    radius: float,
    max_neighbors: int | None = None,
    capacity: int | None = None,
) -> NeighborRelation:
    """The source cells no farther than `radius` cells, or the nearest `max_neighbors` of them."""
    return _cached(_core.NeighborRelation.radius, source, query, (radius, max_neighbors, capacity))


def build_knn_relation(
    source_coords: Array,
    query_coords: Array | None = None,
    *,
    k: int,
    source_batch_indices: Array | None = None,
    query_batch_indices: Array | None = None,
    source_active_rows: Array | None = None,
    query_active_rows: Array | None = None,
    capacity: int | None = None,
) -> NeighborRelation:
    """`knn_relation` on integer cells, (N, 1 + D), or on float points, (N, D). Nothing is cached.

    Batch indices are for points. Rows may repeat, and a point that is not finite is in no edge.
    """
    place = place_of(source_coords, "source")
    source_coords, query_coords = _as_points(source_coords, query_coords)
    source = source_coords, source_batch_indices, source_active_rows
    query = query_coords, query_batch_indices, query_active_rows
    native = call(_core.NeighborRelation.build_knn, place, source, query, (k, capacity))
    return NeighborRelation(native, place, _differentiable(source_coords, query_coords))


def build_radius_relation(
    source_coords: Array,
    query_coords: Array | None = None,
    *,
    radius: float,
    max_neighbors: int | None = None,
    source_batch_indices: Array | None = None,
    query_batch_indices: Array | None = None,
    source_active_rows: Array | None = None,
    query_active_rows: Array | None = None,
    capacity: int | None = None,
) -> NeighborRelation:
    """`radius_relation` on the cells or points that `build_knn_relation` takes."""
    place = place_of(source_coords, "source")
    source_coords, query_coords = _as_points(source_coords, query_coords)
    source = source_coords, source_batch_indices, source_active_rows
    query = query_coords, query_batch_indices, query_active_rows
    request = radius, max_neighbors, capacity
    native = call(_core.NeighborRelation.build_radius, place, source, query, request)
    return NeighborRelation(native, place, _differentiable(source_coords, query_coords))


def gather_neighbor_features(source: SparseTensor | Array, relation: NeighborRelation) -> Array:
    """(E, C): each edge's row of a tensor's features, or of (N, C) floats. Padding gets zeros."""
    if not isinstance(relation, NeighborRelation):
        raise TypeError(f"[relation] needs a NeighborRelation, but got {type(relation).__name__}")
    feats = source.feats if isinstance(source, SparseTensor) else source
    adapter_of(feats, "source")
    if len(feats.shape) != 2 or feats.shape[0] != relation.n_source:
        raise ValueError(
            f"[gather_neighbor_features] source must have shape ({relation.n_source}, channels), "
            f"not {tuple(feats.shape)}"
        )
    relation._place.enter()
    return _primitives.gather_rows(relation._native.source_map(), feats)


def _differentiable(source: Array, query: Array | None) -> tuple[Array, Array] | None:
    """Copies of both sides' points as they are now, if distances may need their derivative."""
    sides = source, source if query is None else query
    moving = [x for x in sides if not is_exact(x) and adapter_of(x).may_carry_derivative(x)]
    if not moving:
        return None
    adapter = adapter_of(moving[0])
    source, query = (adapter.copy(adapter.beside(moving[0], x, "points")) for x in sides)
    return source, query


def _cached(
    find: Callable[..., _core.NeighborRelation],
    source: SparseTensor,
    query: SparseTensor | None,
    request: tuple[float | None, ...],
) -> NeighborRelation:
    sources = cells_of(source, "source")
    manager = source._manager
    queries = sources if query is None else cells_of(query, "query")
    native = call(find, manager._native, sources.place, sources.native, queries.native, request)
    relation = NeighborRelation(native, sources.place)
    if isinstance(native, StandIn):
        return relation
    return manager._neighbors.setdefault(native.identity, relation)


def _as_points(source: Array, query: Array | None) -> tuple[Array, Array | None]:
    source = adapter_of(source, "source").as_points(source)
    return source, None if query is None else adapter_of(query, "query").as_points(query)
