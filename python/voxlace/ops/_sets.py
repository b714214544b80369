"""Operators on plain coordinates.

Coordinates are (N, 1 + D) integers; `active_rows`, int32 (1,), marks the leading ones as real. Rows
may repeat, except where results refer to them. With `capacity`, a new set is padded to that many
rows and nothing waits for the GPU, where the set's `check` and `count` then raise a fault.
"""

from voxlace import _core
from voxlace._gate import call, place_of
from voxlace._sets import CoordinateSet, OccupancyExpansion, PlacedSet, SparseOccupancy
from voxlace._types import Array, Axes


def union_coords(
    lhs: Array,
    rhs: Array,
    *,
    lhs_active_rows: Array | None = None,
    rhs_active_rows: Array | None = None,
    capacity: int | None = None,
) -> CoordinateSet:
    """The cells that are in either array."""
    place = place_of(lhs, "lhs")
    made = call(_core.union_coords, place, lhs, lhs_active_rows, rhs, rhs_active_rows, capacity)
    return CoordinateSet(PlacedSet(made, place))


def intersection_coords(
    lhs: Array,
    rhs: Array,
    *,
    lhs_active_rows: Array | None = None,
    rhs_active_rows: Array | None = None,
    capacity: int | None = None,
) -> CoordinateSet:
    """The cells that are in both arrays."""
    place = place_of(lhs, "lhs")
    made = call(
        _core.intersection_coords, place, lhs, lhs_active_rows, rhs, rhs_active_rows, capacity
    )
    return CoordinateSet(PlacedSet(made, place))


def lookup_coords(
    coords: Array,
    queries: Array,
    *,
    active_rows: Array | None = None,
    query_active_rows: Array | None = None,
) -> Array:
    """For each row of `queries`, which may repeat, its row in `coords`, which may not, or -1."""
    known, _ = call(_core.CoordinateSet.make, coords, 1, active_rows, True)
    return call(_core.CoordinateSet.lookup, known, queries, query_active_rows)


def contains_coords(
    coords: Array,
    queries: Array,
    *,
    active_rows: Array | None = None,
    query_active_rows: Array | None = None,
) -> Array:
    """bool (M,): whether `lookup_coords` finds each query."""
    rows = lookup_coords(
        coords, queries, active_rows=active_rows, query_active_rows=query_active_rows
    )
    return rows >= 0


def downsample_coords(
    coords: Array,
    stride: Axes = 2,
    *,
    active_rows: Array | None = None,
    capacity: int | None = None,
) -> CoordinateSet:
    """The distinct floor(cell / stride)."""
    place = place_of(coords, "coords")
    made = call(_core.downsample_coords, place, coords, active_rows, stride, capacity)
    return CoordinateSet(PlacedSet(made, place))


def morton_order(coords: Array, *, active_rows: Array | None = None) -> Array:
    """int32 (N,): the rows by batch index, then along the Z curve, on which x is the lowest bit.

    Negative values come first, equal cells keep their order, and padding rows come last.
    """
    return call(_core.morton_order, place_of(coords, "coords"), coords, active_rows)


def occupancy_downsample(
    coords: Array, active_rows: Array | None = None, *, capacity: int | None = None
) -> SparseOccupancy:
    """The parents at stride 2, with bit x + 2y + 4z + 8w set for each child that exists."""
    place = place_of(coords, "coords")
    parents, occupancy = call(_core.occupancy_downsample, place, coords, active_rows, capacity)
    return SparseOccupancy(PlacedSet(parents, place), occupancy)


def occupancy_expand(
    coords: Array,
    occupancy: Array,
    active_rows: Array | None = None,
    *,
    capacity: int | None = None,
) -> OccupancyExpansion:
    """The reverse of `occupancy_downsample`. The rows of `coords` must be unique."""
    parents, place = call(_core.CoordinateSet.make, coords, 2, active_rows, capacity is None)
    children, rows, indices = call(_core.occupancy_expand, place, parents, occupancy, capacity)
    return OccupancyExpansion(PlacedSet(children, place), rows, indices)
