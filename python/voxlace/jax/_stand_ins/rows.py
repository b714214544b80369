"""Stand-ins for joins and selections."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from voxlace import _core
from voxlace._types import Array, Axes
from voxlace.jax import _faults
from voxlace.jax._ffi import Several, ints, operands
from voxlace.jax._sets import RowMap, SetArrays
from voxlace.jax._stand_ins.registry import stands_in_for
from voxlace.jax._stand_ins.sets import Capacity, lookup, new_set, rows_of


@stands_in_for(_core.join_sets)
def join_sets(place: object, natives: list[Any], op: str, join: str, capacity: Capacity) -> Any:
    """An operand that is on the result's set gets no map."""
    sets = [SetArrays.of(native) for native in natives]
    _core.join_sets(sets[0].emptied()[1], [each.emptied()[0] for each in sets], op, join, None)
    joined, found = sets[-1] if join == "right" else sets[0], []
    if join in ("inner", "outer") and not all(each.is_same(joined) for each in sets):
        where = op if op == "cat" else f"sparse_{op}"
        joined, *found = new_set(
            "join_sets",
            (where, join, [each.as_set() for each in sets]),
            capacity,
            most=(sum if join == "outer" else min)([each.rows for each in sets]),
            stride=joined.stride,
            where=where,
            sources=sets,
            others=lambda rows: [ints(rows)] * len(sets),
        )

    def map_from(place: int, source: SetArrays) -> RowMap:
        joined.note_all_of(source)
        rows = found[place] if found else lookup(source, joined.cells)
        return RowMap(rows, None, _faults.first(source.faults, joined.faults), source.rows)

    maps = [None if each.is_same(joined) else map_from(i, each) for i, each in enumerate(sets)]
    return natives[0] if joined is sets[0] else joined, maps


def _join_coords(function: Callable[..., Any], place: object, *arguments: Any) -> Any:
    lhs, lhs_count, rhs, rhs_count, capacity = arguments
    lists = [operands(lhs=lhs, active_rows=lhs_count), operands(rhs=rhs, active_rows=rhs_count)]
    where, rows = function.__name__, [rows_of(lhs), rows_of(rhs)]
    name, most = (
        ("union", sum(rows)) if function is _core.union_coords else ("intersection", min(rows))
    )
    return new_set(name, (where, lists), capacity, most=most, stride=1, where=where)[0]


for _join in (_core.union_coords, _core.intersection_coords):
    stands_in_for(_join)(partial(_join_coords, _join))


def _selected(name: str, source: SetArrays, which: Several, capacity: Capacity, most: int) -> Any:
    kept, index = new_set(
        name,
        (source.as_set(), which),
        capacity,
        most=most,
        stride=source.stride,
        where="crop" if name == "select_box" else "prune",
        sources=[source],
        others=lambda rows: [ints(rows)],
    )
    return SimpleNamespace(set=kept, map=RowMap(index, None, kept.faults, source.rows))


@stands_in_for(_core.select_rows)
def select_rows(place: object, native: Any, rows: Array, is_mask: bool, capacity: Capacity) -> Any:
    name = "select_mask" if is_mask else "select_rows"
    return _selected(name, SetArrays.of(native), operands(rows=rows), capacity, rows_of(rows))


@stands_in_for(_core.select_box)
def select_box(
    place: object, source: SetArrays, lowest: Axes, highest: Axes, capacity: Capacity
) -> Any:
    return _selected("select_box", source, Several((lowest, highest)), capacity, source.rows)
