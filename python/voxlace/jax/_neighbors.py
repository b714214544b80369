"""Neighbour relations as JAX arrays, and their traced builders."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax import numpy as jnp

from voxlace._gate import StandIn
from voxlace._neighbors import NeighborRelation
from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.jax import _faults
from voxlace.jax._ffi import Call, ints, operands
from voxlace.jax._sets import STATIC, RowMap, holds_tracers, not_known

_MOST_EDGES = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class Neighbors(StandIn):
    """As `_core.NeighborRelation`."""

    starts: Array
    ends: tuple[Array, Array, Array]
    lengths: Array
    faults: Array | None
    n_source: int = field(metadata=STATIC)

    @staticmethod
    def of(relation: NeighborRelation) -> Neighbors:
        if isinstance(relation._native, Neighbors):
            return replace(relation._native, lengths=relation.distances)
        relation.check()
        ends = relation._native.edges(relation._place)
        return Neighbors(relation.row_offsets, ends, relation.distances, None, relation.n_source)

    @property
    def n_query(self) -> int:
        return int(self.starts.shape[-1]) - 1

    def edges(self, place: object) -> tuple[Array, Array, Array]:
        return self.ends

    def distances(self, place: object) -> Array:
        return self.lengths

    def row_offsets(self, place: object) -> Array:
        return self.starts

    def active_edges(self, place: object) -> Array:
        return self.starts[..., -1:]

    def source_map(self) -> RowMap:
        return RowMap(self.ends[1], None, self.faults, self.n_source)

    def query_map(self) -> RowMap:
        return RowMap(self.ends[0], None, self.faults, self.n_query)

    def check(self, place: object) -> None:
        _faults.check(self.faults)

    def count(self, place: object) -> int:
        if holds_tracers(self):
            not_known("count", "use active_edges")
        self.check(place)
        return int(self.active_edges(place).item())


def search(
    source: tuple[Array, ...], query: tuple[Array, ...], request: tuple[Any, ...], *earlier: Array
) -> Neighbors:
    """Each side is (positions, batch indices, active rows), and `request` is (k, capacity) or
    (radius, max_neighbors, capacity). `earlier` are the faults of the sets that they are from.
    """
    *options, capacity = request
    where = "knn_relation" if len(options) == 1 else "radius_relation"
    sides = [
        operands(**{side: rows, f"{side}_batch_indices": items, f"{side}_active_rows": count})
        for side, (rows, items, count) in (("source", source), ("query", query))
    ]
    positions = Call(where, *sides, *options, capacity or 0).rehearse().arrays[0]
    n_source, n_query = len(positions), len(positions if query[0] is None else query[0])
    if capacity is None:
        if options[-1] is None:
            not_known("the number of edges", "give radius_relation max_neighbors or a capacity")
        capacity = n_query * min(options[-1], n_source)

    names = ["source row"] if query[0] is None else ["source row", "query row"]
    lengths = Spec((capacity,), "float32" if positions.dtype == jnp.float32 else "float64")
    results = (
        ints(n_query + 1),
        *[ints(capacity)] * 3,
        lengths,
        ints(2),
        *[_faults.LOG] * len(names),
    )
    call = Call(where, *sides, *options, capacity).rehearse()
    starts, queries, sources, ranks, distances, (low, high), *logs = call.run(*results)
    found = jnp.where((high == 0) & (low >= 0), low, _MOST_EDGES)
    records = (
        _faults.record(log.at[-1].set(found - 1), where, name, capacity=capacity, counts_edges=True)
        for log, name in zip(logs, names, strict=True)
    )
    faults = _faults.first(*earlier, *records)
    ends = queries, sources, ranks
    return Neighbors(starts, ends, _faults.spoil(distances, faults), faults, n_source)
