"""Stand-ins for what makes a set of plain coordinates."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import numpy as jnp

from voxlace import _core
from voxlace._primitives import Spec
from voxlace._types import Array, Axes
from voxlace.jax import _faults
from voxlace.jax._extend import outside_any_trace
from voxlace.jax._ffi import Call, ints, operands
from voxlace.jax._sets import TRACED, RowMap, SetArrays, holds_tracers, spelled_out
from voxlace.jax._stand_ins.registry import stands_in_for

Capacity = int | None


def rows_of(array: Array) -> int:
    """Of an argument that is yet to be checked."""
    return int((*getattr(array, "shape", ()), 0)[0])


def new_set(
    name: str,
    arguments: Sequence[Any],
    capacity: Capacity,
    *,
    most: int,
    stride: Axes,
    where: str,
    sources: Sequence[SetArrays] = (),
    item: str = "row",
    others: Callable[[int], Sequence[Spec]] = lambda capacity: (),
) -> tuple[Any, ...]:
    """The set that a call of src/xla/sets.cpp makes, and its `others` results. The first operand
    has the set's width, or as points one less.
    """
    capacity = most if capacity is None else capacity
    made = Call(name, *arguments, capacity).rehearse()
    capacity, dims = int(capacity), made.arrays[0].shape[1] - (item != "point")
    cells, count, log, *rest = made.run(
        ints(capacity, 1 + dims), ints(1), _faults.LOG, *others(capacity)
    )
    own = _faults.record(log, where, item, capacity=capacity)
    faults = _faults.first(*(source.faults for source in sources), own)
    result = SetArrays(cells, count, faults, spelled_out(stride, dims))
    for source in sources:
        result.note_all_of(source)
    return result, *rest


@stands_in_for(_core.CoordinateSet.make)
def make_set(coords: Array, stride: Axes, active_rows: Array, wait: bool = False) -> Any:
    made = Call("make_set", operands(coords=coords), stride, operands(active_rows=active_rows))
    counts = [] if active_rows is None else [ints(1)]
    cells, *count, log = made.rehearse().run(ints(*coords.shape), *counts, _faults.LOG)
    faults = _faults.record(log, "coordinates", coords=cells)
    if wait:
        _faults.check(faults)
    stride = spelled_out(stride, cells.shape[1] - 1)
    return SetArrays(cells, count[0] if count else None, faults, stride), TRACED


stands_in_for(_core.CoordinateManager.insert_coords)(lambda _, *arguments: make_set(*arguments))


@stands_in_for(_core.merge_duplicates)
def merge_duplicates(coords: Array, stride: Axes, active_rows: Array) -> tuple[SetArrays, RowMap]:
    rows = rows_of(coords)
    arguments = operands(coords=coords), stride, operands(active_rows=active_rows)
    merged, inverse = new_set(
        "merge_duplicates",
        arguments,
        None,
        most=rows,
        stride=stride,
        where="coordinates",
        others=lambda _: [ints(rows)],
    )
    return merged, RowMap(inverse, None, merged.faults, rows)


@stands_in_for(_core.collate_coords)
def collate_coords(place: _core.Place, coords: list[Array], feats: list[Array]) -> Array:
    cells = [operands(coords=item) for item in coords]
    Call("check_collation", cells, [operands(feats=item) for item in feats]).rehearse()
    if not holds_tracers(coords):
        with outside_any_trace():
            unread = [item[:, :1].astype("float32") for item in coords]
        return _core.collate_coords(place, coords, unread)
    return jnp.concatenate([jnp.insert(item, 0, i, axis=1) for i, item in enumerate(coords)])


@stands_in_for(_core.CoordinateSet.lookup)
def lookup(native: Any, queries: Array, active_rows: Array | None = None) -> Array:
    arguments = operands(queries=queries, query_active_rows=active_rows)
    found = Call("lookup_coords", SetArrays.of(native).as_set(), arguments).rehearse()
    _faults.check(_faults.of_active_rows(active_rows, len(queries), "lookup_coords", "query row"))
    return found.run(ints(len(queries)))[0]


@stands_in_for(_core.CoordinateManager.inverse_map)
def inverse_map(manager: object, place: object, source: Any, target: Any) -> Array:
    return lookup(source, SetArrays.of(target).cells)


@stands_in_for(_core.downsample_coords)
def downsample(place: object, coords: Array, count: Array, stride: Axes, capacity: Capacity) -> Any:
    name, cells = "downsample_coords", operands(coords=coords, active_rows=count)
    return new_set(name, (cells, stride), capacity, most=rows_of(coords), stride=1, where=name)[0]


@stands_in_for(_core.occupancy_downsample)
def occupancy_downsample(place: object, coords: Array, count: Array, capacity: Capacity) -> Any:
    name, cells = "occupancy_downsample", operands(coords=coords, active_rows=count)
    return new_set(
        name,
        [cells],
        capacity,
        most=rows_of(coords),
        stride=1,
        where=name,
        others=lambda rows: [ints(rows)],
    )


@stands_in_for(_core.occupancy_expand)
def occupancy_expand(place: object, native: Any, occupancy: Array, capacity: Capacity) -> Any:
    parents = SetArrays.of(native)
    return new_set(
        "occupancy_expand",
        (parents.as_set(), operands(occupancy=occupancy)),
        capacity,
        most=parents.rows << len(parents.stride),
        stride=1,
        where="occupancy_expand",
        sources=[parents],
        others=lambda rows: [ints(rows)] * 2,
    )


@stands_in_for(_core.morton_order)
def morton_order(place: object, coords: Array, count: Array | None) -> Array:
    found = Call("morton_order", operands(coords=coords, active_rows=count)).rehearse()
    return found.run(ints(len(coords)))[0]
