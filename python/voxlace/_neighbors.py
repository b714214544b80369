"""Neighbour relations."""

from typing import NamedTuple

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._primitives import gather_rows
from voxlace._types import Array
from voxlace.sparse import CSR


class NeighborEdges(NamedTuple):
    """int32 arrays with one entry for each edge, ordered by query, then distance, then source row.

    Padding holds -1.
    """

    query_rows: Array
    source_rows: Array
    neighbor_ids: Array
    """The edge's rank among those of its query."""


class NeighborRelation:
    """The source rows near each query row. The builders make these.

    Its arrays are read-only views for NumPy, and copies otherwise. Only `count` and `check` wait
    for the device.
    """

    __slots__ = ("__weakref__", "_native", "_place", "_points")

    def __init__(
        self,
        native: _core.NeighborRelation,
        place: _core.Place,
        points: tuple[Array, Array] | None = None,
    ) -> None:
        self._native = native
        self._place = place
        self._points = points
        """The sources and the queries, if a derivative may be taken through either."""

    @property
    def n_source(self) -> int:
        """Source rows, padding included."""
        return self._native.n_source

    @property
    def n_query(self) -> int:
        """Query rows, padding included."""
        return self._native.n_query

    @property
    def edges(self) -> NeighborEdges:
        return NeighborEdges(*self._native.edges(self._place))

    @property
    def distances(self) -> Array:
        """Each edge's squared length: float32 between float32 points, else float64.

        It carries the gradient of points.
        """
        found = self._native.distances(self._place)
        if self._points is None:
            return found
        source, query = self._points
        offsets = gather_rows(self._native.query_map(), query)
        offsets = offsets - gather_rows(self._native.source_map(), source)
        fixed = adapter_of(offsets).constant(offsets)
        # Adding zeros that have the derivatives of offsets² leaves the search's own bits unchanged.
        zeros = ((offsets - fixed) * (offsets + fixed)).sum(1)
        return zeros + adapter_of(zeros).beside(zeros, found, "distances")

    @property
    def row_offsets(self) -> Array:
        """int32 (n_query + 1,): query q has the edges `row_offsets[q]:row_offsets[q + 1]`."""
        return self._native.row_offsets(self._place)

    @property
    def active_edges(self) -> Array:
        """The count of real edges as int32 (1,) on the device."""
        return self._native.active_edges(self._place)

    @property
    def count(self) -> int:
        """The count of real edges, after `check`."""
        return self._native.count(self._place)

    def to_csr(self) -> CSR:
        """(n_query, n_source), with a one of the distances' type for each edge, after `check`."""
        self.check()
        distances = self._native.distances(self._place)
        ones = adapter_of(distances).full(distances, tuple(distances.shape), 1, distances.dtype)
        return CSR(self.row_offsets, self.edges.source_rows, ones, (self.n_query, self.n_source))

    def check(self) -> None:
        """Raises what a builder found without waiting: a bad row, or too small a capacity."""
        self._native.check(self._place)

    def __repr__(self) -> str:
        return f"NeighborRelation(n_source={self.n_source}, n_query={self.n_query})"
