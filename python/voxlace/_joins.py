"""Brings the features of several tensors onto one set. `voxlace.ops._join` describes the joins."""

from collections.abc import Sequence
from typing import Protocol, get_args

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._gate import call
from voxlace._manager import CoordinateManager
from voxlace._primitives import gather_rows, without_padding
from voxlace._rowwise import check_operands
from voxlace._sets import PlacedSet
from voxlace._types import Array, BinaryOp, Join

USUAL_JOINS: dict[BinaryOp, Join] = {
    "add": "outer",
    "sub": "outer",
    "mul": "inner",
    "maximum": "inner",
    "minimum": "inner",
}

_JOINS = get_args(Join)


class Operand(Protocol):
    """The parts of a `SparseTensor`, whose arithmetic is built on this module."""

    _cells: PlacedSet
    _feats: Array
    _manager: CoordinateManager


def combine(
    lhs: Operand,
    rhs: Operand,
    op: BinaryOp,
    join: Join,
    lhs_fill: float = 0.0,
    rhs_fill: float = 0.0,
    capacity: int | None = None,
) -> tuple[PlacedSet, Array]:
    """The result's cells, in the manager of `lhs`, and its features."""
    check_operands(op, lhs._feats, rhs._feats)
    cells, maps = joined(lhs, [lhs._cells, rhs._cells], op, join, capacity)
    adapter = adapter_of(lhs._feats)
    if type(maps[0]) is _core.RowMap and adapter.needs_only_values(lhs._feats, rhs._feats):
        operands = lhs._feats, rhs._feats, lhs_fill, rhs_fill
        return cells, _core.combine_joined(op, cells.in_use(), maps, *operands)
    return cells, adapter.combine(
        op, aligned(lhs, cells, maps[0], lhs_fill), aligned(rhs, cells, maps[1], rhs_fill)
    )


def joined(
    owner: Operand, operands: list[PlacedSet], op: str, join: Join, capacity: int | None
) -> tuple[PlacedSet, Sequence[_core.RowMap | None]]:
    """The result's cells, in the manager of `owner`, and how they read each operand."""
    own = owner._cells
    if capacity is None and join in _JOINS and not own.is_padded:
        for cells in operands:
            if cells is not own:
                break
        else:
            return own, (None,) * len(operands)
    return _join_sets(owner, operands, op, join, capacity)


def _join_sets(
    owner: Operand, operands: list[PlacedSet], op: str, join: Join, capacity: int | None
) -> tuple[PlacedSet, Sequence[_core.RowMap | None]]:
    own = owner._cells
    made, maps = call(_core.join_sets, own.place, [x.native for x in operands], op, join, capacity)
    return own if made.is_same(own.native) else owner._manager._insert(made, own.place), maps


def aligned(x: Operand, cells: PlacedSet, row_map: _core.RowMap | None, fill: float) -> Array:
    """The features of `x` on the joined cells."""
    if row_map is None:
        return without_padding(cells, x._feats)
    rows = gather_rows(row_map, x._feats)
    return rows if fill == 0 else adapter_of(rows).fill_missing(cells, row_map, rows, fill)
